"""Drawn frost, in place of the published photographs, whose source and licence are not stated."""

from functools import cache

import cv2
import numpy as np

from unswayed.seeds import derive
from unswayed.transforms.corruptions.filters import smooth
from unswayed.transforms.corruptions.scene import Array, quantise

SIDE = 512
FERNS = 420
BARBS = 14

# The mean colour and the contrast of the five published photographs, in levels.
PANES = (
    ((79, 149, 165), 17),
    ((197, 202, 211), 21),
    ((197, 202, 211), 21),
    ((146, 161, 174), 27),
    ((101, 112, 124), 37),
)


@cache
def frosted_panes() -> tuple[Array, ...]:
    """Five fixed H×W×3 uint8 textures, to be cropped like photographs."""
    random = np.random.default_rng(derive("frosted panes"))
    return tuple(
        quantise(_texture(random)[..., None] * contrast + colour) for colour, contrast in PANES
    )


def _texture(random: np.random.Generator) -> Array:
    """Ferns of ice over grain and an uneven haze, with zero mean and unit variance."""
    ferns = np.zeros((SIDE, SIDE), np.uint8)
    for _ in range(FERNS):
        shade = int(random.integers(60, 256))
        cv2.polylines(ferns, list(_fern(random)), False, (shade,), lineType=cv2.LINE_AA)
    crystals = ferns.astype(np.float32)
    haze = cv2.resize(random.standard_normal((9, 9)), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    grain = random.standard_normal((SIDE, SIDE))
    layers = ((1, crystals), (0.3, smooth(crystals, 4)), (0.65, haze), (0.4, grain))
    return _standardise(np.sum([weight * _standardise(layer) for weight, layer in layers], axis=0))


def _fern(random: np.random.Generator) -> Array:
    """Line segments: a stem with barbs at 60° on both sides, shorter towards its tip."""
    root = complex(*random.uniform(0, SIDE, 2))  # points of the plane as complex numbers
    stem = random.uniform(20, 90) * np.exp(2j * np.pi * random.random())
    along = random.random(2 * BARBS)
    turns = np.exp(1j * np.pi / 3 * np.repeat([-1, 1], BARBS))
    joints = root + along * stem
    starts = np.append(joints, root)
    ends = np.append(joints + 0.3 * (1 - along) * stem * turns, root + stem)
    segments = np.stack([starts, ends], axis=1)
    return np.stack([segments.real, segments.imag], axis=2).astype(np.int32)


def _standardise(values: Array) -> Array:
    return (values - values.mean()) / values.std()
