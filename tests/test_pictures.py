import io
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from unswayed.data import pictures
from unswayed.data.pictures import check_picture, read_picture
from unswayed.errors import UnswayedError

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUARTERS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8).repeat(16, 0).repeat(24, 1)
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def encoded(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, format, **options
    )
    return file.getvalue()


def shown(content, **options):
    picture = read_picture(io.BytesIO(content), **options)
    assert picture.mode == "RGB"
    return np.asarray(picture).astype(int)


def assert_shows_quarters(pixels):
    assert pixels.shape == QUARTERS.shape
    assert np.abs(pixels - QUARTERS)[8::16, 12::24].max() <= 6


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[(format, "RGB") for format in ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM")],
        *[(format, "RGB") for format in ("AVIF", "HEIF", "JPEG2000", "MPO")],
        *[("JPEG", "CMYK"), ("TIFF", "CMYK"), ("PNG", "P"), ("GIF", "P"), ("PNG", "RGBA")],
    ],
)
def test_colours_survive_each_format_and_mode(tmp_path, format, mode):
    path = tmp_path / "whatever.jpg"
    path.write_bytes(encoded(Image.fromarray(QUARTERS).convert(mode), format, quality=95))
    check_picture(path)
    assert_shows_quarters(np.asarray(read_picture(path)).astype(int))


@pytest.mark.parametrize(
    ("format", "levels"),
    [
        ("PNG", np.array([[0, 51, 255]], np.uint8)),
        ("PNG", np.array([[0, 13107, 65535]], np.uint16)),
        ("TIFF", np.array([[0, 13107, 65535]], "<u2")),
        ("TIFF", np.array([[0, 13107, 65535]], ">u2")),
        ("PPM", np.array([[0, 13107, 65535]], np.int32)),
        ("TIFF", np.array([[-0.1, 0.2, np.nan]], np.float32)),
    ],
)
def test_greys_of_any_depth_span_black_to_white(format, levels):
    assert shown(encoded(levels, format)).tolist() == [[[0] * 3, [51] * 3, [255] * 3]]


def test_transparent_parts_show_a_white_page():
    rgba = np.array([[(*RED, 0), (0, 0, 0, 51), (*BLUE, 255)]], np.uint8)
    assert shown(encoded(rgba, "PNG")).tolist() == [[[*WHITE], [204] * 3, [*BLUE]]]
    grey_alpha = np.array([[(0, 0), (0, 51)]], np.uint8)
    assert shown(encoded(grey_alpha, "PNG")).tolist() == [[[*WHITE], [204] * 3]]
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([*RED, *BLUE])
    assert shown(encoded(palette, "PNG", transparency=0)).tolist() == [[[*WHITE], [*BLUE]]]
    deep = np.array([[0, 13107]], np.uint16)
    assert shown(encoded(deep, "PNG", transparency=0)).tolist() == [[[*WHITE], [51] * 3]]


# How a camera stores an upright scene under each of EXIF's orientations.
STORED = {
    1: QUARTERS,
    2: QUARTERS[:, ::-1],
    3: QUARTERS[::-1, ::-1],
    4: QUARTERS[::-1],
    5: QUARTERS.swapaxes(0, 1),
    6: np.rot90(QUARTERS),
    7: QUARTERS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(QUARTERS, -1),
}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_every_orientation_comes_out_upright(tmp_path, format, mode):
    for orientation, stored in STORED.items():
        exif = Image.Exif()
        exif[0x0112] = orientation
        image = Image.fromarray(stored).convert("RGB" if format == "JPEG" else mode)
        image.save(tmp_path / "turned", format, exif=exif.tobytes(), quality=95)
        assert_shows_quarters(np.asarray(read_picture(tmp_path / "turned")).astype(int))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_unreadable_exif_does_not_hide_the_picture(format):
    assert_shows_quarters(shown(encoded(QUARTERS, format, exif=b"Exif\0\0nonsense", quality=95)))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_shrinking_keeps_the_side_asked_for(format):
    content = encoded(QUARTERS.repeat(16, 0).repeat(16, 1), format)
    assert_shows_quarters(shown(content, least_side=32))
    assert 100 <= len(shown(content, least_side=100)) < 200
    assert len(shown(content, least_side=257)) == 512


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("read", [read_picture, check_picture])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF"])
@pytest.mark.parametrize("kept", [0, 0.002, 0.5, 0.95])
def test_an_empty_or_truncated_file_is_named(tmp_path, read, format, kept):
    content = encoded(NOISE, format)
    path = tmp_path / "cut.img"
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(UnswayedError, match=r"cut\.img.*(empty|truncated).*remove"):
        read(path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UnswayedError, match=r"gone\.png: No such file"):
        read_picture(tmp_path / "gone.png")


def test_the_check_decodes_only_what_is_suspicious(tmp_path, monkeypatch):
    (tmp_path / "whole.jpg").write_bytes(encoded(NOISE, "JPEG"))
    (tmp_path / "whole.png").write_bytes(encoded(NOISE, "PNG"))
    (tmp_path / "trailer.jpg").write_bytes(encoded(NOISE, "JPEG") + b"a camera's notes")
    decoded = []
    monkeypatch.setattr(
        pictures, "read_picture", lambda path, **_: decoded.append(path) or read_picture(path)
    )
    for path in tmp_path.iterdir():
        check_picture(path)
    assert decoded == [tmp_path / "trailer.jpg"]


@pytest.mark.parametrize("read", [read_picture, check_picture])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, read):
    content = bytearray(encoded(NOISE, "PNG"))
    content[16:24] = struct.pack(">II", 20_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "vast.png").write_bytes(content)
    with pytest.raises(UnswayedError, match=r"vast\.png: it has over 178,956,970 pixels"):
        read(tmp_path / "vast.png")


def test_large_pictures_share_one_thread_and_their_faults_are_named(monkeypatch):
    threads, decode = set(), pictures._converted
    monkeypatch.setattr(pictures, "_LARGE_PIXELS", 1000)
    monkeypatch.setattr(
        pictures,
        "_converted",
        lambda *args: threads.add(threading.current_thread()) or decode(*args),
    )
    content = encoded(NOISE, "PNG")
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(pixels, NOISE) for pixels in pool.map(shown, [content] * 8))
    shown(encoded(NOISE, "JPEG", progressive=True), least_side=8)
    with pytest.raises(UnswayedError, match="truncated"):
        shown(content[:2000])
    assert len(threads) == 1
