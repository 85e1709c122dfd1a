"""Biased CelebA-HQ (Jeon et al., 2023): gender, tied in turn to make-up, hair colour and length."""

from dataclasses import replace
from itertools import product

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from unswayed.benchmarks.benchmark import Benchmark, Data, require_folder
from unswayed.benchmarks.biased import Bias, BiasedBenchmark
from unswayed.benchmarks.incremental import VALIDATION_SHARE
from unswayed.core import Task
from unswayed.data.celeba import ANNOTATIONS, read_faces
from unswayed.data.classwise import class_ranks, class_share, evenly
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.evaluation.metrics import group_counts
from unswayed.evaluation.predictor import Predictor
from unswayed.preprocessing import Preprocessing
from unswayed.storage import Json

CLASSES = ("female", "male")
GROUPS = tuple(product(("make-up", "no make-up"), ("blond", "black hair", "other hair")))
TIES = {"make-up": ("make-up", "no make-up"), "hair colour": ("blond", "black hair")}
"""What goes with each class in tasks 1 and 2. No annotation gives task 3's hair length."""
ALIGNED = {
    name: torch.tensor([[value in group for group in GROUPS] for value in values])
    for name, values in TIES.items()
}
PUBLISHED_SIZES = 4000, 100
"""Training images a task, and test images."""
LEAST_PER_CLASS = 2


class BiasedCeleba(BiasedBenchmark):
    class Config(Benchmark.Config):
        size: int = Field(128, ge=32, le=256)
        images_per_task: int = Field(PUBLISHED_SIZES[0], ge=LEAST_PER_CLASS * len(CLASSES))
        test_images: PositiveInt = PUBLISHED_SIZES[1]
        validation: bool = False

    def __init__(self, config: Config, data: Data) -> None:
        faces = read_faces(require_folder(data, "CelebAMask-HQ"))
        labels = faces.attributes["Male"].long()
        self.annotated = len(faces.attributes) > 1
        self.group_names = tuple(map(", ".join, GROUPS)) if self.annotated else ("all",)
        groups = _groups(faces.attributes) if self.annotated else torch.zeros_like(labels)
        everyone = Examples.of(faces.source(config.size), labels, groups)
        if faces.lists:
            *blocks, test = (everyone[rows] for rows in faces.lists)
            blocks = [evenly(block, config.images_per_task, block.labels) for block in blocks]
            test = evenly(test, config.test_images, test.labels)
        else:
            *blocks, test = _sample(everyone, config)
            self.notes += (
                "The authors' lists were not found, so the images are sampled from the "
                "attributes. Those have no hair length, so the third task is left out.",
            )
        if not self.annotated:
            self.notes += (f"{ANNOTATIONS} was not found, so there are no scores by group.",)
        for number, block in enumerate(blocks, 1):
            if _rarer_count(block) < LEAST_PER_CLASS:
                raise UnswayedError(
                    f"Task {number} needs {LEAST_PER_CLASS} faces of each class with its bias, "
                    f"and {data} has too few. Give --data all of CelebAMask-HQ."
                )

        self.inputs = Preprocessing((config.size, config.size))
        self.test, pool = faces.decoded(test), faces.decoded(Examples.join(blocks))
        self.tasks, self.biases = [], []
        known = dict(enumerate(ALIGNED.values())) if self.annotated else {}
        for index, rows in enumerate(pool.rows.split(list(map(len, blocks)))):
            train, bias = pool[rows], Bias(known.get(index))
            if config.validation:
                held_out = class_share(train.labels, VALIDATION_SHARE)
                train, bias = train[~held_out], replace(bias, validation=train[held_out])
            self.tasks.append(Task(index, CLASSES, train, len(blocks)))
            self.biases.append(bias)
        self.note_if_smaller(*PUBLISHED_SIZES)

    def summarise(self, scores: list[Json], predictor: Predictor) -> tuple[Json, Json]:
        summary, details = super().summarise(scores, predictor)
        if self.annotated:
            details["shortcut_accuracy"] = shortcut_accuracy(self.test)
        return summary, details


def shortcut_accuracy(test: Examples) -> dict[str, float]:
    """The score of reading one attribute alone, and tossing a coin where it says nothing."""
    counts = group_counts(test.labels, test.known_groups, (len(CLASSES), len(GROUPS)))
    return {
        name: 100 * float(counts[table].sum() + counts[:, ~table.any(0)].sum() / 2) / len(test)
        for name, table in ALIGNED.items()
    }


def _groups(attributes: dict[str, Tensor]) -> Tensor:
    """Places in `GROUPS`. Hair marked both blond and black counts as other."""
    blond, black = attributes["Blond_Hair"], attributes["Black_Hair"]
    hair = torch.where(blond == black, 2, black.long())
    return 3 * (~attributes["Heavy_Makeup"]).long() + hair


def _sample(everyone: Examples, config: BiasedCeleba.Config) -> list[Examples]:
    """Disjoint sets for tasks 1 and 2, and for the test, each with as many women as men."""
    women, men = (everyone[everyone.labels == label] for label in range(len(CLASSES)))
    counts = (config.test_images + 1) // 2, config.test_images // 2
    test = Examples.join(
        [evenly(e, count, e.known_groups) for e, count in zip((women, men), counts, strict=True)]
    )
    rest = everyone[~torch.isin(everyone.rows, test.rows)]
    by_make_up, by_hair = (rest[t[rest.labels, rest.known_groups]] for t in ALIGNED.values())
    # Hair colour is the scarcer, so it goes first, but leaves make-up at least half its faces.
    most = config.images_per_task // len(CLASSES)
    second = _balanced(by_hair, min(most, _rarer_count(by_make_up) // 2))
    first = _balanced(by_make_up[~torch.isin(by_make_up.rows, second.rows)], most)
    return [first, second, test]


def _balanced(examples: Examples, most: int) -> Examples:
    return examples[class_ranks(examples.labels) < min(most, _rarer_count(examples))]


def _rarer_count(examples: Examples) -> int:
    return int(examples.labels.bincount(minlength=len(CLASSES)).min())
