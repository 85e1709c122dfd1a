"""Tiny streams and networks that any method can learn in a second or two."""

import torch
from torch import nn

from unswayed import seeds
from unswayed.core import Classifier, Debiasing, Hardware, Recipe, Task
from unswayed.data.examples import Examples
from unswayed.evaluation.predictor import Predictor
from unswayed.networks.backbone import Backbone, convolution
from unswayed.preprocessing import Preprocessing
from unswayed.training import Trainer

SIDE = 8
CLASSES = ("rows", "columns", "chequers", "plain")
CPU = Hardware(torch.device("cpu"), bfloat16=False)


def patterns(labels, tint=0, seed=0):
    """Each class is a pattern at a random phase, under noise and a tint that says nothing."""
    generator = torch.Generator().manual_seed(seed)
    down, across = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    shapes = torch.stack([down, across, down + across, down * 0])[labels]
    shapes = (shapes + torch.randint(2, (len(labels), 1, 1), generator=generator)) % 2
    noise = torch.randint(40, (len(labels), 3, SIDE, SIDE), generator=generator)
    images = shapes[:, None] * 160 + noise
    images[:, tint] += 40
    return images.byte()


def stream(kind, per_task=64):
    """Two tasks, and a test set of all their classes."""
    every = torch.arange(per_task)
    labels = [every % 4, every % 4] if kind == "biased" else [every % 2, every % 2 + 2]
    images = [patterns(part, tint=index, seed=index) for index, part in enumerate(labels)]
    train = Examples.of(torch.cat(images), torch.cat(labels))
    tasks = [
        Task(
            index,
            CLASSES[: int(part.max()) + 1],
            train[index * per_task : (index + 1) * per_task],
            2,
        )
        for index, part in enumerate(labels)
    ]
    return tasks, Examples.of(patterns(every % 4, tint=1, seed=9), every % 4)


def small_classifier(head="linear"):
    blocks = [
        convolution(3, 8).append(nn.ReLU()),
        convolution(8, 16, stride=2).append(nn.ReLU()),
        convolution(16, 16).append(nn.ReLU()),
    ]
    return Classifier(Backbone(blocks), Preprocessing((SIDE, SIDE)), head)


def build(method_class, config=None, *, debiasing=None, head="linear", **recipe):
    """A method, built as a run builds it."""
    recipe = Recipe(**{"epochs": 2, "batch_size": 16, "learning_rate": 0.02} | recipe)
    seeds.reseed(torch.device("cpu"), "construct")
    method = method_class(small_classifier(head), recipe, method_class.Config(**config or {}))
    if debiasing is not None or method.debiased:
        method.debiasing = Debiasing(Debiasing.Config(**debiasing or {}), (SIDE, SIDE))
    return method


def train(method, tasks, folder, hardware=CPU, **options):
    Trainer(method, hardware, folder, quiet=True, **options).train(tasks)
    return method.eval()


def hits(method, examples, hardware=CPU):
    return Predictor(method.predict, hardware).hits(examples).float()


def assert_same_state(first, second):
    first, second = (m if isinstance(m, dict) else m.state_dict() for m in (first, second))
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []
