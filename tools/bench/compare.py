"""Measures colld beside its peers, interleaved in one run, and writes tables and a plot."""

import argparse
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import plot
import results
import situations
from contenders import PEERS, Cell, Contender, Layout, bare_tcp, colld, race
from hosts import LOCAL, Host, busy_neighbours, two_hosts, warn_if_disturbed
from report import MISSED, ROOT, in_words, publish, size_label, table, with_rounds
from results import MIB, ORDINARY, SHARED, SIZES, Result

LAYOUTS = ["1x2", "1x4", "2x1", "2x2"]
COMPUTING = [0, 100, 1000]
USUAL_COMPUTING = 100
OTHERS = ["reduce", "reduce_scatter", "all_gather", "broadcast", "gather", "scatter", "all_to_all"]
ROUNDS = {"all_reduce": 11, "busy": 5, "overlap": 7, "distance": 1, "others": 1, "situations": 3}
ROUND_TRIP, DISTANCE_TARGET = 0.02, 0.9
TCP = "bare TCP"
QUICK = ["all_reduce", "overlap"]
TITLES = {
    "headline": "All-reduce of ordinary buffers, with 100 µs of computing between calls",
    "all_reduce": "All-reduce: colld against the best peer. † misses its target",
    "times": "Microseconds a call, or a step where ranks outnumber cores",
    "all_times": "The same for every peer",
    "busy": "Beside a busy process on each core: colld against the best peer",
    "busy_times": "Its means, in microseconds",
    "overlap": "What an asynchronous 16 MiB call adds to its rank's computing",
    "distance": "A 64 MiB all-reduce between 2 hosts of 1, at a round trip of 20 ms",
    "others": "The other collectives on one host, on ordinary buffers",
    "situations": "Other situations",
}
Sections = Iterator[tuple[str, str]]


class Run:
    """Each part of the benchmark is a method that yields sections of the report."""

    def __init__(self, options: argparse.Namespace, hosts: Sequence[Host]) -> None:
        self.options = options
        self.build: Path = options.build.resolve()
        self.hosts = hosts
        self.layouts = [
            Layout(hosts if name[0] == "2" else [LOCAL], int(name[2]))
            for name in options.layout
            if hosts or name[0] == "1"
        ]

    def _other_builds(self) -> Mapping[str, Contender]:
        folders = self.options.against
        return {str(folder): colld("BENCH_HEAP", other=folder.resolve()) for folder in folders}

    def _field(self, layout: Layout, shared: bool) -> Mapping[str, Contender]:
        field = {ORDINARY: colld("BENCH_HEAP")}
        if shared and len(layout.hosts) == 1:
            field[SHARED] = colld()
        peers = {name: PEERS[name] for name in self.options.peer}
        return {**field, **self._other_builds(), **peers, TCP: bare_tcp}

    def _race(self, layout: Layout, cells: Sequence[Cell], rounds: int, part: str) -> Result:
        print(f"measuring {part} on {layout}", file=sys.stderr)
        field = self._field(layout, shared=part == "all_reduce")
        return Result(layout, race(self.build, layout, cells, field, rounds), part == "busy")

    def _cells(self, sizes: Sequence[int], computing: Sequence[int]) -> list[Cell]:
        sizes, computing = self.options.size or sizes, self.options.computing or computing
        return [Cell(size, microseconds) for microseconds in computing for size in sizes]

    def all_reduce(self, rounds: int) -> Sections:
        cells = self._cells(SIZES, COMPUTING)
        races = [self._race(layout, cells, rounds, "all_reduce") for layout in self.layouts]
        panels = {
            f"{result.layout}{' (whole steps)' if result.layout.crowded else ''}": {
                computing: {cell.size: result.lead(ORDINARY, cell) for cell in row}
                for computing, row in result.cell_rows()
            }
            for result in races
        }
        (self.build / "bench/results.svg").write_text(plot.render(panels))
        if any(cell.computing == USUAL_COMPUTING for cell in cells):
            yield "headline", results.headline(races, USUAL_COMPUTING)
        yield "all_reduce", results.leads(races)
        yield "times", results.times(races, every_peer=False)
        yield "all_times", results.times(races, every_peer=True)

    def busy(self, rounds: int) -> Sections:
        cells = self._cells([size for size in SIZES if size <= MIB], [USUAL_COMPUTING])
        with busy_neighbours():
            races = [self._race(layout, cells, rounds, "busy") for layout in self.layouts]
        yield "busy", results.leads(races)
        yield "busy_times", results.times(races, every_peer=True)

    def overlap(self, rounds: int) -> Sections:
        heading = ["buffers", "the call alone", "added to computing", "ratio"]
        yield "overlap", table(heading, situations.overlap(self.build, rounds))

    def distance(self, rounds: int) -> Sections:
        cell = Cell(64 * MIB)
        field = {
            ORDINARY: colld("BENCH_HEAP"),
            SHARED: colld(),
            **self._other_builds(),
            TCP: bare_tcp,
        }
        with two_hosts(ROUND_TRIP) as hosts:
            if not hosts:
                print("SKIPPED distance: it needs root, iproute2 and /dev/net/tun", file=sys.stderr)
                return
            series = race(self.build, Layout(hosts, 1), [cell], field, rounds)
        rates = {name: cell.size / times[cell].call for name, times in series.items()}
        rows = (
            [name, f"{rate:.0f}", f"{share:.0%}" + (MISSED if share < DISTANCE_TARGET else "")]
            for name, rate in rates.items()
            for share in [rate / rates[TCP]]
        )
        yield "distance", table(["", "MB/s", "of bare TCP"], rows)

    def others(self, rounds: int) -> Sections:
        sizes = self.options.size or [MIB, 16 * MIB]
        cells = [Cell(size, 0, collective) for collective in OTHERS for size in sizes]
        layouts = [Layout([LOCAL], 2), Layout([LOCAL], 4)]
        races = [self._race(layout, cells, rounds, "others") for layout in layouts]
        columns = [(result, size) for result in races for size in sizes]
        heading = (f"{result.layout.size} ranks, {size_label(size)}" for result, size in columns)
        rows = (
            [name, *(in_words(result.lead(ORDINARY, Cell(n, 0, name))) for result, n in columns)]
            for name in OTHERS
        )
        yield "others", table(["", *heading], rows)

    def situations(self, rounds: int) -> Sections:
        rows = situations.measure(self.build, self.hosts, rounds)
        yield "situations", table(["situation", "result"], rows)


