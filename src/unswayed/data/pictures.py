"""One picture, from a file or from memory, as a viewer shows it."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from PIL import Image, UnidentifiedImageError
from PIL import TiffImagePlugin as Tiff

from unswayed.data import samples
from unswayed.data.formats import FORMATS, is_unsupported
from unswayed.data.levels import Deep, MisfitError, require_fit, window_for
from unswayed.data.samples import Samples
from unswayed.errors import UnswayedError
from unswayed.preprocessing import Tones

T = TypeVar("T")
UNLEARNED = Tones()

_LARGE_PIXELS = 8_000_000
_JPEG_END = b"\xff\xd9"


class InMemory(NamedTuple):
    samples: Samples
    name: str


Content = str | Path | IO[bytes] | InMemory


class Decoded(NamedTuple):
    samples: Samples
    turn: Image.Transpose | None

    def shown(self, least_side: int | None, tones: Tones, strict: bool = True) -> Image.Image:
        """Unless `strict`, a deep image on another scale than the window's is clipped."""
        picture = self.samples
        if isinstance(picture, Deep):
            extent = picture.extent()
            if strict:
                require_fit(extent, tones)
            picture = picture.windowed(window_for(extent, tones))
        if least_side and min(picture.size) >= 2 * least_side:
            picture = picture.reduce(min(picture.size) // least_side)
        picture.info = {}
        return picture if self.turn is None else picture.transpose(self.turn)


def read_picture(
    content: Content, least_side: int | None = None, tones: Tones = UNLEARNED, strict: bool = True
) -> Image.Image:
    """The first frame of `content`: upright, opaque and in 8-bit RGB.

    With `least_side`, the picture is shrunk by a whole factor that leaves its shorter side at
    least that long, which spares most of a large JPEG's decoding. Colour profiles are not applied.
    The size limit is Pillow's, 179 million pixels, and is checked before decoding.
    """
    return decode(content, least_side, tones, lambda found: found.shown(least_side, tones, strict))


def decode(
    content: Content, least_side: int | None, tones: Tones, use: Callable[[Decoded], T]
) -> T:
    """What `use` makes of the samples. Only one large picture is in memory at a time."""
    with _blaming(content):
        if isinstance(content, InMemory):
            return use(_converted(content.samples, tones))
        with _opened(content) as stream:
            pixels, finish = _begin(stream, least_side, tones)
            if pixels <= _LARGE_PIXELS:
                return use(finish())
            return _thread_for_large(os.getpid()).submit(lambda: use(finish())).result()


def check_picture(path: Path) -> None:
    """Raise as `read_picture` would, without decoding a JPEG or PNG that is evidently whole."""
    with suppress(UnswayedError), _blaming(path), _opened(path) as stream:
        stored = Image.open(stream, formats=FORMATS)
        if stored.format == "PNG" and stored.mode != "I;16" and not samples.is_deep_colour(stored):
            stored.verify()
            return
        if stored.format == "JPEG":
            stream.seek(-len(_JPEG_END), os.SEEK_END)
            if stream.read() == _JPEG_END:
                return
    read_picture(path, least_side=1)


def _begin(
    stream: IO[bytes], least_side: int | None, tones: Tones
) -> tuple[int, Callable[[], Decoded]]:
    """From the header, how many pixels decoding will hold, and the function that does it."""
    tags = None if tones.plain_decoding else samples.tiff_tags(stream)
    if tags and samples.is_deep_tiff(tags):
        width, height = tags[Tiff.IMAGEWIDTH], tags[Tiff.IMAGELENGTH]
        if Image.MAX_IMAGE_PIXELS and width * height > 2 * Image.MAX_IMAGE_PIXELS:
            raise Image.DecompressionBombError
        return width * height, lambda: _deep_tiff(stream, tags, tones)
    stored = Image.open(stream, formats=FORMATS)
    whole = stored.width * stored.height
    if not tones.plain_decoding and samples.is_deep_colour(stored):
        return whole, lambda: _converted(samples.from_deep_colour(stream), tones)
    if least_side:
        stored.draft(None, (least_side, least_side))
    # A progressive JPEG is buffered at its full size, however small it comes out.
    pixels = whole if stored.info.get("progressive") else stored.width * stored.height
    return pixels, lambda: _converted(stored, tones)


def _deep_tiff(stream: IO[bytes], tags: Any, tones: Tones) -> Decoded:
    stored, turn = samples.from_deep_tiff(stream, tags)
    return _converted(stored, tones)._replace(turn=turn)


def _converted(stored: Samples, tones: Tones) -> Decoded:
    if isinstance(stored, Deep):
        return Decoded(stored, None)
    return Decoded(*samples.from_pillow(stored, tones.plain_decoding))


@contextmanager
def _opened(file: str | Path | IO[bytes]) -> Iterator[IO[bytes]]:
    # Given a path, Pillow maps uncompressed TIFFs into memory and scrambles rotated ones.
    named = isinstance(file, str | Path)
    if named and is_unsupported(str(file)):
        raise UnidentifiedImageError
    with Path(file).open("rb") if isinstance(file, str | Path) else nullcontext(file) as stream:
        yield stream


@contextmanager
def _blaming(content: Content) -> Iterator[None]:
    """Names `content` in whatever goes wrong."""
    name = content if isinstance(content, str | Path) else getattr(content, "name", "the image")
    try:
        yield
    except Exception as error:  # the decoders raise many kinds on damaged input
        raise UnswayedError(f"Cannot read {name}: {_explained(error)}.") from error


def _explained(error: Exception) -> str:
    if isinstance(error, MisfitError):
        return str(error)
    if isinstance(error, Image.DecompressionBombError):
        return f"it has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels. Scale it down"
    if isinstance(error, MemoryError) or "Insufficient memory" in str(error):  # as OpenCV says
        return "there is too little memory to decode it. Scale it down"
    if isinstance(error, UnidentifiedImageError):
        return (
            f"it is empty, damaged or in none of the formats {', '.join(FORMATS)}. "
            "Replace, convert or remove it"
        )
    cause = getattr(error, "strerror", None) or f"it is truncated or damaged ({error})"
    return f"{cause}. Replace or remove it"


@cache
def _thread_for_large(process: int) -> ThreadPoolExecutor:
    """Bounds memory. A lock would not, because glibc keeps what each thread frees for that thread.

    There is one for each process, since threads do not survive a fork.
    """
    return ThreadPoolExecutor(1, "unswayed-large")
