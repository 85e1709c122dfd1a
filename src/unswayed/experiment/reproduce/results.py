"""Filling a table from its runs, with all that sets our figures apart from the published ones."""

from collections.abc import Iterator
from itertools import groupby

from unswayed import storage
from unswayed.catalog import BENCHMARKS
from unswayed.experiment.reproduce.job import Job
from unswayed.experiment.reproduce.plan import Entry, Plan
from unswayed.report.comparison import Run, Variant
from unswayed.report.sheets.sheet import Cell, Panel, ResultsTable


def fill(plan: Plan) -> ResultsTable:
    table = plan.table
    by_block = groupby(plan.entries, lambda entry: id(entry.block))
    panels = [_panel(list(entries), plan) for _, entries in by_block]
    notes = list(table.notes)
    if table.chart:
        notes.insert(0, "The paper's text holds no values for this figure, so it shows ours alone.")
    if any(_lacks_shifted_images(panel) for panel in panels):
        notes.append("R-R needs images of another domain: ImageNet-R on ImageNet, or PACS's own.")
    notes += [f"Failed: {cells}. {why}" for why, cells in plan.failures().items()]
    return ResultsTable(
        table.title, table.source, plan.scale, plan.seeds, panels, table.chart, notes
    )


def _panel(entries: list[Entry], plan: Plan) -> Panel:
    block = entries[0].block
    cells = [
        Cell(
            Variant(entry.row.label, [_read(job) for job in entry.jobs if job.finished]),
            entry.row.group,
            dict(zip(block.metrics, block.published.get(entry.row.label, ()), strict=False)),
            failed=bool(entry.refusal) or any(job.failure for job in entry.jobs),
        )
        for entry in entries
    ]
    title = block.benchmark
    if block.title and (job := next((job for e in entries for job in e.jobs), None)):
        title += ", " + block.title.format_map(
            dict(job.settings.benchmark) | dict(job.settings.method)
        )
    differences = list(dict.fromkeys(_differences(entries, cells, plan.scale)))
    return Panel(title, BENCHMARKS.load(block.benchmark).kind, block.metrics, cells, differences)


def _lacks_shifted_images(panel: Panel) -> bool:
    lacking = (cell.variant.runs and not cell.values("shift_accuracy") for cell in panel.cells)
    return "shift_accuracy" in panel.metrics and any(lacking)


def _read(job: Job) -> Run:
    record = storage.read_json(job.folder / "results.json")
    if "sizes" in job.probes:
        record["metrics"] |= storage.read_json(job.folder / "sizes.json")
    return Run(job.folder, record)


def _differences(entries: list[Entry], cells: list[Cell], scale: str) -> Iterator[str]:
    block = entries[0].block
    if scale != "paper":
        yield f"Ours are at scale {scale}, not the paper's protocol."
    if block.stands_in_for:
        yield f"Ours are on {block.benchmark}, and the paper's on {block.stands_in_for}."
    for entry in entries:
        yield from (f"Ours have {name} = {value}." for name, value in entry.overrides.items())
    for run in (run for cell in cells for run in cell.variant.runs):
        yield from run.record["notes"]
        source = run.record["details"].get("corruptions", {}).get("source")
        if source == "generated" and "corruption_error" in block.metrics:
            yield "Our R-C is on generated corruptions, not the published files."
