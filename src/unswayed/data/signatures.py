"""A small descriptor of a picture that survives slight changes, and cannot be viewed."""

import numpy as np
from PIL import Image

SIDE = 32
SIGNATURE_SIZE = 256


def signature(picture: Image.Image) -> np.ndarray:
    """`SIGNATURE_SIZE` int8 values, all zero for a flat picture."""
    grey = np.asarray(picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX), np.float32)
    spectrum = np.abs(np.fft.rfft2(grey - grey.mean()))[:16, :16].ravel() ** 0.5
    return np.round(127 * spectrum / max(spectrum.max(), 1)).astype(np.int8)
