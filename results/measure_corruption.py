"""Corruption error on TrashNet: python -m results.measure_corruption DATA NAME

It writes results/learning/NAME.json, and uses only what release 0.2.0 has too. So that release can
be measured as well, from a checkout of it on PYTHONPATH, in another working folder.
"""

import json
import random
import sys
from itertools import product
from pathlib import Path

import numpy as np
import torch

import unswayed
from results.measure_learning import OUT, fold_model, pictures, read
from unswayed.core import Hardware
from unswayed.transforms.corruptions import BENCHMARK

FOLDS = (0, 1, 2)
"""The views were designed on the last fold."""
CORRUPTIONS = (*BENCHMARK, "spatter")
UNLIKE = ("snow", "frost", "jpeg_compression", "spatter")
"""No view resembles these."""
IMAGES = 12
"""For each fold, corruption and severity."""


def errors(data, fold):
    learner, dice = fold_model(data, "trashnet", fold), random.Random(fold)
    rows = [row for row in read(data / "trashnet") if row[2] == fold]
    found = dict.fromkeys(CORRUPTIONS, 0.0)
    for name, severity in product(CORRUPTIONS, range(1, 6)):
        images, labels = zip(*pictures(dice.sample(rows, IMAGES)), strict=True)
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
        answers = learner.predict(unswayed.corrupt(pixels, name, severity))
        wrong = sum(p.label != label for p, label in zip(answers, labels, strict=True))
        found[name] += 100 * wrong / IMAGES / 5
    return found


if __name__ == "__main__":
    runs = [errors(Path(sys.argv[1]), fold) for fold in FOLDS]
    result = {"format": 1, "hardware": Hardware.choose().describe(), "runs": runs}
    (OUT / f"{sys.argv[2]}.json").write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
