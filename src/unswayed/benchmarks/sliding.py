"""Ten tasks with a planted bias, whose values move along the classes by one place a task."""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.benchmark import Benchmark
from unswayed.benchmarks.biased import Bias, BiasedBenchmark
from unswayed.benchmarks.planting import STREAM_SEED, alignment, plant_bias
from unswayed.core import Task
from unswayed.data.examples import Collection, Examples
from unswayed.errors import UnswayedError

TASKS = 10
LEAST_BLOCK = 6


class SlidingBenchmark(BiasedBenchmark):
    class Config(Benchmark.Config):
        bias: float = Field(0.85, ge=0, le=1)
        first_offset: int = Field(0, ge=0, lt=TASKS)
        direction: Literal[1, -1] = 1
        images_per_task: int | None = Field(None, ge=LEAST_BLOCK)
        test_images: int | None = Field(None, ge=1)

    title: ClassVar[str]
    validation_one_in: ClassVar[int]
    chunked: ClassVar[bool] = False
    """How the conflicting images are shared out: see `plant_bias`."""

    @abstractmethod
    def render(self, clean: Examples, values: Tensor) -> Tensor:
        """The images of `clean`, each showing its bias value."""

    def arrange(self, clean: Collection, config: Config, generator: torch.Generator) -> Examples:
        """Give each task a block of `clean`, and make the test set. Returns the blocks, clean."""
        classes, value_count = torch.arange(len(clean.classes)), len(self.group_names)
        largest = len(clean.train) // TASKS
        block = config.images_per_task or largest
        if len(classes) > value_count or not LEAST_BLOCK <= block <= largest:
            raise UnswayedError(
                f"{self.title} needs at most {value_count} classes and "
                f"{TASKS * max(block, LEAST_BLOCK):,} training images, but the data has "
                f"{len(classes)} and {len(clean.train):,}. Check --data and "
                "benchmark.images_per_task."
            )
        order = np.random.RandomState(STREAM_SEED).permutation(len(clean.train))
        pool = clean.train[torch.from_numpy(order[: TASKS * block])]
        held_out = block // self.validation_one_in
        splits = torch.arange(len(pool)).split([block - held_out, held_out] * TASKS)
        slides = [
            (classes + config.first_offset + config.direction * index) % value_count
            for index in range(TASKS)
        ]
        values = [
            plant_bias(
                pool.labels[rows], slides[i // 2], config.bias, value_count, generator, self.chunked
            )
            for i, rows in enumerate(splits)
        ]
        biased = self._rendered(pool, torch.cat(values))
        self.tasks = [
            Task(index, clean.classes, biased[rows], TASKS)
            for index, rows in enumerate(splits[::2])
        ]
        self.biases = [
            Bias(alignment(aligned, value_count), biased[rows])
            for aligned, rows in zip(slides, splits[1::2], strict=True)
        ]
        test, for_test = clean.test[: config.test_images], seeds.generator(STREAM_SEED, "test")
        even = plant_bias(
            test.labels, classes, 1 / value_count, value_count, for_test, self.chunked
        )
        self.test = self._rendered(test, even)
        return pool

    def _rendered(self, clean: Examples, values: Tensor) -> Examples:
        return Examples.of(self.render(clean, values), clean.labels, values)
