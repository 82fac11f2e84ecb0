"""An SVG with a panel for each layout: time against size, both on logarithmic axes."""

import math
from collections.abc import Mapping
from html import escape

from contenders import Times

WIDTH, HEIGHT, MARGIN, LEGEND = 420, 300, 56, 30
COLORS = ["#0b5cad", "#5aa9e6", "#d1495b", "#edae49", "#66a182", "#8d6a9f", "#888888"]
SIZE_DECADES = (math.log10(8), math.log10(128 << 20))
TIME_DECADES = (-1, 6)


def size_label(size: int) -> str:
    for unit, shift in (("MiB", 20), ("KiB", 10)):
        if size >= 1 << shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def _share(value: float, decades: tuple[float, float]) -> float:
    return max(0.0, (math.log10(value) - decades[0]) / (decades[1] - decades[0]))


def _x(size: int) -> float:
    return MARGIN + _share(size, SIZE_DECADES) * (WIDTH - MARGIN - 30)


def _y(microseconds: float) -> float:
    return HEIGHT - 30 - _share(max(microseconds, 1e-3), TIME_DECADES) * (HEIGHT - 60)


def _text(x: float, y: float, words: str, attributes: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _panel(title: str, series: Mapping[str, Times], colors: Mapping[str, str]) -> str:
    parts = [_text(WIDTH / 2, 18, title, 'text-anchor="middle" font-weight="bold"')]
    for time, label in ((1, "1 µs"), (100, "100 µs"), (1e4, "10 ms"), (1e6, "1 s")):
        parts.append(f'<path d="M{MARGIN} {_y(time):.0f}H{WIDTH - 30}" stroke="#ddd"/>')
        parts.append(_text(MARGIN - 6, _y(time) + 4, label, 'text-anchor="end"'))
    for size in sorted({size for times in series.values() for size in times}):
        parts.append(
            _text(_x(size), HEIGHT - 12, size_label(size), 'text-anchor="middle" font-size="10"')
        )
    for name, times in reversed(list(series.items())):
        points = " ".join(f"{_x(size):.0f},{_y(time):.0f}" for size, time in times.items())
        parts.append(
            f'<polyline points="{points}" fill="none" stroke="{colors[name]}" stroke-width="2"/>'
        )
    return "\n".join(parts)


def render(panels: Mapping[str, Mapping[str, Times]]) -> str:
    names = dict.fromkeys(name for series in panels.values() for name in series)
    colors = dict(zip(names, COLORS, strict=False))
    height = LEGEND + HEIGHT * math.ceil(len(panels) / 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH} {height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    for i, name in enumerate(names):
        parts.append(_text(MARGIN + 110 * i, 18, name, f'fill="{colors[name]}" font-weight="bold"'))
    for i, (title, series) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({i % 2 * WIDTH} {LEGEND + i // 2 * HEIGHT})">')
        parts += [_panel(title, series, colors), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
