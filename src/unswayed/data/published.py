"""MNIST, CIFAR-10 and CIFAR-100: from torchvision's files, a download, or Parquet."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path

from unswayed import storage
from unswayed.data.examples import Collection, Examples
from unswayed.errors import UnswayedError


class PublishedDataset(NamedTuple):
    title: str
    reader: str
    """Its class in torchvision."""
    layout: str
    side: int
    class_count: int

    def read(self, root: Path | None) -> Collection:
        """From `root`, or else from the user's cache, downloading on first use."""
        if root is None:
            cache = user_cache_path("unswayed")
            with storage.writing(lock := cache / f"{self.reader}.lock"), FileLock(lock):
                return self._read_torchvision(cache, download=True)
        if not any(root.glob("*.parquet")) and not any(root.glob("*/train*.parquet")):
            return self._read_torchvision(root, download=False)
        from unswayed.data.parquet import read_parquet

        found = read_parquet(root)
        height, width = found.train.source.size
        if (len(found.classes), height, width) != (self.class_count, self.side, self.side):
            raise UnswayedError(
                f"{root} is not {self.title}: it has {len(found.classes)} classes of "
                f"{width}×{height} images, not {self.class_count} of {self.side}×{self.side}. "
                "Check --data."
            )
        return found

    def _read_torchvision(self, root: Path, download: bool) -> Collection:
        from torchvision import datasets

        reader = getattr(datasets, self.reader)
        try:
            train, test = (reader(root, train, download=download) for train in (True, False))
        except Exception as error:  # torchvision lets network, archive and parsing errors through
            problem = (
                f"Could not download {self.title} into {root}"
                if download
                else f"{root} does not hold a readable copy of {self.title}"
            )
            reason = str(error).partition("\n")[0].partition(". You can use")[0]
            raise UnswayedError(
                f"{problem} ({reason}). Give --data a folder that holds {self.layout}, or "
                "Hugging Face's train*.parquet and test*.parquet files."
            ) from error
        classes = tuple(name.partition(" - ")[0] for name in train.classes)  # MNIST has "0 - zero"
        return Collection(_examples(train), _examples(test), classes)


def _examples(dataset: Any) -> Examples:
    images = torch.as_tensor(dataset.data)
    images = images[:, None] if images.dim() == 3 else images.permute(0, 3, 1, 2)
    return Examples.of(images, torch.as_tensor(dataset.targets))


MNIST = PublishedDataset(
    "MNIST", "MNIST", "MNIST/raw/ with the four unpacked *-ubyte files", 28, 10
)
CIFAR10 = PublishedDataset("CIFAR-10", "CIFAR10", "the unpacked cifar-10-batches-py/", 32, 10)
CIFAR100 = PublishedDataset("CIFAR-100", "CIFAR100", "the unpacked cifar-100-python/", 32, 100)


def mnist_sample() -> Collection:
    """The MNIST digits that ship in the package, with every non-zero pixel white."""
    with np.load(Path(__file__).with_name("mnist_sample") / "digits.npz") as arrays:
        train, test = (
            Examples.of(
                torch.from_numpy(np.unpackbits(arrays[f"{split}_bits"]) * 255).view(-1, 1, 28, 28),
                torch.from_numpy(arrays[f"{split}_labels"]).long(),
            )
            for split in ("train", "test")
        )
    return Collection(train, test, tuple("0123456789"))
