"""Blur from the lens, from frosted glass and from movement."""

import math
from functools import lru_cache

import cv2
import numpy as np

from unswayed.transforms.corruptions.filters import smooth, streak, zoom
from unswayed.transforms.corruptions.scene import Array, Scene, quantise


def gaussian_blur(scene: Scene, sigma: float) -> Array:
    return smooth(scene.levels, sigma * scene.scale)


def defocus_blur(scene: Scene, radius: float, softness: float) -> Array:
    return cv2.filter2D(scene.levels, -1, _disc(radius, softness, scene.scale))


def motion_blur(scene: Scene, radius: float, sigma: float) -> Array:
    degrees = scene.random.uniform(-45, 45)
    return streak(scene.levels, radius * scene.scale, sigma * scene.scale, degrees)


def zoom_blur(scene: Scene, last: float, step: float) -> Array:
    """The mean of the image and its zooms by 1, 1 + step, ..., last."""
    image, factors = scene.levels, np.arange(1, last + step / 2, step).tolist()
    return sum((zoom(image, factor) for factor in factors), image) / (len(factors) + 1)


def glass_blur(scene: Scene, sigma: float, reach: int, passes: int) -> Array:
    sigma, reach = sigma * scene.scale, max(1, round(reach * scene.scale))
    pixels = quantise(smooth(scene.levels, sigma))
    inner = [max(0, length - 2 * reach) for length in scene.shape]
    for _ in range(passes):
        pixels = displace(pixels, scene.random.integers(-reach, reach, (2, *inner)), reach)
    return smooth(pixels.astype(np.float32), sigma)


def displace(pixels: Array, offsets: Array, reach: int) -> Array:
    """Overwrite each inner pixel by the one at its offset, starting from the bottom right.

    A pixel that reads a later one sees it already overwritten, so reads form chains. Doubling
    the links finds the end of every chain in a few steps, with no loop over pixels.
    """
    height, width = pixels.shape[:2]
    rows, columns = offsets
    own = np.arange(height * width)
    source = own.copy()
    inner = source.reshape(height, width)[reach + 1 :, reach + 1 :]
    inner[: rows.shape[0], : rows.shape[1]] += rows * width + columns
    link = np.maximum(source, own)
    while not np.array_equal(further := link[link], link):
        link = further
    return pixels.reshape(height * width, -1).take(source[link], axis=0).reshape(pixels.shape)


@lru_cache(maxsize=32)
def _disc(radius: float, softness: float, scale: float) -> Array:
    """The published kernel, whose sum is about 1.01 where the disc touches the grid's edge."""
    half = max(8, int(radius))
    grid = np.arange(-half, half + 1)
    disc = (grid[:, None] ** 2 + grid**2 <= radius**2).astype(float)
    taps = 3 if radius <= 8 else 5
    kernel = cv2.GaussianBlur(disc / disc.sum(), (taps, taps), softness)
    used = kernel.any(axis=0)
    return _stretch(kernel[np.ix_(used, used)], scale)


def _stretch(kernel: Array, scale: float) -> Array:
    """Scale a square kernel about its centre, sharing each tap among the pixels it covers."""
    starts = (np.arange(len(kernel)) - len(kernel) / 2) * scale
    half = math.ceil(-starts[0] - 0.5)
    edges = np.arange(-half, half + 2) - 0.5
    shares = np.diff(((edges[:, None] - starts) / scale).clip(0, 1), axis=0)
    return shares @ kernel @ shares.T
