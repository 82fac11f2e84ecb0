"""What it costs to find a call's site from Python, in CPU time: the least of many batches."""

import ctypes
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from colld import _library, _sites

BATCHES, CALLS = 100, 2000
# The PyTorch backend's own code, which needs nothing of PyTorch.
PROBE = """
#include "site.cpp"
extern "C" void skip() { colld::skip_sites_in({"/torch/"}); }
extern "C" void find(int times) { while (times--) colld::current_site(); }
"""


def least_nanoseconds(batch: Callable[[], object]) -> float:
    def timed() -> int:
        start = time.thread_time_ns()
        batch()
        return time.thread_time_ns() - start

    return min(timed() for _ in range(BATCHES)) / CALLS


def numpy_cost() -> float:
    call = _library.Call()

    def submit(with_site: bool) -> None:
        if with_site:
            call.site = _sites.caller(3)

    def method(with_site: bool) -> None:
        submit(with_site)

    def cost(with_site: bool) -> float:
        return least_nanoseconds(lambda: [method(with_site) for _ in range(CALLS)])

    return cost(True) - cost(False)


def load_probe() -> ctypes.CDLL:
    headers = Path(_sites.__file__).parent / "pytorch/native", sysconfig.get_path("include")
    with tempfile.TemporaryDirectory() as folder:
        command = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility-inlines-hidden"]
        command += [*(f"-I{each}" for each in headers), "-o", f"{folder}/probe.so", "-xc++", "-"]
        subprocess.run(command, input=PROBE, text=True, check=True)
        return ctypes.CDLL(f"{folder}/probe.so")


def pytorch_cost(probe: ctypes.CDLL, frames: int) -> float:
    names: dict[str, Any] = {"probe": probe, "CALLS": CALLS}
    source = "def descend(left): return descend(left - 1) if left > 1 else probe.find(CALLS)"
    exec(compile(source, "/torch/frames.py", "exec"), names)
    return least_nanoseconds(lambda: names["descend"](frames))


def main() -> None:
    print(f"NumPy: {numpy_cost():.0f} ns")
    probe = load_probe()
    probe.skip()
    for frames in 2, 20:
        print(f"PyTorch, below {frames} frames of its own: {pytorch_cost(probe, frames):.0f} ns")


if __name__ == "__main__":
    main()
