"""Pictures that are given in memory: Pillow images, arrays and tensors."""

import io
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unswayed.data.levels import Deep
from unswayed.data.pictures import UNLEARNED, Content, InMemory, decode, read_picture
from unswayed.data.samples import from_array
from unswayed.preprocessing import Tones


def in_memory(image: Any, name: str) -> InMemory:
    """Raises a TypeError or a ValueError for what is no picture."""
    if isinstance(image, Tensor):
        image = _by_pixel(image.detach().cpu())
    if isinstance(image, Image.Image):
        return InMemory(image, name)
    numeric = isinstance(image, np.ndarray) and image.dtype.kind in "iuf" and image.size
    if not (numeric and image.ndim in (2, 3) and image.shape[2:] < (5,)):
        raise TypeError("an image is a Pillow image, a C×H×W tensor or an H×W×C array")
    return InMemory(from_array(image), name)


def copy_of(picture: Image.Image) -> Image.Image:
    """With a TIFF's tags, which say whether zero is white."""
    copy = picture.copy()
    vars(copy).update({name: v for name, v in vars(picture).items() if name == "tag_v2"})
    return copy


def read_pixels(content: Content, tones: Tones = UNLEARNED, strict: bool = True) -> Tensor:
    """One picture as a uint8 1×3×H×W batch."""
    picture = read_picture(content, None, tones, strict)
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1)[None]


def encoded(picture: InMemory) -> bytes:
    """As a lossless file that reads as `picture` does."""
    samples, turn = decode(picture, None, UNLEARNED, lambda decoded: decoded)
    if isinstance(samples, Deep):
        levels = samples.levels
        if turn is not None:  # only grey ones come from Pillow
            levels = np.asarray(Image.fromarray(levels).transpose(turn))
        if samples.integer and not np.isnan(levels).any():
            levels = levels.astype(np.int32)
        bgr = levels[..., ::-1] if levels.ndim == 3 else levels
        return cv2.imencode(".tiff", bgr, [cv2.IMWRITE_TIFF_COMPRESSION, 1])[1].tobytes()
    samples.info = {}
    upright = samples if turn is None else samples.transpose(turn)
    upright.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()


def _by_pixel(image: Tensor) -> np.ndarray:
    if image.dim() != 3 or not 1 <= len(image) <= 4:
        raise TypeError("a tensor must be C×H×W, with 1 to 4 channels")
    if image.is_floating_point():
        if not (image.min() >= 0 and image.max() <= 1):
            raise ValueError(
                "float pixels must be in [0, 1], so leave out normalisation, or give raw levels "
                "as a NumPy array"
            )
        image = (image * 255).round().to(torch.uint8)
    return image.permute(1, 2, 0).numpy()
