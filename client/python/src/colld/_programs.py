"""The commands `colld` and `collctl`, which come with the package."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def path(name: str) -> str:
    return str(Path(__file__).parent / "bin" / name)


def _become(name: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(path(name), [name, *sys.argv[1:]])


def colld() -> NoReturn:
    _become("colld")


def collctl() -> NoReturn:
    _become("collctl")
