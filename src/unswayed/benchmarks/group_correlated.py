"""Spurious correlations in images that come in groups. Task t ties class c to group c + t."""

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.biased import Bias, BiasedBenchmark
from unswayed.benchmarks.planting import STREAM_SEED, alignment, plant_bias
from unswayed.core import Task
from unswayed.data.classwise import class_ranks
from unswayed.data.examples import Examples
from unswayed.data.object_splits import object_share
from unswayed.errors import UnswayedError
from unswayed.evaluation.metrics import group_counts

VALIDATION_ONE_IN = 5


class GroupCorrelatedBenchmark(BiasedBenchmark):
    """One task for each of `group_names`."""

    def tie(
        self,
        pool: Examples,
        classes: tuple[str, ...],
        bias: float,
        most: int | None,
        objects: Tensor | None = None,
    ) -> None:
        """Make the tasks from `pool`, with at `most` so many images of a class in each.

        `objects` says which object each image shows.
        """
        count = len(self.group_names)
        shape = len(classes), count
        counts = group_counts(pool.labels, pool.known_groups, shape)
        if counts.min() < VALIDATION_ONE_IN:
            label, group = divmod(int(counts.argmin()), count)
            raise UnswayedError(
                f"{self.group_names[group]}/{classes[label]} has too few images: "
                f"{int(counts.min())} are left beside the test set, and a task needs "
                f"{VALIDATION_ONE_IN}. Add more."
            )
        # The scarcest group of a class decides how many images each task has of it.
        sizes = counts.amin(1).clamp(max=most or len(pool))
        spared = sizes // VALIDATION_ONE_IN
        cells = pool.labels * count + pool.known_groups
        ranks = class_ranks(cells)
        used = ranks < sizes[pool.labels]
        if objects is not None:
            held_out = object_share(cells, 1 / VALIDATION_ONE_IN, objects)
            held = group_counts(pool.labels[held_out], pool.known_groups[held_out], shape)
            if not held.all():
                label, group = divmod(int(held.argmin()), count)
                raise UnswayedError(
                    f"{self.group_names[group]}/{classes[label]} shows too few objects to "
                    "validate on one. Add photos of others."
                )
            spared = spared.minimum(held.amin(1))
            sizes = sizes.minimum(spared + (counts - held).amin(1))
            # Validation objects take the first ranks, and any of their images left over go unused.
            ranks = class_ranks(2 * cells + held_out) + ~held_out * spared[pool.labels]
            used = ranks < torch.where(held_out, spared[pool.labels], sizes[pool.labels])
        train, validation = _deal(pool[used], ranks[used], sizes, spared, bias, count)
        self.tasks = [Task(index, classes, part, count) for index, part in enumerate(train)]
        self.biases = [
            Bias(alignment((torch.arange(len(classes)) + index) % count, count), part)
            for index, part in enumerate(validation)
        ]


def _deal(
    pool: Examples, ranks: Tensor, sizes: Tensor, spared: Tensor, share: float, count: int
) -> list[list[Examples]]:
    """Each task's training images, then each task's validation images.

    `pool` has `sizes[c]` ranked images of class c in every group, and the first `spared[c]` are
    for validation. An image goes to the task that ties its class to its group, or else to one so
    many tasks earlier. That lead depends only on class and rank, so every task gets the same mix,
    and every image exactly one task.
    """
    generator = seeds.generator(STREAM_SEED)
    labels = torch.repeat_interleave(sizes)
    starts = sizes.cumsum(0) - sizes
    held_out = torch.arange(len(labels)) - starts[labels] < spared[labels]
    leads = torch.zeros_like(labels)
    for part in (~held_out, held_out):
        leads[part] = plant_bias(labels[part], torch.zeros_like(sizes), share, count, generator)
    places = starts[pool.labels] + ranks
    tasks = (pool.known_groups - pool.labels - leads[places]) % count
    return [
        [pool[part[places] & (tasks == index)] for index in range(count)]
        for part in (~held_out, held_out)
    ]
