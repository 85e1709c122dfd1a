"""Line charts, as SVG."""

import io
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "svg.hashsalt": "unswayed",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e8eb",
}
DASHES = ("-", "--", ":", "-.")

Series = Mapping[float, Sequence[float]]
"""For each x, the values to average."""


def line_chart(lines: Mapping[str, Series], x_label: str, y_label: str) -> bytes:
    """Each line is a mean, in a band of one deviation. A single point is drawn as a level."""
    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(6.4, 3.2))
        axes = figure.subplots()
        handles = []
        for index, series in enumerate(lines.values()):
            xs = sorted(series)
            means = [fmean(series[x]) for x in xs]
            colour, dash = f"C{index % 10}", DASHES[index // 10 % len(DASHES)]
            marker = "o" if len(xs) <= 21 else ""
            handles += axes.plot(xs, means, color=colour, linestyle=dash, marker=marker, ms=4)
            if len(xs) == 1:
                axes.axhline(means[0], color=colour, linestyle="--", linewidth=1)
            spreads = [stdev(series[x]) if len(series[x]) > 1 else 0 for x in xs]
            low, high = (
                [m + sign * s for m, s in zip(means, spreads, strict=True)] for sign in (-1, 1)
            )
            axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(handles, list(lines), frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
        content = io.BytesIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(content, format="svg", bbox_inches="tight", metadata=metadata)
    return content.getvalue()
