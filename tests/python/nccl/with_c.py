"""The front against NVIDIA's own header and library, as pinned in mk/nccl-front.mk."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

from ranks import PATIENCE

NVIDIA = Path(sysconfig.get_path("purelib"), "nvidia/nccl")
FRONT = os.environ["LD_PRELOAD"]
CC = [os.environ.get("CC", "cc"), f"-I{NVIDIA}/include", f"-I{os.environ['CUDA_HOME']}/include"]


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


def test_every_function_of_the_header_is_exported():
    command = [*CC, "-E", "-DNCCL_OS_LINUX", NVIDIA / "include/nccl.h"]
    declared = set(re.findall(r"\b(p?nccl\w+)\s*\(", subprocess.check_output(command, text=True)))
    assert {"ncclAllReduce", "pncclGetLastError", "ncclParamDumpAll"} <= declared
    assert not declared - exports(FRONT)


def test_it_exports_what_nvidias_library_does_and_little_else():
    theirs, ours = exports(NVIDIA / "lib/libnccl.so.2"), exports(FRONT)
    assert not theirs - ours
    assert all(re.match("p?nccl|colld_nccl_front$", name) for name in ours)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "linked"
    driver = Path(os.environ["LD_LIBRARY_PATH"], "libcuda.so.1")
    # An RPATH, as PyTorch has, comes before LD_LIBRARY_PATH.
    link = [NVIDIA / "lib/libnccl.so.2", driver, f"-Wl,--disable-new-dtags,-rpath,{NVIDIA}/lib"]
    subprocess.run([*CC, "-o", path, Path(__file__).with_name("linked.c"), *link], check=True)
    return path


@pytest.mark.parametrize("daemons", [1, 2])
@pytest.mark.parametrize("gpus", [1, 4])
def test_a_program_that_was_linked_against_nvidias_library(program, tmp_path, gpus, daemons):
    environment = {**os.environ, "LD_PRELOAD": "", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    assert str(NVIDIA) in subprocess.check_output(["ldd", program], text=True, env=environment)
    launch = ["collctl", "run", "--nccl", "-n", "4", "--daemons", str(daemons), "--"]
    rank = ["sh", "-c", 'exec "$0" $COLLD_RANK $COLLD_SIZE "$@"', program]
    command = [*launch, *rank, tmp_path / "id", str(gpus)]
    output = subprocess.check_output(command, text=True, env=environment, timeout=PATIENCE)
    assert sorted(output.splitlines()) == [f"rank {rank} is right" for rank in range(4)]
