"""colld away from the tight loop: after idling, beside computing, and shared between jobs."""

import contextlib
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from contenders import Cell, Contender, Layout, Times, colld, daemons, race, run_all, with_colld
from hosts import LOCAL, Host
from report import MISSED, figure, size_label

PAIR = Layout([LOCAL], 2)
MIB = 1 << 20
OVERLAP_TARGET = 1.2
Row = tuple[str, str]


def _medians(
    build: Path, layout: Layout, size: int, rounds: int, *contenders: Contender
) -> list[float]:
    field = {str(i): contender for i, contender in enumerate(contenders)}
    series = race(build, layout, [Cell(size)], field, rounds)
    return [times[Cell(size)].call for times in series.values()]


def _jobs(
    build: Path, jobs: Sequence[Sequence[str]], *switches: str
) -> dict[int, tuple[float, int]]:
    """Runs jobs of two ranks side by side on one daemon. Returns their medians and call counts."""
    on = dict.fromkeys(switches, "1")
    with daemons(build, PAIR) as ranks:
        output = run_all(
            [
                ([str(build / "bench/scenario"), *job], rank | on | {"COLLD_GROUP": f"job{i}"})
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


def _idleness(build: Path) -> Iterator[Row]:
    yield "8 B after 10 ms of idleness", f"{figure(_jobs(build, [['idle']])[8][0])} µs"


def overlap(build: Path, rounds: int) -> Iterator[Sequence[str]]:
    for buffers, switches in (("ordinary", ["BENCH_HEAP"]), ("`colld_alloc`", [])):
        runs = [_jobs(build, [["overlap"]], *switches) for _ in range(rounds)]
        alone, added = (statistics.median(run[label][0] for run in runs) for label in (0, 1))
        ratio = f"{added / alone:.2f}" + (MISSED if added > OVERLAP_TARGET * alone else "")
        yield buffers, f"{alone:,.0f} µs", f"{added:,.0f} µs", ratio


def _sharing(build: Path) -> Iterator[Row]:
    large = str(128 * MIB)
    mixed = _jobs(build, [["loop", large, "10", "2"], ["loop", "8", "11", "2"]])
    yield (
        "8 B beside a job that loops on 128 MiB",
        f"{figure(mixed[11][0])} µs; the large call takes {figure(mixed[10][0])} µs",
    )
    bulk = _jobs(build, [["loop", large, "30", "3"], ["loop", large, "10", "3"]])
    yield "Two bulk jobs with weights 30 and 10", f"share {bulk[10][0] / bulk[30][0]:.1f} to 1"


def _beside_a_stopped_rank(build: Path, layout: Layout, cells: Sequence[Cell]) -> Times:
    with daemons(build, layout) as ranks, contextlib.ExitStack() as stack:
        for i, rank in enumerate(ranks):
            words = layout.host_of(i).command([str(build / "bench/scenario"), "stall"])
            variables = {**os.environ, **rank, "COLLD_GROUP": "stalled"}
            last = subprocess.Popen(words, env=variables, stderr=subprocess.DEVNULL)
            stack.enter_context(last)
            stack.callback(last.kill)
        if not os.WIFSTOPPED(os.waitpid(last.pid, os.WUNTRACED)[1]):
            raise RuntimeError("the rank that was to stop has ended")
        return with_colld(build, layout, ranks, cells)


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
    yield from _idleness(build)
    yield from _sharing(build)
    yield from _isolation(build, hosts, rounds)
    yield from _options(build, hosts, rounds)
