"""The report: one HTML file that loads nothing else."""

import base64
from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.report.charts import line_chart
from unswayed.report.comparison import Comparison, Run, Variant, compare, read_runs
from unswayed.report.glossary import describe

HEADLINE_CURVE = {"biased": "unbiased_accuracy"}


def write_report(folders: Iterable[Path], out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise UnswayedError(f"A report cannot be written to {out}. Give --out an .html file.")
    environment = Environment(
        loader=PackageLoader("unswayed.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        describe=describe,
        zip=zip,
        samples=_samples,
        methods_chart=_methods_chart,
        curves_chart=_curves_chart,
    )
    page = environment.get_template("page.html").render(comparisons=compare(read_runs(folders)))
    storage.write_bytes(out, page.encode())


def _methods_chart(comparison: Comparison) -> str:
    kind = comparison.runs[0].record["kind"]
    name = HEADLINE_CURVE[kind]
    lines = {variant.label: variant.curve(name) for variant in comparison.variants}
    return _embedded(
        "svg+xml", line_chart(lines, "After task", f"{describe(name, kind).title} (%)")
    )


def _curves_chart(variant: Variant) -> str:
    record = variant.runs[0].record
    lines = {
        describe(name, record["kind"]).title: variant.curve(name)
        for name in record["curves"][-1]
        if name != "task"
    }
    return _embedded("svg+xml", line_chart(lines, "After task", "Accuracy (%)"))


def _samples(run: Run) -> str | None:
    path = run.folder / "samples.png"
    return _embedded("png", path.read_bytes()) if path.exists() else None


def _embedded(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
