"""An audit's two files: a page that loads nothing else, and its record."""

import io
import tempfile
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from unswayed import storage
from unswayed.audit import probes, shortcuts, wording
from unswayed.audit.findings import findings
from unswayed.audit.result import Audit
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError
from unswayed.evaluation import intervals
from unswayed.report.page import embedded, render
from unswayed.transforms.shapeless import SHAPELESS

PAGE, RECORD = "audit.html", "audit.json"
FORMAT = 1
"""Of audit.json, which does not change with that of stored models."""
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


def write_audit(audit: Audit) -> None:
    found, folder = audit.measurements, audit.report.parent
    page = render(
        "audit.html", audit=audit, found=found, findings=findings(found, audit.checks),
        versions=_versions(found.sample[:4]), generator=GENERATOR, words=wording,
        shortcuts=shortcuts, intervals=intervals, thumbnail=_thumbnail,
    )  # fmt: skip
    check_destination(folder)
    storage.write_bytes(audit.report, page)
    storage.write_json(folder / RECORD, {"format": FORMAT, "generator": GENERATOR} | audit.record)


def _versions(shown: Examples) -> dict[str, Tensor]:
    """A few images as each probe alters them, each with the next for its donor."""
    donors = shown[torch.arange(len(shown)).roll(-1)]
    versions = {"original": shown.images()}
    for cue in SHAPELESS:
        versions[cue] = torch.cat(list(probes.shapeless(shown, cue)))
        versions[f"{cue} swapped"] = torch.cat(list(probes.swapped(shown, donors, cue)))
    return versions


def _thumbnail(pixels: Tensor) -> str:
    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    picture.thumbnail(THUMBNAIL)
    content = io.BytesIO()
    picture.save(content, "PNG")
    return embedded(content.getvalue(), "png")
