"""Scores `learn` on real data: python -m results.measure_learning DATA [NAME ...]

DATA holds `magnetic-tile` and `trashnet`, each with a labels.csv of path, label and fold, and
`cifar100`. Models are kept under runs/learning, so a stopped measurement resumes. Each writes
results/learning/NAME.json, and is skipped if that exists.
"""

import csv
import random
import sys
from functools import partial
from pathlib import Path
from statistics import fmean

from PIL import Image
from torch.utils.data import TensorDataset

import unswayed
from unswayed import storage
from unswayed.core import Hardware
from unswayed.data.published import CIFAR100

OUT, WORK = Path(__file__).with_name("learning"), Path("runs/learning")
SETS, MODES = ("magnetic-tile", "trashnet"), ("squash", "border", "center")
DRAWS = 4


def read(root):
    with (root / "labels.csv").open(encoding="utf-8") as file:
        return [
            (root / row["path"], row["label"], int(row["fold"])) for row in csv.DictReader(file)
        ]


def pictures(rows):
    return [(Image.open(path).convert("RGB"), label) for path, label, _ in rows]


def scored(learner, rows):
    found = list(zip(learner.predict([path for path, _, _ in rows]), rows, strict=True))
    by_class = {
        name: 100 * fmean(p.label == name for p, (_, label, _) in found if label == name)
        for name in sorted({label for _, label, _ in rows})
    }
    return {
        "classes": by_class,
        "balanced_accuracy": fmean(by_class.values()),
        "accuracy": 100 * fmean(p.label == label for p, (_, label, _) in found),
        "confidence": 100 * fmean(p.confidence for p, _ in found),
    }


def taught(folder, updates, **options):
    """A model that has had `updates`, less those that an earlier attempt finished."""
    done = len(list(folder.glob("versions/*/")))
    learner = (
        unswayed.Learner.load(folder, quiet=True)
        if done
        else unswayed.Learner(quiet=True, **options)
    )
    for update in updates[done:]:
        learner.learn(update())
        learner.save(folder)
    return learner


def folds(data, name, mode):
    """Forgetting a fold leaves the model of the other three, so each image is learned once."""
    rows, folder = read(data / name), WORK / f"{name}-{mode}"
    parts = [[row for row in rows if row[2] == fold] for fold in range(4)]
    taught(folder, [partial(pictures, part) for part in parts], crop_mode=mode)
    found = []
    for number, part in enumerate(parts, 1):
        learner = unswayed.Learner.load(folder, quiet=True)
        update = learner.forget(update=number)
        printed = {
            "printed": update.accuracy.value,
            "images": update.total,
            "objects": update.objects,
        }
        found.append(printed | scored(learner, part))
    return found


def unequal(data):
    """Four of TrashNet's classes with ten images each, and then all of one class's."""
    rows, found = read(data / "trashnet"), []
    for draw in range(DRAWS):
        dice = random.Random(draw)
        names = dice.sample(["cardboard", "glass", "metal", "paper", "plastic"], 4)
        pools = [[row for row in rows if row[1] == name and row[2] != draw] for name in names]
        test = [row for row in rows if row[1] in names and row[2] == draw]
        learner, stages = unswayed.Learner(quiet=True), {}
        few = [row for pool in pools for row in dice.sample(pool, 10)]
        for stage, update in (("before", few), ("after", pools[0])):
            learner.learn(pictures(update))
            own, *others = map(scored(learner, test)["classes"].get, names)
            stages |= {f"grown {stage}": own, f"others {stage}": fmean(others)}
        found.append(stages | {"images": len(pools[0])})
    return found


def few(data):
    """Three images of each of TrashNet's classes."""
    rows, found = read(data / "trashnet"), []
    for draw in range(DRAWS):
        dice, learner = random.Random(draw), unswayed.Learner(quiet=True)
        names = sorted({label for _, label, _ in rows})
        pools = [[row for row in rows if row[1] == name and row[2] != draw] for name in names]
        learner.learn(pictures([row for pool in pools for row in dice.sample(pool, 3)]))
        found.append(scored(learner, dice.sample([row for row in rows if row[2] == draw], 200)))
    return found


def cifar100(data):
    cifar = CIFAR100.read(data / "cifar100")

    def update(number):
        part = cifar.train[cifar.train.labels // 10 == number]
        return TensorDataset(part.images(), part.labels)

    learner = taught(WORK / "cifar100", [partial(update, number) for number in range(10)])
    found = zip(learner.predict(cifar.test.images()), cifar.test.labels.tolist(), strict=True)
    return [{"accuracy": 100 * fmean(p.label == str(label) for p, label in found)}]


MEASUREMENTS = {
    **{f"{n}-{mode}": partial(folds, name=n, mode=mode) for mode in MODES for n in SETS},
    "unequal": unequal,
    "few": few,
    "cifar100": cifar100,
}

if __name__ == "__main__":
    for chosen in sys.argv[2:] or MEASUREMENTS:
        if not (path := OUT / f"{chosen}.json").exists():
            runs = MEASUREMENTS[chosen](Path(sys.argv[1]))
            about = {"unswayed": unswayed.__version__, "hardware": Hardware.choose().describe()}
            storage.write_json(path, about | {"runs": runs})
