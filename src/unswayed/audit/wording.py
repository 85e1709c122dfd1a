"""The phrases that an audit's thresholds, findings and page share."""

from collections.abc import Iterable
from typing import NamedTuple

from unswayed.audit.selection import Cell
from unswayed.errors import listing
from unswayed.evaluation.intervals import Estimate


class Cue(NamedTuple):
    title: str
    subject: str
    alone: str
    swapped: str


CUES = {
    "colours": Cue("Colours only", "colour", "shuffled pixels", "colours"),
    "patches": Cue("Patches shuffled", "fine texture or colour", "shuffled patches", "style"),
    "border": Cue("Border only", "the background", "the border", "surroundings"),
}


def span(estimate: Estimate) -> str:
    return f"{round(estimate.low)} to {round(estimate.high)}"


def option(threshold: str) -> str:
    return "--" + threshold.replace("_", "-")


def cell_name(cell: Cell) -> str:
    return " in ".join(f"{kind} “{name}”" for kind, name in cell.names.items())


def images(count: int) -> str:
    return f"{count:,} image{'s' * (count != 1)}"


def quoted(names: Iterable[str]) -> str:
    return listing([f"“{name}”" for name in names])
