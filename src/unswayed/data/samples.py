"""A picture's samples as they are stored: upright, and either 8-bit RGB or deep."""

import struct
from contextlib import suppress
from typing import IO, Any

import cv2
import numpy as np
from PIL import ExifTags, Image
from PIL import TiffImagePlugin as Tiff

from unswayed.data.levels import Deep, MisfitError

LIGHT = 204
"""What is visible of a transparent picture goes on black if its mean grey is above this."""

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO, _RGB = 0, 2
_UNSIGNED, _FLOAT = 1, 3
_SEPARATE_PLANES = 2

Samples = Image.Image | Deep


def from_pillow(stored: Image.Image, plain: bool) -> tuple[Samples, Image.Transpose | None]:
    """With the turn that makes it upright. `plain` is `Tones.plain_decoding`."""
    stored.load()  # which turns a TIFF upright, and removes its tag
    turn = _turn_upright(stored)
    if stored.mode.startswith(("I", "F")):
        levels = np.array(stored, dtype=np.float32)
        levels[levels == stored.info.get("transparency", np.nan)] = np.nan
        deep = Deep(levels, stored.mode != "F")
        return deep if plain else _positive(deep, getattr(stored, "tag_v2", {})), turn
    if not stored.has_transparency_data:
        return stored.convert("RGB"), turn
    layer = stored if stored.mode == "RGBA" else stored.convert("RGBA")
    page = Image.new("RGB", stored.size, "white" if plain or not _is_light(layer) else "black")
    page.paste(layer, mask=layer)
    return page, turn


def from_array(array: np.ndarray) -> Samples:
    """H×W, or H×W×C with 1 to 4 channels. A deep second or fourth one may be just a band."""
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint8:
        return Image.fromarray(array)
    integer = array.dtype.kind in "iub"
    if array.shape[2:] in ((2,), (4,)):
        white, alpha = np.iinfo(array.dtype).max if integer else 1, array[..., -1]
        deep = from_array(array[..., :-1])
        assert isinstance(deep, Deep)
        if not alpha.min() < alpha.max() == white:
            return deep
        if deep.levels.max() > white / 4 or not np.ptp(deep.levels):
            return Image.fromarray((array * (255 / white)).clip(0, 255).round().astype(np.uint8))
        levels = deep.levels.copy()
        levels[alpha == 0] = np.nan
        return Deep(levels, integer)
    with np.errstate(over="ignore"):
        return Deep(np.ascontiguousarray(array, np.float32), integer)


def tiff_tags(stream: IO[bytes]) -> Any:
    """Of the first frame, if `stream` is a TIFF, whether or not Pillow has a mode for it."""
    header, tags = stream.read(16), None
    if header.startswith(tuple(Tiff.PREFIXES)):
        # Pillow knows a BigTIFF only by its little-endian mark, and takes the byte order apart.
        mark = b"II+\0" + header[4:] if 43 in header[2:4] else header[:8]
        tags = Tiff.ImageFileDirectory_v2(mark, prefix=header[:2])
        stream.seek(tags.next)
        tags.load(stream)
    stream.seek(0)
    return tags


def is_deep_tiff(tags: Any) -> bool:
    """Whether it has samples that Pillow may narrow, wrap or refuse."""
    bits, kind = _sample_type(tags)
    photometric = tags.get(Tiff.PHOTOMETRIC_INTERPRETATION, 0)
    return photometric <= _RGB and (bits >= 16 or kind != _UNSIGNED)


def is_deep_colour(stored: Image.Image) -> bool:
    """Whether it may be in deep colour, of which Pillow keeps the high byte."""
    if stored.format == "JPEG2000":
        return stored.mode == "RGB"
    arguments = tile[0].args if (tile := getattr(stored, "tile", None)) else None
    if stored.format == "PNG":
        return arguments in ("RGB;16B", "RGBA;16B", "LA;16B")
    return stored.format == "PPM" and arguments == ("RGB", 65535)


def from_deep_colour(stream: IO[bytes]) -> Samples:
    stream.seek(0)
    array = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if array is None:
        raise ValueError("its samples do not decode")
    return from_array(array[..., [2, 1, 0, 3][: array.shape[2]]])


def from_deep_tiff(stream: IO[bytes], tags: Any) -> tuple[Samples, Image.Transpose | None]:
    """Through libtiff, as OpenCV scrambles separate planes."""
    import imagecodecs

    array = imagecodecs.tiff_decode(stream.read(), index=0)
    if array.ndim == 3 and tags.get(Tiff.PLANAR_CONFIGURATION) == _SEPARATE_PLANES:
        array = np.moveaxis(array, 0, -1)
    if array.shape[2:] > (4,):
        raise MisfitError(f"it has {array.shape[2]} bands. Save one or three of them")
    samples, turn = from_array(array), _UPRIGHT.get(tags.get(ExifTags.Base.Orientation))
    return _positive(samples, tags) if isinstance(samples, Deep) else samples, turn


def _sample_type(tags: Any) -> tuple[int, int]:
    return tags.get(Tiff.BITSPERSAMPLE, (1,))[0], tags.get(Tiff.SAMPLEFORMAT, (_UNSIGNED,))[0]


def _positive(deep: Deep, tags: Any) -> Deep:
    """Neither library inverts a deep white-is-zero TIFF."""
    if tags.get(Tiff.PHOTOMETRIC_INTERPRETATION) != _WHITE_IS_ZERO:
        return deep
    bits, kind = _sample_type(tags)
    white = {_UNSIGNED: 2 ** min(bits, 16) - 1, _FLOAT: 1}.get(kind, -1)
    return deep._replace(levels=white - deep.levels)


def _is_light(layer: Image.Image) -> bool:
    alpha = layer.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return False
    page = Image.new("L", layer.size)
    page.paste(layer.convert("L"), mask=alpha)
    visible, weight = (np.dot(part.histogram(), range(256)) for part in (page, alpha))
    return bool(255 * visible > LIGHT * weight)


def _turn_upright(stored: Image.Image) -> Image.Transpose | None:
    # ImageOps.exif_transpose also rewrites the other tags, and fails on odd ones.
    with suppress(SyntaxError, ValueError, struct.error):  # viewers ignore unreadable EXIF
        return _UPRIGHT.get(stored.getexif().get(ExifTags.Base.Orientation, 1))
    return None
