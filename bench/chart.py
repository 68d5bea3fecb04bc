"""A bar chart as SVG, in colours that read on both light and dark backgrounds."""

from collections.abc import Iterator

from bench.results import Results, number
from bench.servers import TITLES

_PANELS = {
    "paced": ("Paced streams", "CPU µs a token, lower is better"),
    "capacity": ("Capacity", "streams a core, higher is better"),
    "burst": ("Bursts", "CPU µs a token, lower is better"),
    "short": ("Short runs", "CPU ms a run, lower is better"),
}
_INK, _ACCENT = "#757d87", "#2f7fe8"
_LABELS, _BARS, _WIDTH, _ROW, _HEAD = 132, 200, 390, 21, 44


def svg(results: Results) -> str:
    panels = {metric: bars for metric in _PANELS if (bars := _bars(results, metric))}
    height = _HEAD + _ROW * max(map(len, panels.values()), default=0)
    size = f"{_WIDTH * min(len(panels), 2)} {height * ((len(panels) + 1) // 2)}"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" width="{size.split()[0]}"'
        f' role="img" font-family="system-ui, sans-serif" font-size="12" fill="{_INK}">',
        "<title>Runcast and its peers, each on one core, with a scripted model</title>",
    ]
    for place, (metric, bars) in enumerate(panels.items()):
        lines.append(f'<g transform="translate({place % 2 * _WIDTH} {place // 2 * height})">')
        lines += [*_panel(*_PANELS[metric], bars), "</g>"]
    return "\n".join([*lines, "</svg>\n"])


def _bars(results: Results, metric: str) -> dict[str, float]:
    medians = {name: results.median(name, metric) for name in TITLES}
    return {name: value for name, value in medians.items() if value}


def _panel(title: str, unit: str, bars: dict[str, float]) -> Iterator[str]:
    yield (
        f'<text x="4" y="20"><tspan font-size="14" font-weight="600">{title}</tspan>'
        f'<tspan dx="8">{unit}</tspan></text>'
    )
    for row, (name, value) in enumerate(bars.items()):
        top, length = 32 + row * _ROW, max(value / max(bars.values()) * _BARS, 1)
        style = f' fill="{_ACCENT}" font-weight="600"' if name == "runcast" else ""
        opacity = {"runcast": 1, "relay": 0.25}.get(name, 0.6)
        yield (
            f'<g{style}><text x="{_LABELS - 8}" y="{top + 11}" text-anchor="end">{TITLES[name]}'
            f'</text><rect x="{_LABELS}" y="{top}" width="{length:.1f}" height="14" rx="2"'
            f' opacity="{opacity}"/><text x="{_LABELS + length + 6:.1f}" y="{top + 11}">'
            f"{number(value)}</text></g>"
        )
