"""colld away from the tight loop: after idling, on a busy machine, and shared between jobs."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from contenders import Contender, Layout, Times, colld, daemons, gloo, run_all, with_colld
from hosts import LOCAL, Host
from plot import size_label

PAIR = Layout([LOCAL], 2)
MIB = 1 << 20
Row = tuple[str, str]


def _medians(
    build: Path, layout: Layout, size: int, rounds: int, *contenders: Contender
) -> list[float]:
    runs = [
        [contender(build, layout, ["all_reduce", str(size)])[size] for contender in contenders]
        for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def _jobs(build: Path, jobs: Sequence[Sequence[str]]) -> dict[int, tuple[float, int]]:
    """Runs jobs of two ranks side by side on one daemon. Returns their medians and call counts."""
    with daemons(build, PAIR) as ranks:
        output = run_all(
            [
                ([str(build / "bench/scenario"), *job], rank | {"COLLD_GROUP": f"job{i}"})
                for i, job in enumerate(jobs)
                for rank in ranks
            ]
        )
    rows = (line.split() for line in output.splitlines())
    return {int(label): (float(median), int(calls)) for label, median, calls in rows}


def _narrow_floats(build: Path, rounds: int) -> Iterator[Row]:
    def time(kind: str, size: str) -> float:
        words = [str(build / "bin/collctl"), "bench", "--daemons=1", "--json", "--type", kind]
        report = json.loads(run_all([([*words, "-b", size, "-e", size], {})]))
        return float(report["results"][0]["time_us"])

    for size in ("1M", "16M"):
        runs = [[time(kind, size) for kind in ("f32", "bf16", "f16")] for _ in range(rounds)]
        f32, bf16, f16 = (statistics.median(column) for column in zip(*runs, strict=True))
        yield f"bf16 and f16 over f32, {size[:-1]} MiB", f"{bf16 / f32:.2f} and {f16 / f32:.2f}"


def _latency(build: Path, rounds: int) -> Iterator[Row]:
    together, apart = _medians(build, PAIR, 8, rounds, colld(), colld(apart=True))
    idle = statistics.median(_jobs(build, [["idle"]])[8][0] for _ in range(rounds))
    yield "8 B after 10 ms of idleness", f"{idle:.0f} µs, against {together:.1f} in a loop"
    yield "8 B with the daemon in its own session", f"{apart:.1f} µs"
    hog = "import time\nend = time.monotonic() + 120\nwhile time.monotonic() < end: pass"
    with subprocess.Popen([sys.executable, "-c", hog]) as busy:
        try:
            ours, theirs = _medians(build, PAIR, 8, rounds, colld(), gloo)
        finally:
            busy.terminate()
    yield "8 B while another process keeps a core busy", f"{ours:.0f} µs; Gloo {theirs:.0f} µs"


def _sharing(build: Path) -> Iterator[Row]:
    large = str(128 * MIB)
    mixed = _jobs(build, [["loop", large, "10", "2"], ["loop", "8", "11", "2"]])
    yield (
        "8 B beside a job that loops on 128 MiB",
        f"{mixed[11][0]:.0f} µs; the large call takes {mixed[10][0]:.0f} µs",
    )
    bulk = _jobs(build, [["loop", large, "30", "3"], ["loop", large, "10", "3"]])
    yield "Two bulk jobs with weights 30 and 10", f"share {bulk[10][0] / bulk[30][0]:.1f} to 1"


def _beside_a_stopped_rank(build: Path, layout: Layout, arguments: Sequence[str]) -> Times:
    with daemons(build, layout) as ranks, contextlib.ExitStack() as stack:
        for i, rank in enumerate(ranks):
            words = layout.host_of(i).command([str(build / "bench/scenario"), "stall"])
            variables = {**os.environ, **rank, "COLLD_GROUP": "stalled"}
            last = subprocess.Popen(words, env=variables, stderr=subprocess.DEVNULL)
            stack.enter_context(last)
            stack.callback(last.kill)
        if not os.WIFSTOPPED(os.waitpid(last.pid, os.WUNTRACED)[1]):
            raise RuntimeError("the rank that was to stop has ended")
        return with_colld(build, layout, ranks, arguments)


def _isolation(build: Path, hosts: Sequence[Host], rounds: int) -> Iterator[Row]:
    layout = Layout(hosts, 1) if hosts else PAIR
    alone, beside = _medians(build, layout, 16 * MIB, rounds, colld(), _beside_a_stopped_rank)
    yield (
        f"16 MiB beside a rank that stopped within a staged 256 MiB call, {layout}",
        f"{beside / alone:.2f} of the time alone",
    )


def _options(build: Path, hosts: Sequence[Host], rounds: int) -> Iterator[Row]:
    for layout in [Layout([LOCAL], 4), *([Layout(hosts, 2)] if hosts else [])]:
        plain, exact = _medians(
            build, layout, 16 * MIB, rounds, colld(), colld("BENCH_REPRODUCIBLE")
        )
        yield f"Reproducible over plain, 16 MiB, {layout}", f"{exact / plain:.2f}"
    if not hosts:
        return
    with tempfile.TemporaryDirectory() as folder:
        run_all([([str(build / "bin/collctl"), "certs", folder, "bench"], {})])
        files = {"ca": "ca.pem", "cert": "bench.pem", "key": "bench.key"}
        secure = colld(flags=[f"--tls-{flag}={folder}/{name}" for flag, name in files.items()])
        for size in (8, 16 * MIB):
            plain, tls = _medians(build, Layout(hosts, 1), size, rounds, colld(), secure)
            yield f"TLS over plain TCP, {size_label(size)}, 2 hosts of 1", f"{tls / plain:.2f}"


def measure(build: Path, hosts: Sequence[Host], rounds: int) -> Iterator[Row]:
    yield from _narrow_floats(build, rounds)
    yield from _latency(build, rounds)
    yield from _sharing(build)
    yield from _isolation(build, hosts, rounds)
    yield from _options(build, hosts, rounds)
