"""Writing a sheet as HTML, Markdown, LaTeX and CSV. In each, text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import escape

from unswayed import storage
from unswayed.report.page import embedded
from unswayed.report.sheets.figures import draw
from unswayed.report.sheets.sheet import Column, ResultsTable, classifier_of, hardware_of

LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # else they are arguments of \\
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "-": "-{}",  # else --data gets a dash
        "–": "--",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "β": r"$\beta$",
        "γ": r"$\gamma$",
        "\n": " ",
    }
)


def write_sheet(sheet: ResultsTable, stem: Path) -> None:
    """Write `stem` with each format's suffix, and any figures beside them."""
    figures = {f"{stem.name}-{n}.png": png for n, png in enumerate(draw(sheet), start=1)}
    for name, png in figures.items():
        storage.write_bytes(stem.with_name(name), png)
    texts = {"csv": _csv(sheet)}
    for suffix, as_text in (("html", escape), ("md", _markdown), ("tex", _latex)):
        texts[suffix] = _render(f"sheet.{suffix}", as_text, sheet=sheet, figures=figures)
    for suffix, text in texts.items():
        storage.write_bytes(stem.with_name(f"{stem.name}.{suffix}"), text.encode())


def _render(template: str, as_text: Callable[[str], str], **values: Any) -> str:
    """Every value that the template prints goes through `as_text`."""
    environment = Environment(
        loader=PackageLoader("unswayed.report"),
        finalize=lambda value: as_text(str(value)),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(embedded=embedded, spans=_spans)
    return environment.get_template(template).render(values)


def _spans(columns: Iterable[Column], level: int) -> list[tuple[str, int]]:
    """The headings of one header row, each with the number of columns under it."""
    runs = groupby(columns, lambda column: column[: level + 1])
    return [(str(headings[-1]), len(list(under))) for headings, under in runs]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def _latex(text: str) -> str:
    return re.sub(r"-\{\}(?!-)", "-", text.translate(LATEX))


def _csv(sheet: ResultsTable) -> str:
    """A line for each score, which stands alone."""
    lines = []
    for panel in sheet.panels:
        for cell in panel.cells:
            runs = cell.variant.runs
            for metric in panel.metrics:
                values = cell.values(metric)
                mean, _, deviation = cell.published.get(metric, "").partition(" ± ")
                line = {
                    "source": sheet.source,
                    "stream": panel.title,
                    "row": cell.variant.label,
                    "metric": metric,
                    "mean": round(fmean(values), 4) if values else "",
                    "deviation": round(stdev(values), 4) if len(values) > 1 else "",
                    "seeds": len(values),
                    "status": _status(len(runs), sheet.seeds, cell.failed),
                    "published_mean": mean,
                    "published_deviation": deviation,
                    "differences": " ".join(panel.differences),
                    "scale": sheet.scale,
                    "classifier": classifier_of(runs),
                    "hardware": hardware_of(runs),
                    "runs": " ".join(run.folder.name for run in runs),
                }
                lines.append({name: _inert(value) for name, value in line.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, lines[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(lines)
    return text.getvalue()


def _status(finished: int, seeds: int, failed: bool) -> str:
    return "failed" if failed else "finished" if finished == seeds else "unfinished"


def _inert(value: object) -> object:
    """A spreadsheet would take such text for a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
