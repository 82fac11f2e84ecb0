"""Builds the daemon, collctl and libcolld with the repository's Makefile, and packs them.

They load the libraries that they were built with, so the wheel is for the machine that built it.
With COLLD_SELF_CONTAINED=1, as `make wheel` sets it, the wheel carries those too.
"""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# An sdist has what it needs of the repository in this folder.
COPY = "repository"
COPIED = ["Makefile", "environment.yml", "mk", "client", "daemon", "proto", "tools"]
ROOT = HERE / COPY if (HERE / COPY).is_dir() else HERE.parents[1]
OLDEST_GLIBC_TESTED = 28


def version() -> str:
    header = (ROOT / "proto/version.h").read_text()
    return re.findall(r'COLLD_VERSION_STRING "(.+)"', header)[0]


class BuildWithPrograms(build_py):
    glibc = ""
    """The oldest that a self-contained package runs on."""

    def run(self) -> None:
        package = Path(self.build_lib, "colld").resolve()
        shutil.rmtree(package, ignore_errors=True)  # or deleted sources would live on
        super().run()
        build = os.environ.get("COLLD_BUILD", "build")
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        subprocess.run(
            ["make", "-C", ROOT, jobs, f"BUILD={build}", "python-files"],
            env=os.environ | {"INTO": str(package)},
            check=True,
        )
        if os.environ.get("COLLD_SELF_CONTAINED") == "1":
            script = ROOT / "tools/self-contain.sh"
            self.glibc = subprocess.check_output(["sh", script, package], text=True).strip()


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        glibc = self.distribution.get_command_obj("build_py").glibc
        if not glibc:
            return "py3", "none", super().get_tag()[2]
        minor = max(int(glibc.split(".")[1]), OLDEST_GLIBC_TESTED)
        return "py3", "none", f"manylinux_2_{minor}_{platform.machine()}"


class SourceWithRepository(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        header = Path(base_dir, "src/colld/pytorch/native/colld.h")
        header.unlink()  # a link, which would point out of the archive
        shutil.copy(ROOT / "client/include/colld.h", header)
        Path(base_dir, COPY).mkdir()
        for name in COPIED:
            source, copy = ROOT / name, Path(base_dir, COPY, name)
            if source.is_dir():
                shutil.copytree(
                    source, copy, ignore=shutil.ignore_patterns("python", "__pycache__")
                )
            else:
                shutil.copy(source, copy)


setup(
    version=version(),
    distclass=BinaryDistribution,
    cmdclass={
        "build_py": BuildWithPrograms,
        "bdist_wheel": WheelForAnyPython,
        "sdist": SourceWithRepository,
    },
)
