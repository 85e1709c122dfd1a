"""The subcommand for the papers' tables. Its signature and docstring are the help."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import UseAppendAction, arg

from unswayed.cli.options import Assignments, ConfigFile, Name, OptionalName, Scale, read_settings
from unswayed.errors import UnswayedError
from unswayed.experiment.reproduce import index

if TYPE_CHECKING:
    from unswayed.report.sheets.sheet import ResultsTable


def reproduce(
    table: Annotated[str, arg(metavar="TABLE")],
    /,
    scale: Scale = None,
    seeds: int = 3,
    data: Annotated[list[str], UseAppendAction, arg(metavar="NAME=FOLDER")] = [],  # noqa: B006
    benchmark: OptionalName = None,
    only: Annotated[list[str], UseAppendAction, arg(metavar="PART")] = [],  # noqa: B006
    dry_run: bool = False,
    jobs: int | None = None,
    runs: Path = Path("runs"),
    out: Path | None = None,
    config: ConfigFile = None,
    assignments: Assignments = [],  # noqa: B006
    device: Name = "auto",
) -> int:
    """Run a table or figure of the papers, and write ours beside the published figures.

    Args:
        table: A name from `unswayed list`.
        scale: Seconds, minutes or the published protocol. Without it: paper on a GPU, else small.
        seeds: How many seeds to run, counting from 0.
        data: The folder of a benchmark, or of imagenet-c, imagenet-r, cifar100-c or paintings.
        benchmark: A class-incremental benchmark to put in ImageNet-100's place.
        only: Keep one benchmark, method or column setting: for example cifar100, lwp or steps=5.
        dry_run: Print the runs and a measured estimate of their time, and write nothing.
        jobs: How many runs at a time. Without it: as many as the cores and memory allow.
        runs: The folder of runs, which all tables share.
        out: The folder for the HTML, Markdown, CSV and LaTeX. Without it: tables/ under --runs.
        config: A file of further settings, each for the runs that have it.
        assignments: One setting, over the file's: for example training.epochs=5.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    index.read(table)
    if seeds < 1 or (jobs is not None and jobs < 1):
        raise UnswayedError("--seeds and --jobs must be at least 1.")
    folders = dict(map(_named_folder, data))
    from unswayed.experiment.reproduce.command import carry_out, rehearse
    from unswayed.experiment.reproduce.plan import Plan
    from unswayed.experiment.reproduce.table import Table
    from unswayed.experiment.run import default_scale

    say = partial(print, flush=True)
    scale = scale or default_scale(device)
    whole = Table.load(table).on(benchmark) if benchmark else Table.load(table)
    runs = runs.expanduser()
    plan = Plan(whole.only(only), scale, seeds, folders, read_settings(config, assignments), runs)
    if dry_run:
        rehearse(plan, jobs, device, say)
    else:
        name = "-".join([table, *(["on", benchmark] if benchmark else []), *only, scale])
        stem = (out or runs / "tables").expanduser() / re.sub(r"\W", "-", name)
        _show(carry_out(plan, stem, jobs, device, say))
        say(f"\nTable: {stem}.html, with .md, .csv and .tex beside it")
    failures = plan.failures()
    for reason, cells in failures.items():
        print(f"\nFailed: {cells}.\n  {reason}", file=sys.stderr)
    return 1 if failures else 0


def _named_folder(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if not (name and folder):
        raise UnswayedError(
            f"--data takes NAME=FOLDER here, such as cifar100=data/cifar100, not {text!r}."
        )
    return name, Path(folder)


def _show(sheet: "ResultsTable") -> None:
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False)
    console.print(f"\n{sheet.title}\n{sheet.provenance}")
    for grid in sheet.grids_within(console.width // 20):
        headings = (Column("\n".join(column[:3]), justify="right") for column in grid.columns)
        table = Table("", *headings, "Classifier", box=None)
        for line in grid.lines:
            table.add_row(line.label, *line.texts, line.classifier)
        console.print("", table, grid.caveat)
