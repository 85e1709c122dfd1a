"""A small descriptor of a picture that survives slight changes, and cannot be viewed.

One half is a coarse histogram of oriented gradients (HOG), and the other the amplitude of the
lowest spatial frequencies. Neither keeps colour, brightness, phase or the sign of an edge.
Signatures are stored in model folders, so a change here parts new photos from learned ones.
"""

import numpy as np
from PIL import Image

SIDE = 64
CELLS = 4
ORIENTATIONS = 8
FREQUENCIES = 8
SIGNATURE_SIZE = CELLS**2 * ORIENTATIONS + 2 * FREQUENCIES**2
FLAT = 3
"""A picture that spans fewer of the 256 levels than this is blank."""

# Gaussian cells and a Hann window: both play down the border, which crops and turns change most.
_PLACES = np.linspace(-0.1, 1.1, SIDE, dtype=np.float32) * CELLS - 0.5
_POOLING = np.exp(-2 * (_PLACES - np.arange(CELLS, dtype=np.float32)[:, None]) ** 2)
_WINDOW = np.outer(*2 * [np.hanning(SIDE)])


def signature(picture: Image.Image) -> np.ndarray:
    """`SIGNATURE_SIZE` uint8 values. A blank picture's are all zero, which means unknown."""
    small = picture.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=2)
    grey = np.asarray(small, np.float32)
    if np.ptp(grey) < FLAT:
        return np.zeros(SIGNATURE_SIZE, np.uint8)
    return np.round(255 * np.concatenate([_gradients(grey), _amplitudes(grey)])).astype(np.uint8)


def _gradients(grey: np.ndarray) -> np.ndarray:
    down, across = np.gradient(np.log(grey + 8))  # the logarithm cancels exposure
    bins = np.arange(ORIENTATIONS)
    angle = np.arctan2(down, across) * (ORIENTATIONS / np.pi) % ORIENTATIONS
    apart = np.abs(angle - bins.astype(np.float32)[:, None, None])
    votes = (1 - np.minimum(apart, ORIENTATIONS - apart)).clip(0) * (down**2 + across**2) ** 0.25
    cells = np.sqrt(_POOLING @ votes @ _POOLING.T)
    return _mirror_invariant(cells[..., : CELLS // 2], cells[-bins, :, ::-1][..., : CELLS // 2])


def _amplitudes(grey: np.ndarray) -> np.ndarray:
    spectrum = np.fft.rfft2((grey - np.average(grey, weights=_WINDOW)) * _WINDOW)
    low = np.arange(FREQUENCIES)
    # Amplitude falls as 1/f in photographs, so f times it gives every frequency a say.
    levelled = np.abs(spectrum[[low, -low], :FREQUENCIES]) * np.hypot(low[:, None], low)
    return _mirror_invariant(*np.sqrt(levelled))


def _mirror_invariant(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A unit vector from two arrays that change places in a mirror."""
    both = np.stack([one + other, np.abs(one - other)]).ravel()
    return np.asarray(both / max(float(np.linalg.norm(both)), 1e-9))
