"""Logistic regression, and each way's time and memory: python -m results.measure_baselines DATA

Measure the costs on an idle machine.
"""

import resource
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import timm
import torch
from PIL import Image
from torch.nn import functional as F
from torchvision import transforms

import unswayed
from results.measure_learning import SETS, fold_folder, fold_model, main, pictures, read, summary
from unswayed.core import Hardware
from unswayed.networks.named import DEFAULT_BACKBONE

STRENGTHS = (1e-4, 1e-3, 1e-2, 1e-1, 1)


@torch.no_grad()
def class_tokens(rows):
    """Of the whole picture, as `learn` frames it."""
    model = timm.create_model(
        DEFAULT_BACKBONE.removeprefix("timm/"), pretrained=True, img_size=224
    ).eval()
    prepare = transforms.Compose(
        [
            transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(model.default_cfg["mean"], model.default_cfg["std"]),
        ]
    )
    tokens = []
    for start in range(0, len(rows), 8):
        images = [prepare(Image.open(row[0]).convert("RGB")) for row in rows[start : start + 8]]
        with Hardware.choose("cpu").autocast():
            tokens.append(model(torch.stack(images)).float())
    return torch.cat(tokens)


def regression(features, labels, strength):
    """Multinomial, on standardised features, with balanced class weights and an L2 penalty."""
    mean, deviation, counts = features.mean(0), features.std(0), labels.bincount()
    layer = torch.nn.Linear(features.shape[1], len(counts))
    layer.load_state_dict({name: 0 * value for name, value in layer.state_dict().items()})
    search = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        search.zero_grad()
        total = F.cross_entropy(layer((features - mean) / deviation), labels, 1 / counts)
        total = total + strength / 2 * layer.weight.square().sum()
        total.backward()
        return total

    search.step(loss)
    return lambda new: layer((new - mean) / deviation).detach().softmax(1)


def logistic(data, name):
    """The penalty is chosen by cross-validation over the three training folds."""
    rows = read(data / name)
    classes, features = sorted({row[1] for row in rows}), class_tokens(rows)
    labels = torch.tensor([classes.index(row[1]) for row in rows])
    folds = torch.tensor([row[2] for row in rows])

    def score(train, test, strength):
        best = regression(features[train], labels[train], strength)(features[test]).max(1)
        return summary(labels[test], best.indices, best.values) | {"strength": strength}

    def tuned(fold):
        def validated(strength):
            inner = (other for other in range(4) if other != fold)
            scores = (score((folds != fold) & (folds != k), folds == k, strength) for k in inner)
            return sum(found["balanced_accuracy"] for found in scores)

        return score(folds != fold, folds == fold, max(STRENGTHS, key=validated))

    return [tuned(fold) for fold in range(4)]


def cost(data, way):
    """Of the tiles' 1,008 images outside the second fold."""
    rows, start = [row for row in read(data / "magnetic-tile") if row[2] != 1], time.perf_counter()
    if way == "logistic":
        classes = sorted({row[1] for row in rows})
        regression(class_tokens(rows), torch.tensor([classes.index(row[1]) for row in rows]), 0.01)
    elif way == "finetune":
        unswayed.Learner(way, quiet=True).learn(pictures(rows))
    else:
        shutil.rmtree(fold_folder("magnetic-tile", 1, way == "adapt"), ignore_errors=True)
        fold_model(data, "magnetic-tile", 1, way == "adapt")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"way": way, "seconds": time.perf_counter() - start, "gigabytes": peak}


def costs(data):
    """Each in a process of its own."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return list(pool.map(partial(cost, data), ("logistic", "default", "adapt", "finetune")))


if __name__ == "__main__":
    main({f"{name}-logistic": partial(logistic, name=name) for name in SETS} | {"costs": costs})
