"""The table that an `unswayed reproduce` command gives, filled from the committed runs."""

import argparse
import shlex
from pathlib import Path

from results.runs import FOLDER, caption, every_run, markdown
from unswayed.cli.options import read_settings
from unswayed.experiment.reproduce.job import Job
from unswayed.experiment.reproduce.plan import Plan
from unswayed.experiment.reproduce.results import fill
from unswayed.experiment.reproduce.table import Table
from unswayed.report.comparison import Comparison
from unswayed.report.figures import landscape_figure

SHORT = (
    "--benchmark cifar100 --set 'benchmark.split=[20,5,5]' --set network.backbone=six-layer-cnn "
    "--set benchmark.corruption_images=500 --scale small --seeds 1"
)
"""The docs write this as $SHORT."""


class Committed(Plan):
    """A run counts only if it has the settings that the command resolves to today."""

    def job_for(self, entry, settings):
        wanted = settings.to_json()["run"]
        for run in every_run():
            if all(run.record[key] == value for key, value in wanted.items()):
                changes = settings.differences({"run": wanted, **run.record["settings"]})
                if all(change.startswith("debiasing.paintings is '") for change in changes):
                    probes = {path.stem for path in run.folder.glob("sizes.json")}
                    return Job(settings, None, run.folder, probes)
        return Job(settings, None, FOLDER / "missing", set())


def sheet_of(command):
    parser = argparse.ArgumentParser()
    for name in ("table", "--scale", "--benchmark"):
        parser.add_argument(name)
    for name in ("--only", "--set", "--data"):
        parser.add_argument(name, action="append", default=[])
    parser.add_argument("--seeds", type=int)
    given = parser.parse_args(shlex.split(command.replace("$SHORT", SHORT))[2:])
    table = Table.load(given.table)
    table = (table.on(given.benchmark) if given.benchmark else table).only(given.only)
    data = {name: Path(folder) for name, folder in (pair.split("=") for pair in given.data)}
    settings = read_settings(None, given.set)
    return fill(Committed(table, given.scale, given.seeds, data, settings, FOLDER))


def reproduced(command):
    sheet = sheet_of(command)
    header, columns = [""], []
    for panel in sheet.panels:
        for column in panel.columns(seeds=1):
            if column.source == "ours":
                stream = panel.title.rpartition(", ")[2] + ": " if len(sheet.panels) > 1 else ""
                header.append(stream + column.metric)
            else:
                header.append("Published")
            columns.append(column.texts)
    if "R-R" in header:  # none of the committed runs has ImageNet-R
        start = header.index("R-R")
        end = start + 1 + (header[start + 1] == "Published")
        del header[start:end], columns[start - 1 : end - 1]
    labels = [cell.variant.label for cell in sheet.panels[0].cells]
    table = markdown(header, zip(labels, *columns, strict=True))
    return f"{table}\n\n`{command}`. {caption(sheet.runs)}"


def landscape():
    (panel,) = sheet_of("unswayed reproduce shape-texture-figure-3 $SHORT").panels
    return landscape_figure(Comparison([cell.variant for cell in panel.cells]), "png")
