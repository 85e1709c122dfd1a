"""The report: one HTML file that loads nothing else."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.report import figures
from unswayed.report.comparison import compare, read_runs
from unswayed.report.glossary import describe


class Missing(StrictUndefined):
    """Jinja swallows a `KeyError`, and with it the name of a stored file that lacks the key."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        if isinstance(named.get("obj"), storage.StoredObject):
            try:
                named["obj"][named["name"]]
            except storage.MissingKeyError as error:
                named |= {"hint": str(error), "exc": UnswayedError}
        super().__init__(*arguments, **named)


def write_report(folders: Iterable[Path], out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise UnswayedError(f"A report cannot be written to {out}. Give --out an .html file.")
    storage.write_bytes(out, render("page.html", comparisons=compare(read_runs(folders))))


def render(template: str, **values: object) -> bytes:
    environment = Environment(
        loader=PackageLoader("unswayed.report"),
        autoescape=True,
        undefined=Missing,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(describe=describe, figures=figures, zip=zip)
    environment.filters["embedded"] = embedded
    # A file's name may hold bytes that are no text.
    return environment.get_template(template).render(values).encode(errors="replace")


def embedded(content: bytes, image_type: str = "svg+xml") -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"
