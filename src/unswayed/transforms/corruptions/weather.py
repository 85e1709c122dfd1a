"""Snow, frost, fog and spatter: patterns laid over the image."""

import math

import cv2
import numpy as np

from unswayed.transforms.corruptions.filters import smooth, streak, zoom
from unswayed.transforms.corruptions.ice import frosted_panes
from unswayed.transforms.corruptions.scene import Array, Scene, as_rgb, quantise

WATER = (175, 238, 238)
MUD = (63, 42, 20)
EMBOSS = np.array([[-2, -1, 0], [-1, 1, 1], [0, 1, 2]], np.float32)


def snow(
    scene: Scene,
    mean: float,
    std: float,
    flake_size: float,
    threshold: float,
    radius: float,
    sigma: float,
    clarity: float,
) -> Array:
    flakes = zoom(scene.normal(scene.pattern_shape, mean, std), flake_size)
    flakes = quantise(255 * flakes * (flakes >= threshold)).astype(np.float32)
    trails = scene.fit(streak(flakes, radius, sigma, scene.random.uniform(-135, -45)))
    image = scene.levels
    glare = np.maximum(image, as_rgb(1.5 * cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) + 127.5))
    return clarity * image + (1 - clarity) * glare + as_rgb(trails + trails[::-1, ::-1])


def frost(scene: Scene, clarity: float, opacity: float, photo_scale: float) -> Array:
    photos = scene.frost_photos or frosted_panes()
    photo = photos[int(scene.random.integers(len(photos)))]
    (height, width), (photo_height, photo_width) = scene.shape, photo.shape[:2]
    # A photograph too small for the crop is enlarged until it covers the image.
    enlarge = max(photo_scale * scene.scale, height / photo_height, width / photo_width)
    rows, columns = max(1, round(height / enlarge)), max(1, round(width / enlarge))
    top = scene.random.integers(photo_height - rows + 1)
    left = scene.random.integers(photo_width - columns + 1)
    crop = cv2.resize(photo[top : top + rows, left : left + columns], (width, height))
    return clarity * scene.levels + opacity * crop.astype(np.float32)


def fog(scene: Scene, density: float, decay: float, octaves: int) -> Array:
    brightest = int(scene.pixels.max()) / 255
    cloud = as_rgb(scene.fit(_plasma(scene, decay, octaves)) * (255 * density))
    return (scene.levels + cloud) * (brightest / (brightest + density))


def spatter(
    scene: Scene, mean: float, std: float, sigma: float, threshold: float, amount: float, mud: bool
) -> Array:
    """`amount` is the peak opacity of water, or the blur of mud's outline."""
    liquid = smooth(scene.normal(scene.pattern_shape, mean, std), sigma)
    wet = liquid >= threshold
    if mud:
        cover = smooth(wet.astype(np.float32), amount)
        cover = scene.fit(cover * (cover >= 0.8))
        return scene.levels * as_rgb(1 - cover) + _paint(cover, MUD)
    drops = _lit_drops(quantise(255 * liquid * wet))
    return scene.levels + _paint(scene.fit(drops * amount), WATER)


def _paint(cover: Array, colour: tuple[int, int, int]) -> Array:
    return cv2.merge([cover * level for level in colour])


def _lit_drops(depth: Array) -> Array:
    """Shade drops as if lit from one corner, from 0 to 1."""
    inland = cv2.distanceTransform(255 - cv2.Canny(depth, 50, 150), cv2.DIST_L2, 5)
    relief = cv2.equalizeHist(cv2.blur(np.minimum(inland, 20), (3, 3)).astype(np.uint8))
    shine = cv2.blur(cv2.filter2D(relief, -1, EMBOSS), (3, 3)).astype(np.float32) * depth
    return shine / max(1, shine.max())


def _plasma(scene: Scene, decay: float, octaves: int) -> Array:
    """A wrap-around diamond-square height map from 0 to 1, in cells of side 2^octaves."""
    height, width = scene.pattern_shape
    corners = np.zeros((math.ceil(height / 2**octaves), math.ceil(width / 2**octaves)), np.float32)
    for octave in range(octaves):
        rows, columns = corners.shape
        noise = scene.uniform((3, rows, columns), decay ** (-2 * octave))
        down, right = np.arange(1 - rows, 1), np.arange(1 - columns, 1)  # wrapped neighbours
        up, left = np.arange(-1, rows - 1), np.arange(-1, columns - 1)
        across, along = corners + corners.take(right, 1), corners + corners.take(down, 0)
        centres = (across + across.take(down, 0)) / 4 + noise[0]
        finer = np.empty((2 * rows, 2 * columns), np.float32)
        finer[::2, ::2], finer[1::2, 1::2] = corners, centres
        finer[::2, 1::2] = (across + centres + centres.take(up, 0)) / 4 + noise[1]
        finer[1::2, ::2] = (along + centres + centres.take(left, 1)) / 4 + noise[2]
        corners = finer
    lowest, highest = corners.min(), corners.max()
    return (corners[:height, :width] - lowest) / (highest - lowest)
