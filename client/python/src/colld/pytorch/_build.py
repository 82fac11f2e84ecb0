"""Compiles the C++ backend against the installed PyTorch, once, and loads it.

PyTorch has no stable C++ interface for backends, so no binary could be shipped that fits it.
"""

import hashlib
import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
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
_OLDEST = (2, 8)
_NEWEST_TESTED = (2, 16)


class BuildError(RuntimeError):
    """The backend could not be compiled."""


def _dotted(release: tuple[int, ...]) -> str:
    return ".".join(map(str, release))


def _check_release() -> None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST:
        raise BuildError(
            f"colld needs PyTorch {_dotted(_OLDEST)} or newer, but this is {torch.__version__}"
        )


def _conda_headers() -> list[Path]:
    """conda's PyTorch leaves out the headers of libraries that are packages there, as pybind11."""
    return [] if (_TORCH / "include/pybind11").is_dir() else [Path(sys.prefix, "include")]


def _cuda_headers() -> list[Path]:
    """PyTorch's allocator needs them. Its own dependencies have them all, and so does a toolkit."""
    site = _TORCH.parent
    folders = [
        *sorted(site.glob("nvidia/cu[0-9]*/include")),
        site / "nvidia/cuda_runtime/include",
        site / "triton/backends/nvidia/include",
        *sorted(Path(sys.prefix).glob("targets/*/include")),  # conda's
        Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "include"),
    ]
    complete = any((folder / "crt/host_defines.h").exists() for folder in folders)
    return folders if torch.version.cuda and complete else []


def _flags() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    # Up to PyTorch 2.8, modules share classes only if they claim the same compiler.
    claims = [
        f'-DPYBIND11_{name}="{value}"'
        for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")
        if (value := getattr(torch._C, f"_PYBIND11_{name}", None))
    ]
    return [
        *("-std=c++20", "-O2", "-fPIC", "-shared", "-s", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={abi}",
        *claims,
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
        *(f"-isystem{folder}" for folder in headers + _conda_headers() + _cuda_headers()),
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
                f"made for {_dotted(_OLDEST)} to {_dotted(_NEWEST_TESTED)}, and g++ 12 or newer.\n"
                f"{shlex.join(command)}\n{result.stderr[:8000]}"
            )
        return output.read_bytes()


def build(variant: str = "") -> Path:
    """Returns the compiled module. Of ranks that start together, one compiles and the rest wait."""
    _check_release()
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
