"""Noise, drawn independently for every channel of every pixel."""

import numpy as np

from unswayed.transforms.corruptions.scene import Array, Scene


def gaussian_noise(scene: Scene, std: float) -> Array:
    return scene.levels + scene.normal(scene.pixels.shape, 0, 255 * std)


def shot_noise(scene: Scene, photons: float) -> Array:
    """White collects `photons` on average."""
    counts = scene.random.poisson(scene.pixels * (photons / 255))
    return counts.astype(np.float32) * (255 / photons)


def impulse_noise(scene: Scene, share: float) -> Array:
    draw = scene.random.random(scene.pixels.shape, np.float32)
    kept, white = draw >= share, draw < share / 2
    return scene.pixels * kept + white * np.uint8(255)


def speckle_noise(scene: Scene, std: float) -> Array:
    return scene.levels * scene.normal(scene.pixels.shape, 1, std)
