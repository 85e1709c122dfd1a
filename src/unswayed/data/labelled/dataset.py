"""A torch data set of (image, label) or (image, label, group) items."""

import threading
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from unswayed.data.arrays import encoded, in_memory
from unswayed.data.labelled.inventory import Inventory, Spooled
from unswayed.data.labelled.names import named
from unswayed.data.pictures import InMemory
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

    def content(self, row: int) -> InMemory:
        image, _ = self.item(row)
        with _blaming(self.name(row)):
            return in_memory(image, self.name(row))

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
                content = encoded(in_memory(image, spooled.name(len(spooled))))
            spooled.store(content)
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
    if len(indexed) and encoded(indexed.content(0)) != encoded(indexed.content(0)):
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


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, TypeError, ValueError, KeyError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UnswayedError(f"Cannot read {name}: {cause}.") from error
