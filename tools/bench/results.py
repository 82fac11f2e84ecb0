"""One layout's race as colld's lead over the best peer, beside the lead that it aims for."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from contenders import PEERS, Cell, Layout, Time, Times
from report import LEVEL, MISSED, computing_label, figure, in_words, size_label, table

MIB = 1 << 20
SIZES = [8, 32 << 10, MIB, 16 * MIB]
ORDINARY, SHARED = "colld", "colld, `colld_alloc`"
BUFFERS = {ORDINARY: "ordinary", SHARED: "`colld_alloc`"}
TARGETS = {
    ("1 host, 2 ranks", ORDINARY): [1, 1.2, 1, 1.15],
    ("1 host, 2 ranks", SHARED): [1, 1.2, 1.5, 2.2],
    ("1 host, 4 ranks", ORDINARY): [1.2, 1.6, 1.1, 2],
    ("1 host, 4 ranks", SHARED): [1.2, 1.6, 2, 4],
    ("2 hosts of 1", ORDINARY): [0.25, 0.45, 0.7, 1],
    ("2 hosts of 2", ORDINARY): [1, 1.5, 1.3, 1.3],
}
BUSY_TARGET = 1 / 1.5


@dataclass(frozen=True)
class Result:
    layout: Layout
    series: Mapping[str, Times]
    busy: bool = False

    def _compared(self, time: Time) -> float:
        """Where ranks share a core, one's call includes the other's computing."""
        return time.step if self.layout.crowded else time.call

    def lead(self, ours: str, cell: Cell) -> float:
        peers = (times for name, times in self.series.items() if name in PEERS and cell in times)
        best = min((self._compared(times[cell]) for times in peers), default=0)
        if not best:
            sys.exit(f"none of the chosen peers runs {cell} on {self.layout}")
        return best / self._compared(self.series[ours][cell])

    def _target(self, ours: str, cell: Cell) -> float:
        if cell.collective != "all_reduce" or cell.size not in SIZES:
            return 0
        if self.busy:
            return BUSY_TARGET
        if cell.computing and self.layout.crowded:
            return 1 / LEVEL
        row = ORDINARY if cell.computing and cell.size <= MIB else ours
        return TARGETS[str(self.layout), row][SIZES.index(cell.size)]

    def verdict(self, ours: str, cell: Cell) -> str:
        lead = self.lead(ours, cell)
        return in_words(lead) + (MISSED if lead < self._target(ours, cell) else "")

    def cell_rows(self) -> Iterator[tuple[int, list[Cell]]]:
        cells = list(self.series[ORDINARY])
        for computing in dict.fromkeys(cell.computing for cell in cells):
            yield computing, [cell for cell in cells if cell.computing == computing]

    def lead_rows(self) -> Iterator[list[str]]:
        for ours in (name for name in BUFFERS if name in self.series):
            for computing, cells in self.cell_rows():
                verdicts = (self.verdict(ours, cell) for cell in cells)
                yield [str(self.layout), BUFFERS[ours], computing_label(computing), *verdicts]

    def time_rows(self, every_peer: bool) -> Iterator[list[str]]:
        for computing, cells in self.cell_rows():
            rows = {
                name: [self._compared(times[cell]) if cell in times else None for cell in cells]
                for name, times in self.series.items()
            }
            if not every_peer:
                columns = zip(*(rows.pop(name) for name in PEERS if name in rows), strict=True)
                rows["best peer"] = [min(filter(None, column)) for column in columns]
            for name, row in rows.items():
                figures = (figure(time) if time else "" for time in row)
                yield [str(self.layout), computing_label(computing), name, *figures]


def _sizes(results: Sequence[Result]) -> list[str]:
    return [size_label(cell.size) for cell in next(results[0].cell_rows())[1]]


def leads(results: Sequence[Result]) -> str:
    rows = (row for result in results for row in result.lead_rows())
    return table(["layout", "buffers", "computing", *_sizes(results)], rows)


def times(results: Sequence[Result], every_peer: bool) -> str:
    rows = (row for result in results for row in result.time_rows(every_peer))
    return table(["layout", "computing", "", *_sizes(results)], rows)


def headline(results: Sequence[Result], computing: int) -> str:
    rows = (
        [str(result.layout), *(in_words(result.lead(ORDINARY, cell)) for cell in cells)]
        for result in results
        for cells in [dict(result.cell_rows())[computing]]
    )
    return table(["", *_sizes(results)], rows)
