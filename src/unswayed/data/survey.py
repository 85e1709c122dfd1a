"""One pass over a data set's pictures: their digests, faults and ranges of levels."""

import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from unswayed.data.levels import (
    Deep,
    Extent,
    MisfitError,
    is_clipped,
    require_fit,
    window_for,
    with_windows,
)
from unswayed.data.parallel import attempts
from unswayed.data.pictures import Content, Decoded, decode
from unswayed.data.signatures import signature
from unswayed.errors import UnswayedError, listing
from unswayed.preprocessing import Tones

DIGEST_SIDE = 256
"""Digests are stored in model folders, so changing this makes learned images look new."""
FLAT = 3
"""A picture that spans fewer of the 256 levels than this is blank."""


@dataclass(frozen=True)
class Survey:
    """Keys and positions are rows."""

    digests: np.ndarray
    """One int64 a picture, from its pixels alone."""
    signatures: np.ndarray
    """For `find_objects`."""
    faults: dict[int, str]
    extents: dict[int, Extent]
    """Of the deep pictures."""

    def tones(self, tones: Tones, labels: np.ndarray, held_out: np.ndarray | None = None) -> Tones:
        """`tones`, with the windows that it lacks chosen from the training pictures, if any."""
        training = [row for row in self.extents if held_out is None or not held_out[row]]
        for rows in (training, list(self.extents)):
            extents, most = [self.extents[row] for row in rows], 2 * len(self.extents) > len(labels)
            tones = with_windows(tones, extents, labels[rows].tolist(), most)
        return tones

    def clipped(self, tones: Tones) -> list[int]:
        """The deep pictures that reach well beyond their window."""
        return [row for row, e in self.extents.items() if is_clipped(e, window_for(e, tones))]

    def require_room(self, tones: Tones, labels: np.ndarray, name: Callable[[int], str]) -> None:
        """Refuse a window that was chosen earlier, if it clips most of a class. −1 is no class."""
        rows = np.array([row for row in self.clipped(tones) if labels[row] >= 0], int)
        totals = np.bincount(labels[labels >= 0])
        rows = rows[2 * np.bincount(labels[rows])[labels[rows]] > totals[labels[rows]]]
        if len(rows) and tones.window_source != "user" and not tones.plain_decoding:
            extents = [self.extents[row] for row in rows]
            black, white = window_for(extents[0], tones)
            low, high = (
                min(black, *(e.low for e in extents)),
                max(white, *(e.high for e in extents)),
            )
            raise UnswayedError(
                f"{name(rows[0])} has the levels {extents[0]}, and the model reads {black:,.6g} to "
                f"{white:,.6g} as black to white. Most of its class would be clipped. Widen that "
                f"first: unswayed rebuild MODEL --window {low:.6g} {high:.6g}"
            )

    def misfits(self, tones: Tones) -> dict[int, str]:
        """The deep pictures that `tones` cannot show, each with the reason."""
        found = {}
        for row, extent in self.extents.items():
            try:
                require_fit(extent, tones)
            except MisfitError as misfit:
                found[row] = str(misfit)
        return found

    def require_distinct(
        self, tones: Tones, labels: np.ndarray, name: Callable[[int], str]
    ) -> None:
        """Refuse a reading that leaves most pictures blank, or the same in several classes."""
        readable = [row for row in range(len(labels)) if row not in self.faults]
        misfits = self.misfits(tones)
        if 2 * len(misfits) > len(readable):
            row, why = next(iter(misfits.items()))
            raise UnswayedError(f"Most of these images would be blank. Take {name(row)}: {why}.")
        looks = self.digests.copy()
        for row, extent in self.extents.items():
            with suppress(MisfitError):
                black, white = window_for(extent, tones)
                low, high = (np.clip((end - black) / (white - black), 0, 1) for end in extent[:3:2])
                if 255 * (high - low) < FLAT:
                    looks[row] = round(255 * low / FLAT)
        commonest, count = Counter(looks[readable].tolist()).most_common(1)[0]
        alike = [row for row in readable if looks[row] == commonest]
        if count >= 4 and 2 * count > len(readable) and len(set(labels[alike])) > 1:
            cause = "They are blank, fully transparent, or copies. Only a first frame is read."
            if commonest != self.digests[alike[0]]:
                extent = self.extents[alike[0]]
                black, white = window_for(extent, tones)
                cause = (
                    f"The first has the levels {extent}, and {black:,.6g} to {white:,.6g} are "
                    "black to white. Save all on one scale, with NaN for missing pixels."
                )
            raise UnswayedError(
                f"{count:,} of the {len(readable):,} images read as the same picture, in several "
                f"classes: {listing([name(row) for row in alike], 3)}. {cause}"
            )


def survey(content: Callable[[int], Content], count: int, tones: Tones) -> Survey:
    def examine(decoded: Decoded) -> tuple[int, np.ndarray, Extent | None]:
        deep = decoded.samples if isinstance(decoded.samples, Deep) else None
        extent = deep.extent() if deep else None
        if deep and extent and not tones.plain_decoding:
            # Neither digest nor signature may depend on a model's window.
            own = with_windows(Tones(), [extent], [0])
            picture = decoded.shown(DIGEST_SIDE, own, strict=False)
            digest = _digest((deep.levels.shape, decoded.turn), deep.levels.tobytes())
        else:
            picture = decoded.shown(DIGEST_SIDE, tones, strict=False)
            digest = _digest(picture.size, picture.tobytes())
        return digest, signature(picture), extent

    blank = signature(Image.new("RGB", (1, 1)))
    found = Survey(np.zeros(count, np.int64), np.zeros((count, len(blank)), blank.dtype), {}, {})
    outcomes = attempts(lambda row: decode(content(row), DIGEST_SIDE, tones, examine), count)
    for row, outcome in enumerate(outcomes):
        if isinstance(outcome, UnswayedError):
            found.faults[row] = str(outcome)
        else:
            found.digests[row], found.signatures[row], extent = outcome
            if extent:
                found.extents[row] = extent
    return found


def _digest(shape: object, pixels: bytes) -> int:
    digest = hashlib.sha256(repr(shape).encode())
    digest.update(pixels)
    return int.from_bytes(digest.digest()[:8], signed=True)
