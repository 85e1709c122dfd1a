"""A paper's table with our results beside the published ones, in no format yet."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from unswayed.report.comparison import Run, Variant
from unswayed.report.glossary import Term, describe

SIZES = {
    "generator_size": Term("G", "Millions of parameters in the generator."),
    "critic_size": Term("D", "Millions of parameters in the critic."),
    "total_size": Term("G + D", "Millions of parameters in both."),
}
SYMBOLS = {
    "biased": {
        "unbiased_accuracy": "Acc_ub",
        "average_accuracy": "Acc",
        "benign_forgetting_rate": "BFR",
    },
    "incremental": {
        "corruption_error": "R-C",
        "shift_accuracy": "R-R",
        "average_accuracy": "Avg. Acc.",
        "final_accuracy": "Acc.",
        "forgetting": "F",
        "old_class_accuracy": "Old",
        "new_class_accuracy": "New",
    },
}
WIDEST_GRID = 8


@dataclass(frozen=True)
class Cell:
    """One row's finished runs on one stream."""

    variant: Variant
    group: str
    published: dict[str, str]
    failed: bool = False

    def values(self, metric: str) -> list[float]:
        found = (run.record["metrics"].get(metric) for run in self.variant.runs)
        return [value for value in found if value is not None]

    def ours(self, metric: str, seeds: int) -> str:
        count = len(self.variant.runs)
        if not count:
            return "failed" if self.failed else "not run"
        short = count < seeds and self.values(metric)
        return self.variant.summary(metric) + (f" ({count} of {seeds} seeds)" if short else "")


@dataclass(frozen=True)
class Panel:
    """The columns of one stream."""

    title: str
    kind: str
    metrics: list[str]
    cells: list[Cell]
    differences: list[str]
    """How our runs depart from the paper's."""

    def term(self, metric: str) -> Term:
        if metric in SIZES:
            return SIZES[metric]
        symbol, meaning = SYMBOLS[self.kind][metric], describe(metric, self.kind).meaning
        meaning = meaning.removeprefix(f"{symbol}: ")
        return Term(symbol, meaning[0].upper() + meaning[1:])

    def columns(self, seeds: int) -> list["Column"]:
        columns = []
        for metric in self.metrics:
            ours = [cell.ours(metric, seeds) for cell in self.cells]
            columns.append(Column(self.title, self.term(metric).title, "ours", ours))
            if any(published := [cell.published.get(metric) for cell in self.cells]):
                source = "published †" if self.differences else "published"
                texts = [text or "–" for text in published]
                columns.append(columns[-1]._replace(source=source, texts=texts))
        return columns


class Column(NamedTuple):
    stream: str
    metric: str
    source: str
    texts: list[str]


class Line(NamedTuple):
    group: str
    """The heading that starts here, if one does."""
    label: str
    texts: list[str]
    classifier: str


class Grid(NamedTuple):
    """As many panels as fit side by side."""

    columns: list[Column]
    lines: list[Line]
    caveat: str


@dataclass(frozen=True)
class ResultsTable:
    title: str
    source: str
    scale: str
    seeds: int
    panels: list[Panel]
    chart: str | None
    notes: list[str]

    @property
    def runs(self) -> list[Run]:
        return [run for panel in self.panels for c in panel.cells for run in c.variant.runs]

    @property
    def provenance(self) -> str:
        seeds = f"Seeds 0 to {self.seeds - 1}, as mean ± standard deviation"
        return (
            f"{self.source}. Scale {self.scale}. {seeds if self.seeds > 1 else 'Seed 0 alone'}. "
            + effort_of(self.runs)
        )

    @property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys(p.term(metric) for p in self.panels for metric in p.metrics))

    @property
    def grids(self) -> list[Grid]:
        return self.grids_within(WIDEST_GRID)

    def grids_within(self, columns: int) -> list[Grid]:
        packed: list[list[Panel]] = []
        for panel in self.panels:
            if packed and len(self._grid([*packed[-1], panel]).columns) <= columns:
                packed[-1].append(panel)
            else:
                packed.append([panel])
        return list(map(self._grid, packed))

    def _grid(self, panels: list[Panel]) -> Grid:
        columns = [column for panel in panels for column in panel.columns(self.seeds)]
        lines, group = [], ""
        for place, cells in enumerate(zip(*(panel.cells for panel in panels), strict=True)):
            heading, group = cells[0].group * (cells[0].group != group), cells[0].group
            runs = [run for cell in cells for run in cell.variant.runs]
            texts = [column.texts[place] for column in columns]
            lines.append(Line(heading, cells[0].variant.label, texts, classifier_of(runs) or "–"))
        caveat = " ".join(dict.fromkeys(text for panel in panels for text in panel.differences))
        if any(column.source.endswith("†") for column in columns):
            caveat = f"† Not comparable. {caveat}"
        return Grid(columns, lines, caveat)


def effort_of(runs: list[Run]) -> str:
    if not runs:
        return "No run has finished."
    seconds = sum({run.folder: run.record["seconds"] for run in runs}.values())
    return f"Hardware: {hardware_of(runs)}. Training took {math.ceil(seconds / 60):,} min in all."


def hardware_of(runs: list[Run]) -> str:
    machines = ("{name}, in {precision}".format_map(run.record["hardware"]) for run in runs)
    return "; ".join(dict.fromkeys(machines))


def classifier_of(runs: list[Run]) -> str:
    return ", ".join(dict.fromkeys(run.record["classifier"] for run in runs))
