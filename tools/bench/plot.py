"""An SVG with a panel for each layout: colld's lead over the best peer, against the size."""

import math
from collections.abc import Mapping, Sequence
from html import escape

from report import computing_label, size_label

WIDTH, HEIGHT, HEADER = 440, 290, 76
LEFT, RIGHT, TOP, BOTTOM = 100, 16, 28, 50
COLORS = ["#999999", "#0b5cad", "#d1495b", "#66a182", "#edae49"]
TITLE = "colld against the fastest of Intel MPI, Open MPI, MPICH and Gloo"
SUBTITLE = "f32 all-reduce of ordinary buffers, with the daemon as a service"

Panel = Mapping[int, Mapping[int, float]]
"""The best peer's time over colld's, by computing and then by size."""


def _text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" {more}>{escape(words)}</text>'


def _panel(title: str, panel: Panel, doublings: range) -> Sequence[str]:
    sizes = list(next(iter(panel.values())))
    middle, floor = (LEFT + WIDTH - RIGHT) / 2, HEIGHT - BOTTOM
    column = (WIDTH - LEFT - RIGHT) / len(sizes)
    bar = 0.7 * column / len(panel)

    def y(lead: float) -> float:
        return floor - (math.log2(lead) - doublings[0]) / (len(doublings) - 1) * (floor - TOP)

    upright = f'transform="rotate(-90 16 {(TOP + floor) // 2})"'
    parts = [
        _text(middle, 16, title, more='font-weight="bold"'),
        _text(middle, floor + 36, "size of the buffer"),
        _text(16, (TOP + floor) // 2, "colld's speed against the best peer", more=upright),
    ]
    for power in doublings:
        label = f"{2 ** abs(power)}× {'faster' if power > 0 else 'slower'}" if power else "level"
        color = "#ddd" if power else "#000"
        parts.append(f'<path d="M{LEFT} {y(2**power):.0f}H{WIDTH - RIGHT}" stroke="{color}"/>')
        parts.append(_text(LEFT - 6, y(2**power) + 4, label, "end"))
    for i, size in enumerate(sizes):
        parts.append(_text(LEFT + (i + 0.5) * column, floor + 16, size_label(size)))
        for j, leads in enumerate(panel.values()):
            x = LEFT + (i + 0.15) * column + (j + 0.5) * bar
            parts.append(
                f'<path d="M{x:.1f} {y(1):.0f}V{y(leads[size]):.1f}"'
                f' stroke="{COLORS[j % len(COLORS)]}" stroke-width="{bar - 1:.1f}"/>'
            )
    return parts


def render(panels: Mapping[str, Panel]) -> str:
    powers = [
        math.log2(lead)
        for panel in panels.values()
        for leads in panel.values()
        for lead in leads.values()
    ]
    doublings = range(math.floor(min(-1, *powers)), math.ceil(max(1, *powers)) + 1)
    height = HEADER + HEIGHT * math.ceil(len(panels) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(WIDTH, 22, TITLE, more='font-size="16" font-weight="bold"'),
        _text(WIDTH, 41, SUBTITLE),
        _text(WIDTH - 40, 62, "computing between calls:", "end"),
    ]
    for i, computing in enumerate(next(iter(panels.values()))):
        x = WIDTH - 28 + 80 * i
        parts.append(
            f'<rect x="{x}" y="52" width="12" height="12" fill="{COLORS[i % len(COLORS)]}"/>'
        )
        parts.append(_text(x + 17, 62, computing_label(computing), "start"))
    for i, (title, panel) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({i % 2 * WIDTH} {HEADER + i // 2 * HEIGHT})">')
        parts += [*_panel(title, panel, doublings), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
