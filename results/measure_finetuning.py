"""Scores fine-tuning on real data: python -m results.measure_finetuning DATA [NAME ...]

DATA holds `magnetic-tile` and `trashnet`, as for `measure_learning`. Each run's scores are kept
under runs/learning, so a stopped measurement resumes. Each writes results/learning/NAME.json, and
is skipped if that exists.
"""

import random
import sys
import time
from functools import partial
from pathlib import Path

import unswayed
from results.measure_learning import OUT, WORK, pictures, read, scored
from unswayed import storage
from unswayed.core import Hardware

BACKBONE = "timm/resnet18.a1_in1k"
CLASSES, EACH, DRAWS, TEST_FOLD = ("glass", "metal", "plastic"), 60, 2, 3
METHODS = {"finetune": "finetune", "unswayed": "unswayed", "frozen": None}

BATCH, RATES = 16, (3e-4, 1e-3, 3e-3)
FINAL, SEARCH = {"size": 128, "steps": 300}, {"size": 96, "steps": 150}
SEARCH_FOLDS, VALIDATION_FOLD = (1, 3), 0
TRAINED_SHARE = 0.9
"""`learn` keeps the rest to measure on."""


def run(name, train, test, method, **options):
    """A new model's scores, unless an earlier attempt kept them."""
    if not (path := WORK / "finetuning" / f"{name}.json").exists():
        learner, images = unswayed.Learner(method, BACKBONE, quiet=True, **options), pictures(train)
        started = time.process_time()
        learner.learn(images)
        seconds = time.process_time() - started
        storage.write_json(path, scored(learner, test) | {"seconds": seconds})
    return storage.read_json(path)


def small_folder(data):
    """Every method with its defaults, on the same draws."""
    rows = [row for row in read(data / "trashnet") if row[1] in CLASSES]
    pools = [[row for row in rows if row[1] == name and row[2] != TEST_FOLD] for name in CLASSES]
    test, runs = [row for row in rows if row[2] == TEST_FOLD], []
    for name, method in METHODS.items():
        for draw in range(DRAWS):
            dice = random.Random(draw)
            train = [row for pool in pools for row in dice.sample(pool, EACH)]
            found = run(f"small-folder-{name}-{draw}", train, test, method, seed=draw)
            runs.append({"method": name, "draw": draw} | found)
    return {"runs": runs}


def baseline(data, name):
    """`finetune` on each three folds, at the rate that one validation split prefers."""
    rows = read(data / name)

    def tuned(learned, fold, rate, size, steps):
        train, test = ([row for row in rows if row[2] in folds] for folds in (learned, [fold]))
        epochs = round(steps * BATCH / (TRAINED_SHARE * len(train)))
        recipe = {"batch_size": BATCH, "learning_rate": rate, "schedule": "linear"}
        key = "-".join(map(str, (name, *learned, rate, size, steps)))
        config = {"training": recipe | {"epochs": epochs}}
        return run(key, train, test, "finetune", size=size, config=config)

    tried = {
        rate: tuned(SEARCH_FOLDS, VALIDATION_FOLD, rate, **SEARCH)["balanced_accuracy"]
        for rate in RATES
    }
    rate = max(tried, key=tried.get)
    search = SEARCH | {"learned_folds": SEARCH_FOLDS, "validation_fold": VALIDATION_FOLD}
    search["rates"] = [{"rate": each, "balanced_accuracy": score} for each, score in tried.items()]
    runs = [tuned(sorted({*range(4)} - {fold}), fold, rate, **FINAL) for fold in range(4)]
    return FINAL | {"rate": rate, "search": search, "runs": runs}


MEASUREMENTS = {
    **{f"{name}-finetune": partial(baseline, name=name) for name in ("magnetic-tile", "trashnet")},
    "small-folder": small_folder,
}

if __name__ == "__main__":
    for chosen in sys.argv[2:] or MEASUREMENTS:
        if not (path := OUT / f"{chosen}.json").exists():
            about = {"unswayed": unswayed.__version__, "hardware": Hardware.choose().describe()}
            storage.write_json(path, about | MEASUREMENTS[chosen](Path(sys.argv[1])))
