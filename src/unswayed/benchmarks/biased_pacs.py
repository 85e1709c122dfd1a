"""Biased PACS: a real bias, with no paper behind it. Task t ties class c to domain c + t."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.benchmark import Benchmark, Data, require_folder
from unswayed.benchmarks.biased import (
    STREAM_SEED,
    Bias,
    BiasedBenchmark,
    alignment,
    evenly,
    plant_bias,
)
from unswayed.benchmarks.incremental import class_ranks, class_share
from unswayed.benchmarks.pacs import TEST_SHARE
from unswayed.core import Task
from unswayed.data.examples import Examples
from unswayed.data.pacs import DOMAINS, read_pacs
from unswayed.errors import UnswayedError
from unswayed.evaluation.metrics import group_counts
from unswayed.networks.classifier import imagenet_inputs

TASKS = len(DOMAINS)
VALIDATION_ONE_IN = 5


class BiasedPacs(BiasedBenchmark):
    class Config(Benchmark.Config):
        bias: float = Field(0.85, ge=0, le=1)
        size: int = Field(224, ge=32, le=1024)
        images_per_class: int | None = Field(None, ge=VALIDATION_ONE_IN)
        test_images: PositiveInt | None = None

    group_names = DOMAINS

    def __init__(self, config: Config, data: Data) -> None:
        images, classes = read_pacs(require_folder(data, "PACS"), config.size)
        cells = images.labels * len(DOMAINS) + images.known_groups
        for_test = class_share(cells, TEST_SHARE)
        self.test = evenly(images[for_test], config.test_images, cells[for_test])
        self.inputs = imagenet_inputs(config.size)

        pool = images[~for_test]
        counts = group_counts(pool.labels, pool.known_groups, (len(classes), len(DOMAINS)))
        if counts.min() < VALIDATION_ONE_IN:
            label, domain = divmod(int(counts.argmin()), len(DOMAINS))
            raise UnswayedError(
                f"{DOMAINS[domain]}/{classes[label]} has too few images: {int(counts.min())} are "
                f"left beside the test set, and a task needs {VALIDATION_ONE_IN}. Add more."
            )
        # The scarcest domain of a class decides how many images each task has of it.
        sizes = counts.amin(1).clamp(max=config.images_per_class or len(pool))
        ranks = class_ranks(cells[~for_test])
        used = ranks < sizes[pool.labels]
        train, validation = _deal(pool[used], ranks[used], sizes, config.bias)
        self.tasks = [Task(index, classes, part, TASKS) for index, part in enumerate(train)]
        self.biases = [
            Bias(alignment((torch.arange(len(classes)) + index) % TASKS, TASKS), part)
            for index, part in enumerate(validation)
        ]


def _deal(pool: Examples, ranks: Tensor, sizes: Tensor, share: float) -> list[list[Examples]]:
    """Each task's training images, then each task's validation images.

    `pool` has `sizes[c]` ranked images of class c in every domain. An image goes to the task that
    ties its class to its domain, or else to one so many tasks earlier. That lead depends only on
    class and rank, so every task gets the same mix, and every image exactly one task.
    """
    generator = seeds.generator(STREAM_SEED)
    labels = torch.repeat_interleave(sizes)
    starts = sizes.cumsum(0) - sizes
    held_out = torch.arange(len(labels)) - starts[labels] < (sizes // VALIDATION_ONE_IN)[labels]
    leads = torch.zeros_like(labels)
    for part in (~held_out, held_out):
        leads[part] = plant_bias(labels[part], torch.zeros_like(sizes), share, TASKS, generator)
    places = starts[pool.labels] + ranks
    tasks = (pool.known_groups - pool.labels - leads[places]) % TASKS
    return [
        [pool[part[places] & (tasks == index)] for index in range(TASKS)]
        for part in (~held_out, held_out)
    ]
