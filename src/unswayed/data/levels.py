"""Deep images: windowing levels of more than 8 bits, alike for every image of a model."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from unswayed.preprocessing import Tones, Window

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
NO_DATA = (-99999, -32768, -32767, -9999, 65535)
"""Markers of missing or saturated pixels, which say nothing of the scene's range."""
HEADROOM = 0.05
SLACK = 0.1
"""How far beyond a window an image may reach, as a share of its width, before it is clipped."""


class MisfitError(ValueError):
    """Why an image cannot be shown."""


class Extent(NamedTuple):
    """An image's levels, without dead, hot or missing pixels."""

    low: float
    median: float
    high: float
    integer: bool
    colour: bool = False

    @property
    def unit(self) -> bool:
        """Whether these are floats meant to lie in [0, 1], with some overshoot."""
        return not self.integer and self.low >= -0.25 and self.high <= 1.5

    def __str__(self) -> str:
        return f"{self.low:,.6g} to {self.high:,.6g}"


class Deep(NamedTuple):
    levels: np.ndarray
    """float32, H×W or H×W×3. NaN is transparent."""
    integer: bool

    def extent(self) -> Extent:
        with np.errstate(invalid="ignore"):
            valid = (np.abs(self.levels) < 1e30) & ~np.isin(self.levels, NO_DATA)
        if not valid.any():
            return Extent(0, 0, 0, self.integer)
        valid &= ~self._padding(valid)
        values = self.levels[valid]
        median = np.median(values[:: 1 + len(values) // 10_007])
        if min(self.levels.shape[:2]) >= 8:
            filtered = cv2.medianBlur(np.where(valid, self.levels, median), 3)
            values = filtered if np.ptp(filtered) else values
        low, high = float(values.min()), float(values.max())
        return Extent(low, float(median), high, self.integer, self.levels.ndim == 3)

    def _padding(self, valid: np.ndarray) -> np.ndarray:
        """One level that lines the edges, far from all the others."""
        levels = self.levels
        edges = np.concatenate([levels[0], levels[-1], levels[:, 0], levels[:, -1]])
        found, counts = np.unique(edges, return_counts=True)
        padding = levels == (level := found[counts.argmax()])
        if counts.max() >= edges.size / 10 and len(rest := levels[valid & ~padding]):
            low, high = rest.min(), rest.max()
            if low < high and max(low - level, level - high) > 4 * (high - low):
                return padding
        return np.zeros_like(valid)

    def windowed(self, window: Window) -> Image.Image:
        black, white = window
        with np.errstate(over="ignore"):
            levels = (self.levels - np.float32(black)) * np.float32(255 / (white - black))
        levels[np.isnan(levels)] = 255
        shown = levels.clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
        return Image.fromarray(shown).convert("RGB")


def window_for(extent: Extent, tones: Tones) -> Window:
    """The model's window or, if it has none, the range that the image evidently fills."""
    if window := _learned_window(extent, tones):
        return window
    white = 1 if extent.unit else 255 if extent.high <= 255.5 else 65535
    span = extent.high - extent.low
    if extent.unit or (extent.low >= 0 and extent.high <= white and not 0 < span <= white / 16):
        return 0, white
    raise MisfitError(
        f"its levels run from {extent}, so it is unclear which are black and white, and the "
        "model has learned no such image. Learn some, or convert it to 8 bits"
    )


def require_fit(extent: Extent, tones: Tones) -> None:
    """Raise for an image on another scale than the window's, which would come out blank."""
    black, white = window = window_for(extent, tones)
    middle = abs(extent.median - (black + white) / 2) <= white - black
    if tones.window_source != "user" and (_vanishes(extent, window) or not middle):
        raise MisfitError(
            f"its levels run from {extent}, and the model reads {black:,.6g} to {white:,.6g} as "
            "black to white. Save it on that scale, or make a model from such images"
        )


def is_clipped(extent: Extent, window: Window) -> bool:
    slack = SLACK * (window[1] - window[0])
    return extent.low < window[0] - slack or extent.high > window[1] + slack


def with_windows(
    tones: Tones, extents: Sequence[Extent], labels: Sequence[int], most: bool = True
) -> Tones:
    """`tones` with a window for each kind of these images that it has none for.

    Unless they are `most` of the data, they should look as a viewer shows them, like the rest.
    """
    new = [(e, c) for e, c in zip(extents, labels, strict=True) if not _learned_window(e, tones)]
    integers, floats = ([(e, c) for e, c in new if e.integer == kind] for kind in (True, False))
    if integers and not all(extent.unit for extent, _ in floats):
        integers, floats = new, []  # one scale in two types
    fill = 0.85 if most else 0.25
    return tones._replace(
        integer_window=_window(integers, fill) if integers else tones.integer_window,
        float_window=_window(floats, fill) if floats else tones.float_window,
        window_source="most" if new and most else tones.window_source,
    )


def _vanishes(extent: Extent, window: Window) -> bool:
    """Floats in [0, 1] among counts, or 8-bit levels among 16-bit ones."""
    black, white = window
    suspect = not extent.integer or white - black > 2**15
    return suspect and extent.low < extent.high < black + (white - black) / 255


def _learned_window(extent: Extent, tones: Tones) -> Window | None:
    """The window of the image's own type, or else the other's, unless just one is for [0, 1]."""
    if extent.integer:
        floats = tones.float_window
        return tones.integer_window or (floats if floats and floats[1] > 2 else None)
    return tones.float_window or (None if extent.unit else tones.integer_window)


def _window(labelled: Sequence[tuple[Extent, int]], fill: float) -> Window:
    """A usual range that the images `fill`, or else their own, with headroom."""
    bounds = np.array([(extent.low, extent.high) for extent, _ in labelled])
    labels = np.array([label for _, label in labelled])
    spans = np.array([_without_outliers(bounds[labels == label]) for label in np.unique(labels)])
    low, high = float(spans[:, 0].min()), float(spans[:, 1].max())
    if low == high:  # flat images have no contrast to keep
        return 0, 1 if labelled[0][0].unit else 65535
    colour = all(extent.colour for extent, _ in labelled)  # photos, as arrays of another type
    for white in USUAL_WHITES:
        least = white / 16 if colour and white <= 255 else fill * white
        fits = low >= 0 and high <= white and high - low >= least
        if fits and not any(_vanishes(extent, (0, white)) for extent, _ in labelled):
            return 0, white
    return low - HEADROOM * (high - low), high + HEADROOM * (high - low)


def _without_outliers(bounds: np.ndarray) -> Window:
    """A class's lowest and highest level within Tukey's fences: one bad frame sets no window."""
    lows, highs = bounds.T
    low, high = np.quantile(lows, 0.1, method="higher"), np.quantile(highs, 0.9, method="lower")
    reach = 3 * abs(high - low)
    return lows[lows >= low - reach].min(), highs[highs <= high + reach].max()
