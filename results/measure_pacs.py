"""Shortcuts, unknown classes and imports: python -m results.measure_pacs DATA [NAME ...]

DATA holds `pacs` and `trashnet`. Forgetting leaves the model of the other images, so one model of
all PACS's training images gives each draw, and the test images are embedded once.
"""

import random
from functools import cache, partial
from statistics import fmean

import numpy as np
import torch
from PIL import Image
from scipy.stats import mannwhitneyu

import unswayed
from results.measure_learning import WORK, fold_model, main, read, scored, taught
from results.measure_learning import pictures as labelled
from unswayed.analytic.fit import fit
from unswayed.analytic.samples import Samples
from unswayed.core import Hardware
from unswayed.networks.analytic_head import AnalyticHead

DRAWS = 3
BIASES = (0.85, 0.9, 0.95, 1, 0.25)
"""The share of a class's images that are in its own domain. A quarter is no bias."""
OLD = ("dog", "elephant", "giraffe", "guitar")


def split(data):
    """Rows of path, class and domain. Three in ten of each class and domain are for testing."""
    train, test = [], []
    domains = sorted(path.name for path in (data / "pacs").iterdir() if path.is_dir())
    for folder in sorted((data / "pacs").glob("*/*/")):
        for place, path in enumerate(sorted(folder.iterdir())):
            row = path, folder.name, domains.index(folder.parent.name)
            (test if place % 10 < 3 else train).append(row)
    return train, test


def whole(data):
    return taught(WORK / "pacs", [partial(labelled, split(data)[0])])


@torch.no_grad()
def embedded(learner, rows):
    size, parts = learner.classifier.inputs.size, []
    for start in range(0, len(rows), 8):
        images = [p.resize(size, Image.Resampling.BICUBIC) for p, _ in labelled(rows[start:][:8])]
        with Hardware.choose("cpu").autocast():
            pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
            parts.append(learner.classifier(pixels).features)
    return torch.cat(parts)


@cache
def pacs_features(data, which):
    return embedded(whole(data), split(data)[which])


def shortcuts(data):
    """Class c is tied to domain c mod 4, and has as many images as its scarcest domain."""
    (train, test), found = split(data), []
    classes = sorted({row[1] for row in train})
    labels = torch.tensor([classes.index(row[1]) for row in test])
    aligned = torch.tensor([row[2] for row in test]) == labels % 4
    for bias in BIASES:
        for draw in range(DRAWS):
            chosen = biased_draw(train, classes, bias, random.Random(draw))
            learner = whole(data)
            learner.forget([p for p, _ in labelled([row for row in train if row not in chosen])])
            order = torch.tensor([classes.index(name) for name in learner.classes])
            answers = {
                "default": order[learner.classifier.logits(pacs_features(data, 1)).argmax(1)],
                "class token": class_token_answers(data, chosen, classes),
            }
            for head, own in answers.items():
                errors = 100 * (own != labels).float()
                shares = {"conflicting": ~aligned, "aligned": aligned, "all": aligned | ~aligned}
                means = {name: float(errors[rows].mean()) for name, rows in shares.items()}
                found.append({"bias": bias, "head": head, "images": len(chosen)} | means)
    return found


def biased_draw(train, classes, bias, dice):
    chosen = set()
    for label, name in enumerate(classes):
        cells = [[row for row in train if row[1:] == (name, (label + d) % 4)] for d in range(4)]
        count = min(map(len, cells))
        others = round((1 - bias) * count)
        chosen.update(dice.sample(cells[0], count - others))
        start = dice.randrange(3)
        for d, cell in enumerate(cells[1:]):
            chosen.update(dice.sample(cell, len(range((d + start) % 3, others, 3))))
    return chosen


def class_token_answers(data, chosen, classes):
    """By the head that `run --method analytic` has: no inner layers, views or selection."""
    train = split(data)[0]
    rows = torch.tensor([number for number, row in enumerate(train) if row in chosen])
    labels = torch.tensor([classes.index(train[number][1]) for number in rows])
    blank = AnalyticHead(384)
    blank.grow(len(classes))
    samples = Samples.plain(pacs_features(data, 0)[rows, :384], labels, rows, rows >= 0)
    return fit(blank, samples).head(pacs_features(data, 1)[:, :384]).argmax(1)


def left_out(learner, name, rows, features):
    """`learner` forgets the class, whose test images are then the unknown ones."""
    learner.forget(classes=name)
    novelty = learner.classifier.novelty(features).numpy()
    unknown = np.array([row[1] == name for row in rows])
    pairs = unknown.sum() * (~unknown).sum()
    return {
        "class": name,
        "auroc": 100 * mannwhitneyu(novelty[unknown], novelty[~unknown]).statistic / pairs,
        "known marked": 100 * (novelty[~unknown] > 0).mean(),
        "unknown marked": 100 * (novelty[unknown] > 0).mean(),
    }


def unknown_pacs(data):
    test = split(data)[1]
    return [left_out(whole(data), n, test, pacs_features(data, 1)) for n in whole(data).classes]


def unknown_trashnet(data):
    """The folds take turns, so the known test images show objects that the model has not seen."""
    every, found = read(data / "trashnet"), []
    classes = sorted({row[1] for row in every})
    for fold in range(4):
        rows = [row for row in every if row[2] == fold]
        features = embedded(fold_model(data, "trashnet", fold), rows)
        for name in classes[fold::4]:
            found.append(left_out(fold_model(data, "trashnet", fold), name, rows, features))
    return found


def imported(data):
    """A ResNet-18 that was fine-tuned on four classes learns the other three.

    A third of the training images are set aside. The old classes' are the unlabelled folder, with
    enough of the new classes' to make a tenth of it.
    """
    train, test = split(data)
    aside, taught_rows = train[::3], [row for n, row in enumerate(train) if n % 3]
    old, new = ([row for row in taught_rows if (row[1] in OLD) == own] for own in (True, False))
    everyday = [row for row in aside if row[1] in OLD]
    everyday += random.Random(0).sample([r for r in aside if r[1] not in OLD], len(everyday) // 9)
    (folder := WORK / "unlabelled").mkdir(parents=True, exist_ok=True)
    for number, (path, *_) in enumerate(everyday):
        (folder / f"{number}{path.suffix}").write_bytes(path.read_bytes())

    def scores(way, learner):
        by_class = scored(learner, test)["classes"]
        means = [
            fmean(v for n, v in by_class.items() if (n in OLD) == own) for own in (True, False)
        ]
        return {"way": way, "old": means[0], "new": means[1]}

    base = taught(WORK / "imported", [partial(labelled, old)], method="finetune", size=128)
    found = [scores("as imported", base) | {"images": [len(old), len(new), len(everyday)]}]
    alone = unswayed.Learner(weights=WORK / "imported", generic_backbone="none", quiet=True)
    alone.learn(labelled(new))
    beside = taught(WORK / "beside", [partial(labelled, new)], weights=WORK / "imported")
    found += [scores("alone", alone), scores("beside", beside)]
    beside.learn(labelled(new), unlabelled=folder)
    return [*found, scores("unlabelled", beside)]


if __name__ == "__main__":
    main(
        {
            "pacs-shortcuts": shortcuts,
            "pacs-unknown": unknown_pacs,
            "trashnet-unknown": unknown_trashnet,
            "imported": imported,
        }
    )
