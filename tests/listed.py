"""Building small labelled inputs, and seeing how they are listed."""

import numpy as np
import torch
from PIL import Image

from unswayed.data.labelled.listing import list_data

_NOISE = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)


def save(root, names, pixels=_NOISE):
    """A picture under each of the `names`, which `|` separates. Returns `root`."""
    for name in names.split("|"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, None if (root / name).suffix else "JPEG")
    return root


def listed(data, **columns):
    return list_data(data, columns)


def spelt(names):
    numbers, spellings = names.numbered(torch.arange(len(names)))
    return [spellings[number] for number in numbers]


def rows(inventory, root):
    """Each row as `path=label`, with a `*` if it is held out."""
    return " ".join(
        f"{inventory.path(row).relative_to(root).as_posix()}={label}{'*' * inventory.held_out[row]}"
        for row, label in enumerate(spelt(inventory.labels))
    )