def natural(text: str) -> int:
    if not text.isdecimal():
        raise ValueError
    return int(text)


def size(text: str) -> int:
    shift = {"K": 10, "M": 20, "G": 30}.get(text[-1:], 0)
    value = natural(text[:-1] if shift else text) << shift
    if not value or value % 4:
        raise ValueError
    return value


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=Path("build"), help="the build folder to measure")
    add("--against", type=Path, nargs="+", default=[], help="other builds of colld to time too")
    add("--quick", action="store_true", help=f"one round of {' and '.join(QUICK)}")
    add("--only", choices=ROUNDS, nargs="+", help="the parts to run")
    add("--rounds", type=natural)
    add("--layout", choices=LAYOUTS, nargs="+", default=LAYOUTS, help="hosts x ranks on each")
    add("--size", type=size, nargs="+", help="such as 8 32K 1M")
    add("--computing", type=natural, nargs="+", help="microseconds between calls")
    add("--peer", choices=PEERS, nargs="+", default=list(PEERS), metavar="NAME")
    add("--publish", action="store_true", help="write the results into the documentation")
    options = parser.parse_args()
    for folder in (options.build, *options.against):
        if not (folder / "bin/colld").exists():
            parser.error(f"{folder} is no build folder: it has no bin/colld")
    return options


def main() -> None:
    options = parse_options()
    sections: dict[str, str] = {}
    with two_hosts() as hosts:
        run = Run(options, hosts)
        if len(run.layouts) < len(options.layout):
            print("SKIPPED two hosts: network namespaces need root and iproute2", file=sys.stderr)
            if options.publish or not run.layouts:
                sys.exit(1)
        for part in options.only or (QUICK if options.quick else ROUNDS):
            rounds = options.rounds or (1 if options.quick else ROUNDS[part])
            with warn_if_disturbed():
                sections.update(getattr(run, part)(rounds))
            if part in sections:
                sections[part] = with_rounds(sections[part], rounds)
    report = "\n".join(f"{TITLES[name]}.\n\n{text}" for name, text in sections.items())
    (run.build / "bench/results.md").write_text(report)
    print(report)
    if options.publish:
        for page in ("README.md", "docs/performance.md"):
            publish(ROOT / page, sections)
        if "all_reduce" in sections:
            shutil.copy(run.build / "bench/results.svg", ROOT / "docs/performance.svg")


if __name__ == "__main__":
    main()
