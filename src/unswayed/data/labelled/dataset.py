"""A torch data set of (image, label) or (image, label, group) items."""

import io
import threading
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from unswayed.data.datasets import as_rgb
from unswayed.data.labelled.inventory import Inventory, Spooled
from unswayed.data.labelled.names import named
from unswayed.data.pictures import as_shown
from unswayed.errors import UnswayedError

_TITLE = "the data set"


class Indexed(Inventory):
    """Asks the data set for each picture when it is needed."""

    def __init__(self, dataset: Any) -> None:
        super().__init__()
        self._dataset = dataset
        self._lock = threading.Lock()  # a data set may share one open file among its items

    def item(self, row: int) -> tuple[Any, dict[str, Any]]:
        with self._lock, _blaming(self.name(row)):
            return _unpack(self._dataset[row])

    def picture(self, row: int, least_side: int) -> Image.Image:
        image, _ = self.item(row)
        with _blaming(self.name(row)):
            return _as_picture(image, least_side)

    def name(self, row: int) -> str:
        return f"item {row} of {_TITLE}"


def list_dataset(dataset: Any) -> Inventory:
    """Class names come from `dataset.classes`, where it has them, as torchvision's sets do."""
    classes = _classes_of(dataset)

    def add(inventory: Inventory, cells: dict[str, Any]) -> None:
        place = f"Item {len(inventory)} of {_TITLE}"
        inventory.add(place, cells | {"label": named(cells["label"], classes, place)})
        if len(inventory.groups) not in (0, len(inventory)):
            raise UnswayedError(f"Only some items of {_TITLE} have a group. Give all or none one.")

    if isinstance(dataset, IterableDataset):
        spooled = Spooled()
        spooled.labels.declare(classes, "The data set")
        spooled.begin(_TITLE)
        for item in dataset:
            with _blaming(spooled.name(len(spooled))):
                image, cells = _unpack(item)
                _as_picture(image).save(content := io.BytesIO(), "PNG", compress_level=1)
            spooled.store(content.getvalue())
            add(spooled, cells)
        return spooled

    if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")):
        raise UnswayedError(
            f"The data cannot be a {type(dataset).__name__}. Give a path, a torch Dataset that "
            "has a length, or an IterableDataset."
        )
    indexed = Indexed(dataset)
    indexed.labels.declare(classes, "The data set")
    for row in range(len(dataset)):
        add(indexed, indexed.item(row)[1])
    if len(indexed) and indexed.picture(0, 256) != indexed.picture(0, 256):
        indexed.notes.append(
            "The data set changes its images at random, so they cannot be recognised if they "
            "come again. Leave out its augmentation."
        )
    return indexed


def _classes_of(dataset: Any) -> list[object]:
    if isinstance(dataset, Subset) and not hasattr(dataset, "classes"):
        return _classes_of(dataset.dataset)
    if isinstance(dataset, ConcatDataset) and not hasattr(dataset, "classes"):
        first, *rest = map(_classes_of, dataset.datasets)
        if any(classes != first for classes in rest):
            raise UnswayedError(
                "The joined data sets number their classes differently. Give them one at a time."
            )
        return first
    return list(getattr(dataset, "classes", ()))


def _unpack(item: Any) -> tuple[Any, dict[str, Any]]:
    if isinstance(item, Mapping):
        cells = {role: item[role] for role in ("group", "split") if role in item}
        image, cells["label"] = item["image"], item["label"]
    elif isinstance(item, tuple | list) and len(item) in (2, 3):
        image, cells = item[0], dict(zip(("label", "group"), item[1:], strict=False))
    else:
        raise TypeError("an item is (image, label) or (image, label, group)")
    for role, value in cells.items():
        if np.prod(np.shape(value)) != 1:
            raise ValueError(f"an image has one {role}, a name or a number")
        cells[role] = value.item() if isinstance(value, Tensor) else np.asarray(value).item()
    return image, cells


def _as_picture(image: Any, least_side: int | None = None) -> Image.Image:
    if isinstance(image, Tensor):
        image = as_rgb(image).permute(1, 2, 0).cpu().numpy()
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.shape[2:] < (5,):
        image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
    if not isinstance(image, Image.Image):
        raise TypeError("an image is a Pillow image, a C×H×W tensor or a uint8 H×W×C array")
    return as_shown(image, least_side)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, ValueError, KeyError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UnswayedError(f"Cannot read {name}: {cause}.") from error
