"""Compiles the C++ backend against the installed PyTorch, once, and loads it.

PyTorch has no stable C++ interface for backends, so no binary could be shipped that fits it.
"""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from types import ModuleType

import torch

from colld import _library
from colld.pytorch import _cache

_MODULE = "colld_backend"
_SOURCES = Path(__file__).parent / "native"
_TORCH = Path(torch.__file__).parent


class BuildError(RuntimeError):
    """The backend could not be compiled."""


def _cuda_headers() -> list[Path]:
    """PyTorch's allocator needs them. Its own dependencies have them all, and so does a toolkit."""
    site = _TORCH.parent
    folders = [
        *sorted(site.glob("nvidia/cu[0-9]*/include")),
        site / "nvidia/cuda_runtime/include",
        site / "triton/backends/nvidia/include",
        Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "include"),
    ]
    complete = any((folder / "crt/host_defines.h").exists() for folder in folders)
    return folders if torch.version.cuda and complete else []


def _flags() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    return [
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-s", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={abi}",
        *(["-DCOLLD_TORCH_CUDA"] if _cuda_headers() else []),
    ]


def _fingerprint(variant: str) -> str:
    facts = [torch.__version__, torch.version.git_version, sysconfig.get_config_var("SOABI")]
    digest = hashlib.sha256(repr([facts, _flags(), variant]).encode())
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
        *(f"-isystem{folder}" for folder in headers + _cuda_headers()),
        *("-o", str(output), "-x", "c++", "-", "-x", "none"),
        # No run path: all of these are loaded before the module is.
        *(f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python", _library.path()),
        *(["-lc10_cuda", "-ltorch_cuda"] if _cuda_headers() else []),
    ]


def _compile() -> bytes:
    with tempfile.TemporaryDirectory(prefix="colld-") as folder:
        output = Path(folder, "backend.so")
        command = _command(output)
        _cache.say(f"compiling the backend for PyTorch {torch.__version__}, once")
        # As one unit, since nearly all the time goes to PyTorch's headers.
        unit = "".join(f'#include "{source.name}"\n' for source in sorted(_SOURCES.glob("*.cpp")))
        result = subprocess.run(
            command, input=unit, text=True, errors="replace", capture_output=True, check=False
        )
        # A program that ignores SIGCHLD sees every status as zero.
        if result.returncode or not output.exists():
            raise BuildError(
                f"colld's backend does not compile against PyTorch {torch.__version__}; it is "
                f"tested with 2.11 and 2.13, and g++ 12.\n{shlex.join(command)}\n{result.stderr[:8000]}"
            )
        return output.read_bytes()


def build(variant: str = "") -> Path:
    """Returns the compiled module. Of ranks that start together, one compiles and the rest wait."""
    try:
        return _cache.fetch(f"{_fingerprint(variant)}.so", _compile)
    except OSError as error:
        raise BuildError(
            f"colld has nowhere to keep its PyTorch backend: {error}; set XDG_CACHE_HOME to a "
            "folder that you can write to and run programs from"
        ) from error


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load() -> ModuleType:
    _library.load()
    try:
        return _import(build())
    except ImportError:
        # A host with a newer system may have compiled it, into a home that this one shares.
        return _import(build(variant=platform.platform()))
