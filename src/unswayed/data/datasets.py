"""A user's own data sets in place of a published one, read into memory."""

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import Dataset

from unswayed.data.arrays import read_pixels
from unswayed.data.examples import Collection, Examples
from unswayed.data.labelled.items import Items
from unswayed.errors import UnswayedError

Datasets = tuple[Dataset[Any], Dataset[Any]]
"""Training and test sets of (image, class number) pairs."""


def read_datasets(train: Dataset[Any], test: Dataset[Any]) -> Collection:
    """The class numbers are kept. Their names come from `train`, where it has them."""
    (first, names), (second, test_names) = _read(train, "training"), _read(test, "test")
    count = max(int(part.labels.max()) for part in (first, second)) + 1
    classes = names or tuple(map(str, range(count)))
    if len(classes) < count or (test_names or classes) != classes:
        raise UnswayedError("The training and test sets must number the same classes alike.")
    return Collection(first, second, classes)


def _read(dataset: Any, split: str) -> tuple[Examples, tuple[str, ...]]:
    items = Items(dataset, f"the {split} set", {})
    images, labels, names = [], [], getattr(dataset, "classes", ())
    for number, item in enumerate(items):
        try:
            if isinstance(item, Mapping):
                columns, row = items.unpack(item)
                label, names = row[columns.roles["label"]], columns.classes
            else:
                _, label = item
            images.append(read_pixels(items.picture(item, number))[0])
            labels.append(operator.index(label))
            if images[-1].shape != images[0].shape or labels[-1] < 0:
                raise ValueError("images must be one size, and labels at least 0")
        except (TypeError, ValueError) as error:
            raise UnswayedError(
                f"Item {number} of the {split} set is not a usable (image, class number) pair: "
                f"{error}."
            ) from error
    if not images:
        raise UnswayedError(f"The {split} set is empty.")
    return Examples.of(torch.stack(images), torch.tensor(labels)), tuple(map(str, names))
