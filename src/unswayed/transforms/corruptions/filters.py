"""Linear filters that several corruptions share. They take float images of any channel count."""

import math

import cv2
import numpy as np

from unswayed.transforms.corruptions.scene import Array


def smooth(image: Array, sigma: float, cut: float = 4, border: int = cv2.BORDER_REPLICATE) -> Array:
    """A Gaussian blur whose kernel ends at `cut` standard deviations."""
    taps = 2 * int(cut * sigma + 0.5) + 1
    return cv2.GaussianBlur(image, (taps, taps), sigma, borderType=border)


def streak(image: Array, radius: float, sigma: float, degrees: float) -> Array:
    """A one-sided Gaussian trail of whole-pixel steps, in place of ImageMagick's motion blur."""
    steps = np.arange(int(min(2 * radius, 5 * sigma)) + 1)  # later weights are below 4e-6
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    angle = math.radians(degrees)
    rows = np.rint(steps * math.sin(angle)).astype(int)
    columns = np.rint(steps * math.cos(angle)).astype(int)
    top, left = min(0, int(rows[-1])), min(0, int(columns[-1]))
    kernel = np.zeros((abs(rows[-1]) + 1, abs(columns[-1]) + 1))
    np.add.at(kernel, (rows - top, columns - left), weights / weights.sum())
    return cv2.filter2D(image, -1, kernel, anchor=(-left, -top), borderType=cv2.BORDER_REPLICATE)


def zoom(image: Array, factor: float) -> Array:
    """Enlarge the centre bilinearly, keeping the shape."""
    height, width = image.shape[:2]
    (y_step, top), (x_step, left) = _zoom_axis(height, factor), _zoom_axis(width, factor)
    return cv2.warpAffine(
        image,
        np.array([[x_step, 0, left], [0, y_step, top]]),
        (width, height),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def _zoom_axis(length: int, factor: float) -> tuple[float, float]:
    """Step and start of the samples: crop whole pixels, stretch corner to corner, trim."""
    cropped = math.ceil(length / factor)
    stretched = round(cropped * factor)
    step = (cropped - 1) / max(1, stretched - 1)
    return step, (length - cropped) // 2 + (stretched - length) // 2 * step
