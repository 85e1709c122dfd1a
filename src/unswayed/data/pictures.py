"""One image file, as a viewer shows it."""

import os
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from unswayed.errors import UnswayedError

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")

_LARGE_PIXELS = 8_000_000
_JPEG_END = b"\xff\xd9"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_picture(file: str | Path | IO[bytes], least_side: int | None = None) -> Image.Image:
    """The first frame of `file`: upright, in 8-bit RGB, on white where it is transparent.

    With `least_side`, the picture is shrunk by a whole factor that leaves its shorter side at
    least that long, which spares most of a large JPEG's decoding. Colour profiles are not applied.
    The size limit is Pillow's, 179 million pixels, and is checked before decoding.
    """
    with _opened(file) as stored:
        whole = stored.size
        if least_side:
            stored.draft(None, (least_side, least_side))
        # A progressive JPEG is buffered at its full size, however small it comes out.
        width, height = whole if stored.info.get("progressive") else stored.size
        if width * height <= _LARGE_PIXELS:
            return _decode(stored, least_side)
        return _thread_for_large(os.getpid()).submit(_decode, stored, least_side).result()


def check_picture(path: Path) -> None:
    """Raise as `read_picture` would, without decoding a JPEG or PNG that is evidently whole."""
    with suppress(UnswayedError), _opened(path) as stored:
        if stored.format == "PNG":
            stored.verify()
            return
        if stored.format == "JPEG" and stored.fp:
            stored.fp.seek(-len(_JPEG_END), os.SEEK_END)
            if stored.fp.read() == _JPEG_END:
                return
    read_picture(path, least_side=1)


@contextmanager
def _opened(file: str | Path | IO[bytes]) -> Iterator[ImageFile]:
    """Opens `file`, and names it in whatever goes wrong while it is open."""
    name = file if isinstance(file, str | Path) else getattr(file, "name", "the image")
    try:
        # Given a path, Pillow maps uncompressed TIFFs into memory and scrambles rotated ones.
        with Path(file).open("rb") if isinstance(file, str | Path) else nullcontext(file) as stream:
            yield Image.open(stream, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise UnswayedError(
            f"Cannot read {name}: it has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. "
            "Scale it down."
        ) from error
    except UnidentifiedImageError as error:
        raise UnswayedError(
            f"Cannot read {name}: it is empty, damaged or in none of the formats "
            f"{', '.join(FORMATS)}. Replace, convert or remove it."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged input
        cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
        raise UnswayedError(f"Cannot read {name}: {cause}. Replace or remove it.") from error


@cache
def _thread_for_large(process: int) -> ThreadPoolExecutor:
    """Bounds memory. A lock would not, because glibc keeps what each thread frees for that thread.

    There is one for each process, since threads do not survive a fork.
    """
    return ThreadPoolExecutor(1, "unswayed-large")


def _decode(stored: ImageFile, least_side: int | None) -> Image.Image:
    stored.load()
    return as_shown(stored, least_side)


def as_shown(stored: Image.Image, least_side: int | None = None) -> Image.Image:
    """What `read_picture` does, for a picture that is already open. It is left unchanged."""
    turn = _turn_upright(stored)
    picture = _in_rgb(stored)
    if least_side and min(picture.size) >= 2 * least_side:
        picture = picture.reduce(min(picture.size) // least_side)
    picture.info = {}
    return picture if turn is None else picture.transpose(turn)


def _turn_upright(stored: Image.Image) -> Image.Transpose | None:
    # ImageOps.exif_transpose also rewrites the other tags, and fails on odd ones.
    with suppress(SyntaxError, ValueError, struct.error):  # viewers ignore unreadable EXIF
        return _UPRIGHT.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _in_rgb(stored: Image.Image) -> Image.Image:
    if stored.mode.startswith(("I", "F")):  # deep greys, which `convert` would clip at 255
        white = 1.0 if stored.mode == "F" else 65535.0
        levels = np.array(stored, dtype=np.float32)
        levels[np.isnan(levels) | (levels == stored.info.get("transparency", white))] = white
        levels *= 255 / white
        grey = levels.clip(0, 255, out=levels).round(out=levels).astype(np.uint8)
        return Image.fromarray(grey).convert("RGB")
    if stored.has_transparency_data:
        layer = stored if stored.mode == "RGBA" else stored.convert("RGBA")
        page = Image.new("RGB", stored.size, "white")
        page.paste(layer, mask=layer)
        return page
    return stored.convert("RGB")
