"""Builds libcolld with the repository's Makefile, and puts it in the package.

A daemon serves every older client, so the package never depends on what else is installed.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]


def version() -> str:
    header = (ROOT / "proto/version.h").read_text()
    return re.findall(r'COLLD_VERSION_STRING "(.+)"', header)[0]


class BuildWithLibrary(build_py):
    def run(self) -> None:
        package = Path(self.build_lib) / "colld"
        shutil.rmtree(package, ignore_errors=True)  # or deleted sources would live on
        super().run()
        build = os.environ.get("COLLD_BUILD", "build")
        library = f"{build}/lib/libcolld.so.1"
        subprocess.run(["make", "-C", ROOT, f"BUILD={build}", library], check=True)
        shutil.copy(ROOT / library, package)


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=version(),
    distclass=BinaryDistribution,
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
)
