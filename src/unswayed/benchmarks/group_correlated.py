"""Spurious correlations in images that come in groups. Task t ties class c to group c + t."""

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.biased import Bias, BiasedBenchmark
from unswayed.benchmarks.planting import STREAM_SEED, alignment, plant_bias
from unswayed.core import Task
from unswayed.data.classwise import class_ranks
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.evaluation.metrics import group_counts

VALIDATION_ONE_IN = 5


class GroupCorrelatedBenchmark(BiasedBenchmark):
    """One task for each of `group_names`."""

    def tie(self, pool: Examples, classes: tuple[str, ...], bias: float, most: int | None) -> None:
        """Make the tasks from `pool`, with at `most` so many images of a class in each."""
        count = len(self.group_names)
        counts = group_counts(pool.labels, pool.known_groups, (len(classes), count))
        if counts.min() < VALIDATION_ONE_IN:
            label, group = divmod(int(counts.argmin()), count)
            raise UnswayedError(
                f"{self.group_names[group]}/{classes[label]} has too few images: "
                f"{int(counts.min())} are left beside the test set, and a task needs "
                f"{VALIDATION_ONE_IN}. Add more."
            )
        # The scarcest group of a class decides how many images each task has of it.
        sizes = counts.amin(1).clamp(max=most or len(pool))
        ranks = class_ranks(pool.labels * count + pool.known_groups)
        used = ranks < sizes[pool.labels]
        train, validation = _deal(pool[used], ranks[used], sizes, bias, count)
        self.tasks = [Task(index, classes, part, count) for index, part in enumerate(train)]
        self.biases = [
            Bias(alignment((torch.arange(len(classes)) + index) % count, count), part)
            for index, part in enumerate(validation)
        ]


def _deal(
    pool: Examples, ranks: Tensor, sizes: Tensor, share: float, count: int
) -> list[list[Examples]]:
    """Each task's training images, then each task's validation images.

    `pool` has `sizes[c]` ranked images of class c in every group. An image goes to the task that
    ties its class to its group, or else to one so many tasks earlier. That lead depends only on
    class and rank, so every task gets the same mix, and every image exactly one task.
    """
    generator = seeds.generator(STREAM_SEED)
    labels = torch.repeat_interleave(sizes)
    starts = sizes.cumsum(0) - sizes
    held_out = torch.arange(len(labels)) - starts[labels] < (sizes // VALIDATION_ONE_IN)[labels]
    leads = torch.zeros_like(labels)
    for part in (~held_out, held_out):
        leads[part] = plant_bias(labels[part], torch.zeros_like(sizes), share, count, generator)
    places = starts[pool.labels] + ranks
    tasks = (pool.known_groups - pool.labels - leads[places]) % count
    return [
        [pool[part[places] & (tasks == index)] for index in range(count)]
        for part in (~held_out, held_out)
    ]
