"""Line charts."""

import io
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

STYLE: Any = {
    "font.size": 10,
    "text.parse_math": False,
    "svg.hashsalt": "unswayed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e8eb",
}
DASHES = ("-", "--", ":", "-.")

Series = Mapping[Any, Sequence[float]]
"""For each x, the values to average."""


def line_chart(
    panels: Mapping[str, Mapping[str, Series]], x_label: str, y_label: str, file_type: str = "svg"
) -> bytes:
    """Titled panels side by side, each with the same named lines."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(2.4 + 4 * len(panels), 3.2), dpi=150)
        row = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (title, lines) in zip(row, panels.items(), strict=True):
            handles = [_draw(axes, series, index) for index, series in enumerate(lines.values())]
            axes.set(title=title, xlabel=x_label)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        row[0].set(ylabel=y_label)
        axes.legend(handles, list(lines), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        content = io.BytesIO()
        anonymous = (
            dict.fromkeys(("Date", "Creator", "Format", "Type")) if file_type == "svg" else None
        )
        figure.savefig(content, format=file_type, bbox_inches="tight", metadata=anonymous)
    return content.getvalue()


def _draw(axes: Axes, series: Series, index: int) -> Line2D:
    """A mean, in a band of one deviation. A single point is drawn as a level."""
    xs = sorted(series)
    means = [fmean(series[x]) for x in xs]
    spreads = [stdev(series[x]) if len(series[x]) > 1 else 0 for x in xs]
    colour, dash = f"C{index % 10}", DASHES[index // 10 % len(DASHES)]
    low, high = ([m + sign * s for m, s in zip(means, spreads, strict=True)] for sign in (-1, 1))
    axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
    if len(xs) == 1:
        axes.axhline(means[0], color=colour, linestyle="--", linewidth=1)
    marker = "o" if len(xs) <= 11 else ""
    return axes.plot(xs, means, color=colour, linestyle=dash, marker=marker, markersize=4)[0]
