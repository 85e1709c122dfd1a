"""The tables of what `measure_learning` wrote."""

from statistics import fmean

from results.measure_learning import MODES, OUT, SETS
from results.runs import markdown
from unswayed import storage


def mean(name, key, digits=1):
    runs = storage.read_json(OUT / f"{name}.json")["runs"]
    return f"{fmean(run[key] for run in runs):,.{digits}f}"


def captioned(table, name):
    hardware = storage.read_json(OUT / f"{name}.json")["hardware"]
    return f"{table}\n\nHardware: {hardware['name']}, in {hardware['precision']}."


def estimates():
    rows = {
        "Training images": ("images", 0),
        "Groups found": ("objects", 0),
        "The mean that `learn` prints": ("printed", 1),
        "Balanced accuracy on the other fold": ("balanced_accuracy", 1),
        "Mean confidence there": ("confidence", 1),
        "Accuracy there": ("accuracy", 1),
    }
    lines = [[title, *(mean(f"{n}-squash", *how) for n in SETS)] for title, how in rows.items()]
    lines += [
        [f"Balanced accuracy with `--crop-mode {mode}`"]
        + [mean(f"{name}-{mode}", "balanced_accuracy") for name in SETS]
        for mode in MODES[1:]
    ]
    return captioned(markdown(["", *(f"`{name}`" for name in SETS)], lines), "trashnet-squash")


def others():
    def change(which):
        return " to ".join(mean("unequal", f"{which} {when}") for when in ("before", "after"))

    grown = f"One of four TrashNet classes grows from 10 images to {mean('unequal', 'images', 0)}"
    rows = [
        ["CIFAR-100 in ten updates of ten classes: test accuracy", mean("cifar100", "accuracy", 2)],
        [f"{grown}: its accuracy", change("grown")],
        ["The same: the other three's", change("others")],
        ["Three images of each TrashNet class: mean confidence", mean("few", "confidence")],
        ["The same: accuracy", mean("few", "accuracy")],
    ]
    return captioned(markdown(["", "Default model"], rows), "cifar100")


TABLES = {"estimates": estimates, "learning": others}
