"""Changes of colour, resolution, encoding and geometry."""

import cv2
import numpy as np
from PIL import Image

from unswayed.transforms.corruptions.filters import smooth
from unswayed.transforms.corruptions.scene import Array, Scene, quantise

TRIANGLE = np.array([[1, 1], [1, -1], [-1, -1]], np.float32)


def brightness(scene: Scene, lift: float) -> Array:
    hsv = cv2.cvtColor(scene.levels, cv2.COLOR_RGB2HSV)
    hsv[..., 2] = np.minimum(hsv[..., 2] + 255 * lift, 255)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def saturate(scene: Scene, gain: float, lift: float) -> Array:
    hsv = cv2.cvtColor(scene.levels, cv2.COLOR_RGB2HSV)
    hsv[..., 1] = np.minimum(hsv[..., 1] * gain + lift, 1)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def contrast(scene: Scene, gain: float) -> Array:
    means = np.array(cv2.mean(scene.pixels)[:3])
    curves = gain * np.arange(256).reshape(256, 1, 1) + (1 - gain) * means
    return cv2.LUT(scene.pixels, quantise(curves))


def pixelate(scene: Scene, share: float) -> Array:
    image = Image.fromarray(scene.pixels)
    coarse = max(1, int(image.width * share)), max(1, int(image.height * share))
    box = Image.Resampling.BOX
    return np.asarray(image.resize(coarse, box).resize(image.size, box))


def jpeg_compression(scene: Scene, quality: int) -> Array:
    bgr = cv2.cvtColor(scene.pixels, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, quality))
    decoded = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    assert decoded is not None
    return cv2.cvtColor(decoded, cv2.COLOR_BGR2RGB)


def elastic_transform(scene: Scene, strength: float, sigma: float, jitter: float) -> Array:
    """A random affine warp, then a smooth random displacement of every pixel."""
    height, width = scene.shape
    shrink = min(1, min(height, width) / 32)  # `scale` stops at 32 pixels; movement need not
    scale = scene.scale * shrink
    centre = np.array([width // 2, height // 2], np.float32)
    anchors = centre + TRIANGLE * max(1, min(height, width) // 3)
    affine = cv2.getAffineTransform(anchors, anchors + scene.uniform((3, 2), jitter * scale))
    warped = cv2.warpAffine(
        scene.levels, affine, (width, height), borderMode=cv2.BORDER_REFLECT_101
    )
    noise = scene.uniform((*scene.pattern_shape, 2), strength * scale)
    shift = scene.fit(smooth(noise, sigma, cut=3, border=cv2.BORDER_REFLECT))
    x = shift[..., 0] + np.arange(width, dtype=np.float32)
    y = shift[..., 1] + np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(warped, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
