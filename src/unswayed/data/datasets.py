"""A user's own torch data sets, read into memory."""

import operator
from typing import Any

import torch
from torch.utils.data import Dataset, IterableDataset

from unswayed.data.arrays import in_memory, read_pixels
from unswayed.data.examples import Collection, Examples
from unswayed.errors import UnswayedError

Datasets = tuple[Dataset[Any], Dataset[Any]]
"""Training and test sets of (image, class number) pairs."""


def read_datasets(train: Dataset[Any], test: Dataset[Any]) -> Collection:
    """Class names come from `train.classes`, where it has them, as torchvision's sets do."""
    parts = _read(train, "training"), _read(test, "test")
    count = max(int(part.labels.max()) for part in parts) + 1
    classes = tuple(map(str, getattr(train, "classes", range(count))))
    if len(classes) < count or tuple(map(str, getattr(test, "classes", classes))) != classes:
        raise UnswayedError("The training and test sets must number the same classes alike.")
    return Collection(*parts, classes)


def _read(dataset: Any, split: str) -> Examples:
    iterable = isinstance(dataset, IterableDataset)
    images, labels = [], []
    for row, item in enumerate(dataset if iterable else (dataset[i] for i in range(len(dataset)))):
        try:
            image, label = item
            images.append(read_pixels(in_memory(image, f"item {row} of the {split} set"))[0])
            labels.append(operator.index(label))
            if images[-1].shape != images[0].shape or labels[-1] < 0:
                raise ValueError("images must be one size, and labels at least 0")
        except (TypeError, ValueError) as error:
            raise UnswayedError(
                f"Item {row} of the {split} set is not a usable (image, class number) pair: "
                f"{error}."
            ) from error
    if not images:
        raise UnswayedError(f"The {split} set is empty.")
    return Examples.of(torch.stack(images), torch.tensor(labels))
