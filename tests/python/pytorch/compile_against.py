"""Usage: compile_against.py SITE

Compiles and links the backend, with its CUDA code, against the PyTorch in the folder SITE. That one
is not imported, so it need not have its dependencies.
"""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

package = Path(sys.argv[1], "torch")
version = SimpleNamespace(**runpy.run_path(str(package / "version.py")))
sys.modules["torch"] = SimpleNamespace(
    __file__=str(package / "__init__.py"),
    __version__=version.__version__,
    version=version,
    compiled_with_cxx11_abi=lambda: True,
    _C=None,
)

from colld.pytorch import _build  # noqa: E402

assert _build._cuda_headers(), "CUDA's headers are missing"
print(_build.build())
