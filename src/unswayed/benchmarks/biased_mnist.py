"""Biased MNIST (Jeon et al., 2023): white digits on a colour that gives the class away."""

from dataclasses import replace

import torch
from pydantic import Field
from torch import Tensor

from unswayed import seeds
from unswayed.benchmarks.benchmark import Data, read_collection
from unswayed.benchmarks.planting import STREAM_SEED
from unswayed.benchmarks.sliding import SlidingBenchmark
from unswayed.data.examples import Examples
from unswayed.data.published import MNIST, mnist_sample
from unswayed.preprocessing import Preprocessing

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


class BiasedMnist(SlidingBenchmark):
    class Config(SlidingBenchmark.Config):
        first_offset: int = Field(1, ge=0, lt=len(COLOURS))
        packaged_sample: bool = False

    title = "Biased MNIST"
    group_names = tuple(COLOURS)
    validation_one_in = 6
    chunked = True

    def __init__(self, config: Config, data: Data) -> None:
        packaged = data is None and config.packaged_sample
        digits = mnist_sample() if packaged else read_collection(MNIST, data)
        generator = seeds.generator(STREAM_SEED)
        ink = _ink(self.arrange(digits, config, generator))
        self.inputs = Preprocessing(self.test.source.size)

        digit_area = int(ink.count_nonzero()) / ink.numel()
        for index, bias in enumerate(self.biases):
            assert bias.validation is not None
            labels, colours = bias.validation.labels, bias.validation.known_groups
            speckles = torch.rand(len(labels), *ink.shape[1:], generator=generator) < digit_area
            shape_absent = Examples.of(_paint(speckles, colours), labels, colours)
            self.biases[index] = replace(bias, shape_absent=shape_absent)

    def render(self, clean: Examples, values: Tensor) -> Tensor:
        return _paint(_ink(clean), values)


def _ink(digits: Examples) -> Tensor:
    """N×H×W: where the digits are not black."""
    return digits.images().amax(1) > 0


def _paint(ink: Tensor, colours: Tensor) -> Tensor:
    backgrounds = torch.tensor(list(COLOURS.values()), dtype=torch.uint8)[colours]
    pixels = (ink.byte() * 255)[..., None] | backgrounds[:, None, None]
    return pixels.permute(0, 3, 1, 2)
