"""Measures colld beside its peers, interleaved in one run, and writes a table and a plot."""

import argparse
import statistics
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import plot
import situations
from contenders import PEERS, Contender, Layout, Times, colld, limit
from hosts import LOCAL, two_hosts

MIB = 1 << 20
SIZES = [8, 32 << 10, MIB, 16 * MIB, 128 * MIB]
OTHERS = ["reduce", "reduce_scatter", "all_gather", "broadcast", "gather", "scatter", "all_to_all"]
OURS = {"colld": colld(), "colld, heap": colld("BENCH_HEAP")}
PARTS = ["all_reduce", "others", "situations"]


def race(
    build: Path,
    layout: Layout,
    arguments: Sequence[str],
    field: Mapping[str, Contender],
    rounds: int,
) -> dict[str, Times]:
    """Each round runs every contender once. Returns the medians over the rounds."""
    print(f"measuring {arguments[0]} on {layout}", file=sys.stderr)
    runs = [
        {name: run(build, layout, arguments) for name, run in field.items()} for _ in range(rounds)
    ]
    return {
        name: {size: statistics.median(run[name][size] for run in runs) for size in times}
        for name, times in runs[0].items()
        if times
    }


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def lead(series: Mapping[str, Times], ours: str, size: int) -> str:
    best = min(times[size] for name, times in series.items() if name in PEERS)
    return figure(best / series[ours][size])


def all_reduce_tables(panels: Mapping[str, Mapping[str, Times]]) -> str:
    sizes = [plot.size_label(size) for size in SIZES]
    leads = (
        [layout, ours, *(lead(series, ours, size) for size in SIZES)]
        for layout, series in panels.items()
        for ours in OURS
    )
    times = (
        [layout, name, *(figure(times[size]) for size in SIZES)]
        for layout, series in panels.items()
        for name, times in series.items()
    )
    return (
        "All-reduce: the best peer's time over colld's.\n\n"
        + table(["layout", "", *sizes], leads)
        + "\nMicroseconds a call.\n\n"
        + table(["layout", "", *sizes], times)
    )


def other_rows(build: Path, rounds: int) -> Iterator[list[str]]:
    sizes = [MIB, 16 * MIB]
    for collective in OTHERS:
        row = [collective]
        for ranks in (2, 4):
            arguments = [collective, *map(str, sizes)]
            series = race(
                build, Layout([LOCAL], ranks), arguments, {"colld": colld(), **PEERS}, rounds
            )
            row += [lead(series, "colld", size) for size in sizes]
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    build, parts = options.build.resolve(), options.only or PARTS
    sections = []
    with two_hosts() as hosts:
        layouts = [Layout([LOCAL], 2), Layout([LOCAL], 4)]
        if hosts:
            layouts += [Layout(hosts, 1), Layout(hosts, 2)]
        else:
            sections.append("Two hosts were skipped: network namespaces need root and iproute2.\n")
        if "all_reduce" in parts:
            field = {**OURS, **PEERS, "limit": limit}
            arguments = ["all_reduce", *map(str, SIZES)]
            panels = {str(on): race(build, on, arguments, field, options.rounds) for on in layouts}
            (build / "bench/results.svg").write_text(plot.render(panels))
            sections.append(all_reduce_tables(panels))
        if "others" in parts:
            heading = ["", *(f"{n} ranks, {size} MiB" for n in (2, 4) for size in (1, 16))]
            sections.append(
                "The other collectives on one host: the best peer's time over colld's.\n\n"
                + table(heading, other_rows(build, options.rounds))
            )
        if "situations" in parts:
            rows = situations.measure(build, hosts, options.rounds)
            sections.append(table(["situation", "result"], rows))
    report = "\n".join(sections)
    (build / "bench/results.md").write_text(report)
    print(report)


if __name__ == "__main__":
    main()
