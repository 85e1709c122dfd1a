"""The papers' results figures, as PNG, from whichever runs have finished."""

import io
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, stdev

import matplotlib
from matplotlib.figure import Figure

from unswayed.report.charts import STYLE, line_chart
from unswayed.report.comparison import Comparison
from unswayed.report.figures import landscape_figure
from unswayed.report.sheets.sheet import Panel, ResultsTable


def draw(sheet: ResultsTable) -> Iterator[bytes]:
    if sheet.chart == "bias":
        yield from _against_bias(sheet)
        return
    for panel in sheet.panels:
        variants = [cell.variant for cell in panel.cells if cell.variant.runs]
        if not variants:
            continue
        title = f"{panel.title}, scale {sheet.scale}"
        if sheet.chart == "bars":
            yield _bars(panel, title)
        elif sheet.chart == "curves":
            metric = panel.metrics[0]
            lines = {variant.label: variant.curve(metric) for variant in variants}
            yield line_chart({title: lines}, "After task", "Unbiased accuracy (%)", "png")
        elif sheet.chart == "landscape" and (png := landscape_figure(Comparison(variants), "png")):
            yield png


def _against_bias(sheet: ResultsTable) -> Iterator[bytes]:
    """A chart for each group of rows, with a point for each panel."""
    groups: dict[str, dict[str, dict[float, list[float]]]] = defaultdict(lambda: defaultdict(dict))
    for panel in sheet.panels:
        for cell in panel.cells:
            if values := cell.values(panel.metrics[0]):
                bias = cell.variant.runs[0].settings["benchmark.bias"]
                groups[cell.group][cell.variant.label][bias] = values
    for group, lines in groups.items():
        yield line_chart({f"{group}, scale {sheet.scale}": lines}, "β", "Acc_ub (%)", "png")


def _bars(panel: Panel, title: str) -> bytes:
    """A chart for each metric that was measured: means, with one deviation."""
    cells = panel.cells
    metrics = [m for m in panel.metrics if any(c.values(m) for c in cells)] or panel.metrics
    with matplotlib.rc_context(STYLE | {"axes.axisbelow": True}):
        figure = Figure(figsize=(1.5 + 2.6 * len(metrics), 1.2 + 0.3 * len(cells)), dpi=150)
        figure.set_layout_engine("constrained")
        row = figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0]
        for axes, metric in zip(row, metrics, strict=True):
            for place, cell in enumerate(cells):
                if values := cell.values(metric):
                    spread = stdev(values) if len(values) > 1 else None
                    axes.barh(place, fmean(values), xerr=spread, color=f"C{place % 10}")
            axes.set(xlabel=panel.term(metric).title, ylim=(len(cells) - 0.5, -0.5))
        row[0].set_yticks(range(len(cells)), [cell.variant.label for cell in cells])
        figure.suptitle(title)
        content = io.BytesIO()
        figure.savefig(content, format="png")
    return content.getvalue()
