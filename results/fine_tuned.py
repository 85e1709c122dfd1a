"""The table of what `measure_finetuning` wrote for a small folder."""

from statistics import fmean

from results.learned import captioned
from results.measure_learning import OUT
from results.runs import markdown
from unswayed import storage

TITLES = {"frozen": "Frozen", "finetune": "`finetune`", "unswayed": "`unswayed`"}


def small_folder():
    runs, rows = storage.read_json(OUT / "small-folder.json")["runs"], []
    for method, title in TITLES.items():
        own = [run for run in runs if run["method"] == method]
        scores = [run["balanced_accuracy"] for run in own]
        each = ", ".join(f"{score:.1f}" for score in scores)
        seconds = fmean(run["seconds"] for run in own)
        rows.append([title, f"{fmean(scores):.1f}", each, f"{seconds:.0f}"])
    header = ["ResNet-18", "Balanced accuracy", "Each draw", "CPU seconds"]
    return captioned(markdown(header, rows), "small-folder")


TABLES = {"small-folder": small_folder}
