"""An audit's two files: a page that loads nothing else, and its record."""

import io
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image
from torch import Tensor

from unswayed import storage
from unswayed.audit import findings, measures
from unswayed.errors import UnswayedError
from unswayed.evaluation import intervals
from unswayed.report.page import embedded, render

PAGE, RECORD = "audit.html", "audit.json"
GENERATOR = "Unswayed audit"
"""Both files say this within their first `OPENING` bytes, and no other file is replaced."""
OPENING = 200
THUMBNAIL = (96, 96)


def check_destination(folder: Path) -> None:
    with storage.writing(folder / PAGE), tempfile.TemporaryFile(dir=folder):
        for path in (folder / PAGE, folder / RECORD):
            if path.exists():
                with path.open("rb") as file:
                    opening = file.read(OPENING)
                if not (b"generator" in opening and f'"{GENERATOR}"'.encode() in opening):
                    raise UnswayedError(
                        f"{path} is not an earlier audit's. Move it, or choose another --out."
                    )


def write_audit(
    folder: Path, record: storage.Json, versions: Mapping[str, Tensor], mistaken: Sequence[Tensor]
) -> Path:
    """`versions` shows what each probe does, and `mistaken` has images for each confusion."""
    page = render(
        "audit.html", record=record, versions=versions, mistaken=mistaken, generator=GENERATOR,
        words=findings, audit=measures, intervals=intervals, thumbnail=_thumbnail,
    )  # fmt: skip
    check_destination(folder)
    storage.write_bytes(folder / PAGE, page)
    storage.write_json(folder / RECORD, {"generator": GENERATOR} | record)
    return folder / PAGE


def _thumbnail(pixels: Tensor) -> str:
    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    picture.thumbnail(THUMBNAIL)
    content = io.BytesIO()
    picture.save(content, "PNG")
    return embedded(content.getvalue(), "png")
