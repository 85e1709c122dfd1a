"""Biased CIFAR-10 (Jeon et al., 2023, after Nam et al., 2020): a corruption tells the class."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.benchmark import Data, read_collection
from unswayed.benchmarks.planting import STREAM_SEED
from unswayed.benchmarks.sliding import SlidingBenchmark
from unswayed.data.classwise import evenly
from unswayed.data.examples import Examples
from unswayed.data.published import CIFAR10
from unswayed.preprocessing import Preprocessing
from unswayed.transforms.corruptions import corrupt

CORRUPTIONS = {
    "snow": "snow",
    "frost": "frost",
    "fog": "fog",
    "brightness": "brightness",
    "contrast": "contrast",
    "spatter": "spatter",
    "elastic": "elastic_transform",
    "JPEG": "jpeg_compression",
    "pixelate": "pixelate",
    "saturate": "saturate",
}
PUBLISHED_SIZES = 4000, 10_000
"""Training images a task, and test images."""


class BiasedCifar10(SlidingBenchmark):
    class Config(SlidingBenchmark.Config):
        severity: int = Field(5, ge=1, le=5)

    title = "Biased CIFAR-10"
    group_names = tuple(CORRUPTIONS)
    validation_one_in = 5

    def __init__(self, config: Config, data: Data) -> None:
        self.severity = config.severity
        clean = read_collection(CIFAR10, data)
        # Some copies are sorted by class, so their first rows would not do as a smaller test set.
        clean = replace(clean, test=evenly(clean.test, config.test_images, clean.test.labels))
        self.arrange(clean, config, seeds.generator(STREAM_SEED))
        self.inputs = Preprocessing(
            self.test.source.size, (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
        )
        self.note_if_smaller(*PUBLISHED_SIZES)

    def render(self, clean: Examples, values: Tensor) -> Tensor:
        images = clean.images()
        corrupted = torch.empty_like(images)
        for value, name in enumerate(CORRUPTIONS.values()):
            chosen = values == value
            corrupted[chosen] = corrupt(images[chosen], name, self.severity, STREAM_SEED)
        return corrupted
