"""The charts that runs are shown in."""

from collections import defaultdict

from unswayed import storage
from unswayed.report.charts import line_chart
from unswayed.report.comparison import Comparison, Variant
from unswayed.report.glossary import describe


def methods_figure(comparison: Comparison) -> bytes:
    """Each variant's first curve, which is its headline accuracy."""
    record = comparison.runs[0].record
    name = comparison.variants[0].curve_names[0]
    lines = {variant.label: variant.curve(name) for variant in comparison.variants}
    return line_chart({"": lines}, "After task", f"{describe(name, record['kind']).title} (%)")


def curves_figure(variant: Variant) -> bytes:
    kind = variant.runs[0].record["kind"]
    lines = {describe(name, kind).title: variant.curve(name) for name in variant.curve_names}
    return line_chart({"": lines}, "After task", "Accuracy (%)")


def landscape_figure(comparison: Comparison, file_type: str = "svg") -> bytes | None:
    """The shape-texture paper's Figure 3, for the runs whose landscape has been measured."""
    panels: dict[str, dict[str, dict[float, list[float]]]] = defaultdict(dict)
    for variant in comparison.variants:
        paths = (run.folder / "landscape.json" for run in variant.runs)
        for landscape in (storage.read_json(path) for path in paths if path.exists()):
            for task in landscape["tasks"]:
                line = panels[f"Task {task['task']}"].setdefault(variant.label, defaultdict(list))
                for distance, loss in zip(landscape["distances"], task["losses"], strict=True):
                    line[distance].append(loss)
    if not panels:
        return None
    return line_chart(panels, "Distance along a random direction", "Training loss", file_type)
