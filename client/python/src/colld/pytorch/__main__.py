"""`python -m colld.pytorch` compiles the backend ahead of its first use, as for an image."""

import sys

from colld.pytorch import _build

try:
    print(_build.build())
except _build.BuildError as error:
    sys.exit(str(error))
