"""Biased MNIST (Jeon et al., 2023): white digits on a colour that gives the class away."""

from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.benchmark import Benchmark, Data, read_collection
from unswayed.benchmarks.biased import Bias, BiasedBenchmark, plant_bias
from unswayed.core import Task
from unswayed.data.examples import Examples
from unswayed.data.published import MNIST, mnist_sample
from unswayed.errors import UnswayedError
from unswayed.networks.classifier import Inputs

TASKS = 10
STREAM_SEED = 777
"""The authors' seed. Every run gets the same stream, whatever its own seed."""
COLOURS = {
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "yellow": (225, 225, 0),
    "magenta": (225, 0, 225),
    "cyan": (0, 255, 255),
    "orange": (255, 128, 0),
    "rose": (255, 0, 128),
    "violet": (128, 0, 255),
    "grey": (128, 128, 128),
}


class BiasedMnist(BiasedBenchmark):
    class Config(Benchmark.Config):
        bias: float = Field(0.85, ge=0, le=1)
        first_offset: int = Field(1, ge=0, lt=len(COLOURS))
        direction: Literal[1, -1] = 1
        images_per_task: int | None = Field(None, ge=6)
        test_images: int | None = Field(None, ge=1)
        packaged_sample: bool = False

    group_names = tuple(COLOURS)

    def __init__(self, config: Config, data: Data) -> None:
        packaged = data is None and config.packaged_sample
        digits = mnist_sample() if packaged else read_collection(MNIST, data)
        classes = torch.arange(len(digits.classes))
        block = config.images_per_task or len(digits.train) // TASKS
        if len(classes) > len(COLOURS) or not 6 <= block <= len(digits.train) // TASKS:
            raise UnswayedError(
                f"Biased MNIST needs at most {len(COLOURS)} classes and {TASKS * max(block, 6):,} "
                f"training images, but the data has {len(classes)} and {len(digits.train):,}."
            )
        generator = seeds.generator(STREAM_SEED)
        order = np.random.RandomState(STREAM_SEED).permutation(len(digits.train))
        pool = digits.train[torch.from_numpy(order[: TASKS * block])]
        ink = _ink(pool)
        splits = torch.arange(len(pool)).split([block - block // 6, block // 6] * TASKS)
        slides = [
            (classes + config.first_offset + config.direction * index) % len(COLOURS)
            for index in range(TASKS)
        ]
        colours = torch.cat(
            [
                plant_bias(pool.labels[rows], slides[i // 2], config.bias, len(COLOURS), generator)
                for i, rows in enumerate(splits)
            ]
        )
        coloured = _paint(ink, pool.labels, colours)
        digit_area = int(ink.count_nonzero()) / ink.numel()

        self.inputs = Inputs(coloured.source.size)
        self.tasks = [
            Task(index, digits.classes, coloured[rows], TASKS)
            for index, rows in enumerate(splits[::2])
        ]
        self.biases = []
        for aligned, rows in zip(slides, splits[1::2], strict=True):
            speckles = torch.rand(ink[rows].shape, generator=generator) < digit_area
            shape_absent = _paint(speckles, pool.labels[rows], colours[rows])
            self.biases.append(Bias(aligned, coloured[rows], shape_absent))
        test = digits.test[: config.test_images]
        even = plant_bias(
            test.labels,
            classes,
            1 / len(COLOURS),
            len(COLOURS),
            seeds.generator(STREAM_SEED, "test"),
        )
        self.test = _paint(_ink(test), test.labels, even)


def _ink(digits: Examples) -> Tensor:
    """N×H×W: where the digits are not black."""
    return digits.images().amax(1) > 0


def _paint(ink: Tensor, labels: Tensor, colours: Tensor) -> Examples:
    backgrounds = torch.tensor(list(COLOURS.values()), dtype=torch.uint8)[colours]
    pixels = (ink.byte() * 255)[..., None] | backgrounds[:, None, None]
    return Examples.of(pixels.permute(0, 3, 1, 2), labels, colours)
