"""Which files are pictures."""

from pathlib import Path

import pillow_heif
from PIL import Image

pillow_heif.register_heif_opener(thumbnails=False)

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "HEIF", "JPEG2000")
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff", ".bmp"),
    *(".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k"),
)
UNSUPPORTED_SUFFIXES = (
    *(".dcm", ".dicom", ".nii", ".nii.gz", ".fits", ".exr", ".hdr", ".jxl", ".psd", ".svg", ".tga"),
    *(".ico", ".pcx", ".qoi", ".dds", ".eps", ".pdf", ".raw", ".dng", ".cr2", ".cr3", ".nef"),
    *(".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"),
)
"""Of pictures that cannot be read. A camera's raw file would open as its TIFF thumbnail."""


def has_picture_suffix(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_unsupported(name: str) -> bool:
    return name.lower().endswith(UNSUPPORTED_SUFFIXES)


def is_picture(path: Path) -> bool:
    """By its suffix or, where that says nothing, by its header."""
    if has_picture_suffix(path.name):
        return True
    try:
        if is_unsupported(path.name) or not path.is_file():  # opening a pipe would block
            return False
        with Image.open(path, formats=FORMATS):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
