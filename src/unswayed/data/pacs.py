"""PACS (Li, Yang, Song and Hospedales, 2017): seven classes in four domains."""

from pathlib import Path

import torch

from unswayed.data.examples import Examples
from unswayed.data.files import ImageFiles
from unswayed.data.folders import FileList, class_folders, index_classes
from unswayed.errors import UnswayedError

DOMAINS = ("photo", "art_painting", "cartoon", "sketch")
LEAST_CROP_AREA = 0.5
"""Its objects fill the frame, and a small crop would miss their shape."""


def read_pacs(root: Path, size: int) -> tuple[Examples, tuple[str, ...]]:
    """Every image of `<domain>/<class>/`, grouped by its place in `DOMAINS`, and the classes."""
    if missing := [domain for domain in DOMAINS if not (root / domain).is_dir()]:
        raise UnswayedError(
            f"{root} has no {missing[0]}/ folder. Give --data the folder of PACS, which holds "
            f"{', '.join(DOMAINS)}, each with class folders."
        )
    classes = tuple(class_folders(root / DOMAINS[0]))
    indexes = [index_classes(root / domain, classes) for domain in DOMAINS]
    paths = (index.files[row] for index in indexes for row in range(len(index.files)))
    files = FileList(root, (path.relative_to(root).as_posix() for path in paths))
    source = ImageFiles(files, size, crop_pct=1, least_area=LEAST_CROP_AREA)
    domains = [torch.full_like(index.labels, number) for number, index in enumerate(indexes)]
    return Examples.of(source, torch.cat([i.labels for i in indexes]), torch.cat(domains)), classes
