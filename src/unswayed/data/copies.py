"""`unswayed corrupt` and `unswayed stylize apply`: changed copies of image files."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from unswayed import storage
from unswayed.data.arrays import read_pixels
from unswayed.data.folders import find_pictures
from unswayed.data.parallel import refuse_unreadable
from unswayed.data.survey import survey
from unswayed.errors import UnswayedError
from unswayed.preprocessing import Tones


def change_pictures(source: Path, out: Path, change: Callable[[Tensor], Tensor]) -> int:
    """Write each picture of `source`, a file or a folder, to the same place under `out`, as PNG.

    `change` maps a uint8 batch to another. Nothing is written unless every file can be read and
    none would be overwritten. Returns the number of pictures.
    """
    if not source.exists():
        raise UnswayedError(f"{source} does not exist. Name an image or a folder of images.")
    root, files = (source, find_pictures(source)) if source.is_dir() else (source.parent, [source])
    if not files:
        raise UnswayedError(f"{source} holds no pictures. Name an image or a folder of images.")
    found = survey(files.__getitem__, len(files), Tones())
    refuse_unreadable(list(found.faults.values()))
    tones = found.tones(Tones(), np.zeros(len(files), int))
    targets: dict[Path, Path] = {}
    for file in files:
        target = out / file.relative_to(root).with_suffix(".png")
        if target in targets:
            raise UnswayedError(
                f"{targets[target]} and {file} would both become {target}. Rename one."
            )
        if target.exists():
            raise UnswayedError(f"{target} exists. Choose another --out: nothing is overwritten.")
        targets[target] = file
    for target, file in targets.items():
        content = io.BytesIO()
        pixels = change(read_pixels(file, tones, strict=False))[0].permute(1, 2, 0).cpu().numpy()
        Image.fromarray(pixels).save(content, "PNG", compress_level=1)
        storage.write_bytes(target, content.getvalue())
    return len(targets)
