"""The tables of what the `measure_` scripts wrote into results/learning."""

from statistics import fmean

import numpy as np

from results.measure_corruption import UNLIKE
from results.measure_learning import OUT, SETS
from results.runs import markdown
from unswayed import storage
from unswayed.transforms.corruptions import BENCHMARK

WAYS = {
    "logistic": ("-logistic", "Logistic regression on the class token"),
    "finetune": ("-finetune", "`--method finetune`, a ResNet-18"),
    "default": ("", "The default"),
    "adapt": ("-adapt", "With `--adapt`"),
}


def runs(name):
    return storage.read_json(OUT / f"{name}.json")["runs"]


def mean(name, key, digits=1):
    return f"{fmean(run[key] for run in runs(name)):,.{digits}f}"


def calibration_error(name):
    """Expected calibration error over ten bins, with the folds' test images pooled."""
    excess = np.sum([run["excess_hits"] for run in runs(name)], 0)
    return f"{100 * np.abs(excess).sum() / sum(run['tested'] for run in runs(name)):.1f}"


def captioned(table, name):
    hardware = storage.read_json(OUT / f"{name}.json")["hardware"]
    return f"{table}\n\nHardware: {hardware['name']}, in {hardware['precision']}."


def balanced(name, suffix):
    """Where only some folds were run, the default's figure for those stands beside it."""
    figure, own = mean(name + suffix, "balanced_accuracy"), runs(name + suffix)
    if len(own) == len(runs(name)):
        return figure
    default = fmean(runs(name)[run["fold"]]["balanced_accuracy"] for run in own)
    return f"{figure} on {len(own)} of the folds, where the default has {default:.1f}"


def accuracy():
    costs = {run["way"]: run for run in runs("costs")}
    rows = [
        [title]
        + [balanced(name, suffix) for name in SETS]
        + [f"{costs[way]['seconds']:.0f}", f"{costs[way]['gigabytes']:.1f}"]
        for way, (suffix, title) in WAYS.items()
    ]
    header = ["Balanced accuracy", *(f"`{name}`" for name in SETS), "Seconds", "Peak GB"]
    return captioned(markdown(header, rows), "costs")


def estimates():
    names = {
        f"`{n}`{title}": n + s
        for n in SETS
        for s, title in (("", ""), ("-adapt", ", adapted"))
        if len(runs(n + s)) == 4
    }
    figures = {
        "Training images": ("images", 0),
        "Groups found": ("objects", 0),
        "The mean that `learn` prints": ("printed", 1),
        "Balanced accuracy on the other fold": ("balanced_accuracy", 1),
        "Mean confidence there": ("confidence", 1),
        "Accuracy there": ("accuracy", 1),
        "Marked as unknown there": ("unknown", 1),
    }
    rows = [[title, *(mean(n, *how) for n in names.values())] for title, how in figures.items()]
    rows.append(["Calibration error there", *map(calibration_error, names.values())])
    return markdown(["", *names], rows)


def others():
    def change(which):
        return " to ".join(mean("unequal", f"{which} {when}") for when in ("before", "after"))

    grown = f"One of four TrashNet classes grows from 10 images to {mean('unequal', 'images', 0)}"
    rows = [
        ["CIFAR-100 in ten updates of ten classes: test accuracy", mean("cifar100", "accuracy", 2)],
        ["The same: calibration error", calibration_error("cifar100")],
        [f"{grown}: its accuracy", change("grown")],
        ["The same: the other three's", change("others")],
        ["Three images of each TrashNet class: mean confidence", mean("few", "confidence")],
        ["The same: accuracy", mean("few", "accuracy")],
    ]
    return markdown(["", "Default model"], rows)


def corruption_error(name, corruptions):
    return f"{fmean(run[each] for run in runs(name) for each in corruptions):.1f}"


def corruption():
    rows = [
        [title, *(corruption_error(name, which) for which in (BENCHMARK, UNLIKE))]
        for title, name in (("Release 0.2.0", "corruption-0.2.0"), ("The default", "corruption"))
    ]
    return markdown(["Error", "The 15 corruptions", "Four that are unlike the views"], rows)


def unknown():
    keys = "auroc", "known marked", "unknown marked"
    rows = [[f"`{n}`", *(mean(f"{n}-unknown", key) for key in keys)] for n in ("trashnet", "pacs")]
    return markdown(["", "AUROC", "Known images marked", "Unknown images marked"], rows)


def shortcuts():
    def cell(bias, head):
        own = [run for run in runs("pacs-shortcuts") if (run["bias"], run["head"]) == (bias, head)]
        conflicting, aligned, every = (
            fmean(run[key] for run in own) for key in ("conflicting", "aligned", "all")
        )
        return f"{every:.1f}" if bias == 0.25 else f"{conflicting:.1f} ({aligned:.1f})"

    rows = [
        ["No bias: all images" if bias == 0.25 else f"β = {bias:g}"]
        + [cell(bias, head) for head in ("class token", "default")]
        for bias in dict.fromkeys(run["bias"] for run in runs("pacs-shortcuts"))
    ]
    return markdown(["Error on conflicting (aligned) images", "Class token", "The default"], rows)


def imported():
    titles = {
        "as imported": "As imported",
        "alone": "With `--generic-backbone none`",
        "beside": "With the generic backbone",
        "unlabelled": "With it and `--unlabelled`",
    }
    rows = [
        [titles[run["way"]], f"{run['old']:.1f}", f"{run['new']:.1f}" if run["new"] else ""]
        for run in runs("imported")
    ]
    return markdown(["Balanced accuracy", "Old classes", "New classes"], rows)


TABLES = {
    "accuracy": accuracy,
    "estimates": estimates,
    "learning": others,
    "corruption": corruption,
    "unknown": unknown,
    "shortcuts": shortcuts,
    "imported": imported,
}
