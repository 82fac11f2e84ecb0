"""Figures as words and tables, and their places in the documentation."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MISSED = " †"
LEVEL = 1.05


def size_label(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def computing_label(microseconds: int) -> str:
    if not microseconds:
        return "none"
    return f"{microseconds} µs" if microseconds % 1000 else f"{microseconds // 1000} ms"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def in_words(lead: float) -> str:
    """`lead` is the other's time over ours."""
    factor = max(lead, 1 / lead)
    if factor < LEVEL:
        return "level"
    return f"{factor:.{0 if factor >= 9.95 else 1}f}× {'faster' if lead > 1 else 'slower'}"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_rounds(text: str, rounds: int) -> str:
    return text + ("\nFrom one round.\n" if rounds == 1 else f"\nMedians of {rounds} rounds.\n")


def publish(page: Path, sections: Mapping[str, str]) -> None:
    """Replaces what stands between `<!-- bench NAME -->` and `<!-- end -->`, for these names."""

    def replace(match: re.Match[str]) -> str:
        return f"{match[1]}\n{sections[match[2]]}\n{match[3]}" if match[2] in sections else match[0]

    marked = re.compile(r"(<!-- bench (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
    page.write_text(marked.sub(replace, page.read_text()))
