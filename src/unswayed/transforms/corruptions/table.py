"""Every corruption with its published constants, for severities 1 to 5."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from unswayed.transforms.corruptions import blur, digital, noise, weather
from unswayed.transforms.corruptions.scene import Array

SIDES = {"cifar": 32, "imagenet": 224}

Arguments = tuple[float, ...]


class Corruption(NamedTuple):
    """A function of a scene, and its further arguments at each severity."""

    apply: Callable[..., Array]
    cifar: Sequence[Arguments]
    imagenet: Sequence[Arguments]


def _each(*values: float) -> list[Arguments]:
    return [(value,) for value in values]


def _times(unit: float, *rows: Arguments) -> list[Arguments]:
    return [tuple(unit * value for value in row) for row in rows]


_BENCHMARK = {
    "gaussian_noise": Corruption(
        noise.gaussian_noise,
        cifar=_each(0.04, 0.06, 0.08, 0.09, 0.1),
        imagenet=_each(0.08, 0.12, 0.18, 0.26, 0.38),
    ),
    "shot_noise": Corruption(
        noise.shot_noise,
        cifar=_each(500, 250, 100, 75, 50),
        imagenet=_each(60, 25, 12, 5, 3),
    ),
    "impulse_noise": Corruption(
        noise.impulse_noise,
        cifar=_each(0.01, 0.02, 0.03, 0.05, 0.07),
        imagenet=_each(0.03, 0.06, 0.09, 0.17, 0.27),
    ),
    "defocus_blur": Corruption(
        blur.defocus_blur,
        cifar=[(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
        imagenet=[(3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5)],
    ),
    "glass_blur": Corruption(
        blur.glass_blur,
        cifar=[(0.05, 1, 1), (0.25, 1, 1), (0.4, 1, 1), (0.25, 1, 2), (0.4, 1, 2)],
        imagenet=[(0.7, 1, 2), (0.9, 2, 1), (1, 2, 3), (1.1, 3, 2), (1.5, 4, 2)],
    ),
    "motion_blur": Corruption(
        blur.motion_blur,
        cifar=[(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
        imagenet=[(10, 3), (15, 5), (15, 8), (15, 12), (20, 15)],
    ),
    "zoom_blur": Corruption(
        blur.zoom_blur,
        cifar=[(1.06, 0.01), (1.11, 0.01), (1.15, 0.01), (1.2, 0.01), (1.25, 0.01)],
        imagenet=[(1.11, 0.01), (1.15, 0.01), (1.2, 0.02), (1.24, 0.02), (1.3, 0.03)],
    ),
    "snow": Corruption(
        weather.snow,
        cifar=[
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ],
        imagenet=[
            (0.1, 0.3, 3, 0.5, 10, 4, 0.8),
            (0.2, 0.3, 2, 0.5, 12, 4, 0.7),
            (0.55, 0.3, 4, 0.9, 12, 8, 0.7),
            (0.55, 0.3, 4.5, 0.85, 12, 8, 0.65),
            (0.55, 0.3, 2.5, 0.85, 12, 12, 0.55),
        ],
    ),
    "frost": Corruption(
        weather.frost,
        cifar=[(1, 0.2, 0.2), (1, 0.3, 0.2), (0.9, 0.4, 0.2), (0.85, 0.4, 0.2), (0.75, 0.45, 0.2)],
        imagenet=[(1, 0.4, 1), (0.8, 0.6, 1), (0.7, 0.7, 1), (0.65, 0.7, 1), (0.6, 0.75, 1)],
    ),
    "fog": Corruption(
        weather.fog,
        cifar=[(0.2, 3, 5), (0.5, 3, 5), (0.75, 2.5, 5), (1, 2, 5), (1.5, 1.75, 5)],
        imagenet=[(1.5, 2, 8), (2, 2, 8), (2.5, 1.7, 8), (2.5, 1.5, 8), (3, 1.4, 8)],
    ),
    "brightness": Corruption(
        digital.brightness,
        cifar=_each(0.05, 0.1, 0.15, 0.2, 0.3),
        imagenet=_each(0.1, 0.2, 0.3, 0.4, 0.5),
    ),
    "contrast": Corruption(
        digital.contrast,
        cifar=_each(0.75, 0.5, 0.4, 0.3, 0.15),
        imagenet=_each(0.4, 0.3, 0.2, 0.1, 0.05),
    ),
    "elastic_transform": Corruption(
        digital.elastic_transform,
        cifar=_times(
            32,
            (0, 0, 0.08),
            (0.05, 0.2, 0.07),
            (0.08, 0.06, 0.06),
            (0.1, 0.04, 0.05),
            (0.1, 0.03, 0.03),
        ),
        imagenet=_times(
            244,  # not 224: ImageNet-C was made with this slip
            (2, 0.7, 0.1),
            (2, 0.08, 0.2),
            (0.05, 0.01, 0.02),
            (0.07, 0.01, 0.02),
            (0.12, 0.01, 0.02),
        ),
    ),
    "pixelate": Corruption(
        digital.pixelate,
        cifar=_each(0.95, 0.9, 0.85, 0.75, 0.65),
        imagenet=_each(0.6, 0.5, 0.4, 0.3, 0.25),
    ),
    "jpeg_compression": Corruption(
        digital.jpeg_compression,
        cifar=_each(80, 65, 58, 50, 40),
        imagenet=_each(25, 18, 15, 10, 7),
    ),
}

_EXTRA = {
    "speckle_noise": Corruption(
        noise.speckle_noise,
        cifar=_each(0.06, 0.1, 0.12, 0.16, 0.2),
        imagenet=_each(0.15, 0.2, 0.35, 0.45, 0.6),
    ),
    "gaussian_blur": Corruption(
        blur.gaussian_blur,
        cifar=_each(0.4, 0.6, 0.7, 0.8, 1),
        imagenet=_each(1, 2, 3, 4, 6),
    ),
    "spatter": Corruption(
        weather.spatter,
        cifar=[
            (0.62, 0.1, 0.7, 0.7, 0.5, False),
            (0.65, 0.1, 0.8, 0.7, 0.5, False),
            (0.65, 0.3, 1, 0.69, 0.5, False),
            (0.65, 0.1, 0.7, 0.69, 0.6, True),
            (0.65, 0.1, 0.5, 0.68, 0.6, True),
        ],
        imagenet=[
            (0.65, 0.3, 4, 0.69, 0.6, False),
            (0.65, 0.3, 3, 0.68, 0.6, False),
            (0.65, 0.3, 2, 0.68, 0.5, False),
            (0.65, 0.3, 1, 0.65, 1.5, True),
            (0.67, 0.4, 1, 0.65, 1.5, True),
        ],
    ),
    "saturate": Corruption(
        digital.saturate,
        cifar=[(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
        imagenet=[(0.3, 0), (0.1, 0), (2, 0), (5, 0.1), (20, 0.2)],
    ),
}

CORRUPTIONS = _BENCHMARK | _EXTRA
BENCHMARK = tuple(_BENCHMARK)
NAMES = tuple(CORRUPTIONS)
