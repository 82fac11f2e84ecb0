"""Compiles the C++ backend against the installed PyTorch, once, and loads it.

PyTorch has no stable C++ interface for backends, so no binary could be shipped that fits it.
"""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

from colld import _library

_MODULE = "colld_backend"
_SOURCES = Path(__file__).parent / "native"
_TORCH = Path(torch.__file__).parent


class BuildError(RuntimeError):
    """The backend could not be compiled."""


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "colld" / "pytorch"


def _flags() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    return [
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-s", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={abi}",
    ]


def _fingerprint() -> str:
    facts = [torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI")]
    digest = hashlib.sha256(repr([facts, _flags()]).encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def _command(output: Path) -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BuildError(
            f"colld's PyTorch backend is compiled at first use, but there is no `{compiler[0]}`; "
            "install a C++20 compiler (on Debian or Ubuntu: apt-get install g++), or set CXX"
        )
    python_headers = Path(sysconfig.get_path("include"))
    if not (python_headers / "Python.h").exists():
        raise BuildError(
            f"colld's PyTorch backend is compiled at first use, but {python_headers} has no "
            "Python.h; install Python's headers (on Debian or Ubuntu: apt-get install python3-dev)"
        )
    headers = [_TORCH / "include", _TORCH / "include/torch/csrc/api/include", python_headers]
    return [
        *compiler,
        *_flags(),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
        f"-I{_SOURCES}",
        *(f"-isystem{folder}" for folder in headers),
        *("-o", str(output), "-x", "c++", "-", "-x", "none"),
        # No run path: all of these are loaded before the module is.
        *(f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python", _library.path()),
    ]


def _compile(target: Path) -> None:
    partial = target.with_suffix(".partial")
    command = _command(partial)
    print(f"colld: compiling the backend for PyTorch {torch.__version__}, once", file=sys.stderr)
    # As one unit, since nearly all the time goes to PyTorch's headers.
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(_SOURCES.glob("*.cpp")))
    result = subprocess.run(command, input=unit, text=True, capture_output=True, check=False)
    if result.returncode:
        raise BuildError(
            f"colld's backend does not compile against PyTorch {torch.__version__}; it is tested "
            f"with 2.13 and g++ 12.\n{shlex.join(command)}\n{result.stderr[:8000]}"
        )
    partial.replace(target)


def build() -> Path:
    """Returns the compiled module. Of ranks that start together, one compiles and the rest wait."""
    target = _cache() / f"{_fingerprint()}.so"
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = target.with_suffix(".lock").open("w")
    except OSError as error:
        raise BuildError(
            f"colld cannot keep its PyTorch backend in {target.parent}: {error.strerror}; "
            "set XDG_CACHE_HOME to a folder that you can write to"
        ) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            _compile(target)
    return target


def load() -> ModuleType:
    _library.load()
    spec = importlib.util.spec_from_file_location(_MODULE, build())
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
