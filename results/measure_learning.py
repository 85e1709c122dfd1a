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

import numpy as np
from PIL import Image
from torch.utils.data import TensorDataset

import unswayed
from unswayed import storage
from unswayed.core import Hardware
from unswayed.data.published import CIFAR100

OUT, WORK = Path(__file__).with_name("learning"), Path("runs/learning")
SETS = ("magnetic-tile", "trashnet")
ADAPTED_FOLDS = {"magnetic-tile": (0, 1, 2, 3), "trashnet": (3,)}
DRAWS, BINS = 4, 10


def read(root):
    with (root / "labels.csv").open(encoding="utf-8") as file:
        return [
            (root / row["path"], row["label"], int(row["fold"])) for row in csv.DictReader(file)
        ]


def pictures(rows):
    return [(Image.open(path).convert("RGB"), label) for path, label, _ in rows]


def summary(labels, answers, confidences):
    labels, confidences = np.array(labels), np.array(confidences, float)
    hits = np.array(answers) == labels
    by_class = {str(name): 100 * hits[labels == name].mean() for name in np.unique(labels)}
    bins = np.minimum(confidences * BINS, BINS - 1).astype(int)
    return {
        "classes": by_class,
        "balanced_accuracy": fmean(by_class.values()),
        "accuracy": 100 * hits.mean(),
        "confidence": 100 * confidences.mean(),
        # Each bin's hits less its confidences, which add up over folds.
        "excess_hits": np.bincount(bins, hits - confidences, BINS).tolist(),
        "tested": len(labels),
    }


def scored(learner, rows):
    found = learner.predict([path for path, _, _ in rows])
    labels = [label for _, label, _ in rows]
    marked = {"unknown": 100 * fmean(bool(p.unknown) for p in found)}
    return summary(labels, [p.label for p in found], [p.confidence for p in found]) | marked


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


def fold_folder(name, fold, adapt):
    return WORK / f"{name}{'-adapt' * adapt}-{fold}"


def fold_model(data, name, fold, adapt=False):
    """The model of the other three folds."""
    rows = [row for row in read(data / name) if row[2] != fold]
    options = {"adapt": True} if adapt else {}
    return taught(fold_folder(name, fold, adapt), [partial(pictures, rows)], **options)


def folds(data, name, adapt):
    found = []
    for fold in ADAPTED_FOLDS[name] if adapt else range(4):
        learner = fold_model(data, name, fold, adapt)
        update = learner.calibrate()
        printed = {
            "fold": fold,
            "printed": update.accuracy.value,
            "images": update.total,
            "objects": update.objects,
            "notes": update.notes,
        }
        found.append(printed | scored(learner, [r for r in read(data / name) if r[2] == fold]))
    return found


def unequal(data):
    """Four of TrashNet's classes with ten images each, and then all of one class's."""
    rows, found = read(data / "trashnet"), []
    for draw in range(DRAWS):
        dice = random.Random(draw)
        names = dice.sample(["cardboard", "glass", "metal", "paper", "plastic"], 4)
        pools = [[row for row in rows if row[1] == name and row[2] != draw] for name in names]
        test = dice.sample([row for row in rows if row[1] in names and row[2] == draw], 200)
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
    learner.calibrate()
    found, labels = learner.predict(cifar.test.images()), map(str, cifar.test.labels.tolist())
    scores = summary(list(labels), [p.label for p in found], [p.confidence for p in found])
    return [{name: value for name, value in scores.items() if name != "classes"}]


def main(measurements):
    for chosen in sys.argv[2:] or measurements:
        if not (path := OUT / f"{chosen}.json").exists():
            runs = measurements[chosen](Path(sys.argv[1]))
            about = {"unswayed": unswayed.__version__, "hardware": Hardware.choose().describe()}
            storage.write_json(path, about | {"runs": runs})


if __name__ == "__main__":
    main(
        {
            **{name: partial(folds, name=name, adapt=False) for name in SETS},
            **{f"{name}-adapt": partial(folds, name=name, adapt=True) for name in SETS},
            "unequal": unequal,
            "few": few,
            "cifar100": cifar100,
        }
    )
