"""MNIST, CIFAR-10 and CIFAR-100: from torchvision's files, a download, Parquet or folders."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from platformdirs import user_cache_path

from unswayed import storage
from unswayed.data.examples import Collection, Examples
from unswayed.errors import UnswayedError

_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100 = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly
    camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile
    cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo keyboard lamp
    lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain mouse mushroom
    oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain plate poppy porcupine
    possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk skyscraper snail snake
    spider squirrel streetcar sunflower sweet_pepper table tank telephone television tiger tractor
    train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""


class PublishedDataset(NamedTuple):
    title: str
    reader: str
    """Its class in torchvision."""
    folder: str
    """Where torchvision keeps its unpacked files."""
    side: int
    classes: tuple[str, ...]
    """In the order of their official numbers."""

    def read(self, root: Path | None) -> Collection:
        """From `root`, or else from the user's cache, downloading on first use."""
        if root is None:
            cache = user_cache_path("unswayed")
            with storage.writing(lock := cache / f"{self.reader}.lock"), FileLock(lock):
                return self._read_torchvision(cache, download=True)
        from unswayed.data import held

        if any(root.glob("*.parquet")) or held.find_shards(root, "train"):
            found = held.read_parquet(root)
        elif not (root / self.folder).is_dir() and (folders := held.find_split_folders(root)):
            found = held.read_folders(folders, self.classes)
        else:
            return self._read_torchvision(root, download=False)
        height, width = found.train.source.size
        if (len(found.classes), height, width) != (len(self.classes), self.side, self.side):
            raise UnswayedError(
                f"{root} is not {self.title}: it has {len(found.classes)} classes of "
                f"{width}×{height} images, not {len(self.classes)} of {self.side}×{self.side}. "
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
                f"{problem} ({reason}). Give --data a folder that holds the unpacked "
                f"{self.folder}/, Hugging Face's train*.parquet and test*.parquet files, or "
                "train/<class>/ and test/<class>/."
            ) from error
        classes = tuple(name.partition(" - ")[0] for name in train.classes)  # MNIST has "0 - zero"
        return Collection(_examples(train), _examples(test), classes)


def _examples(dataset: Any) -> Examples:
    images = torch.as_tensor(dataset.data)
    images = images[:, None] if images.dim() == 3 else images.permute(0, 3, 1, 2)
    return Examples.of(images, torch.as_tensor(dataset.targets))


MNIST = PublishedDataset("MNIST", "MNIST", "MNIST/raw", 28, tuple("0123456789"))
CIFAR10 = PublishedDataset(
    "CIFAR-10", "CIFAR10", "cifar-10-batches-py", 32, tuple(_CIFAR10.split())
)
CIFAR100 = PublishedDataset(
    "CIFAR-100", "CIFAR100", "cifar-100-python", 32, tuple(_CIFAR100.split())
)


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
    return Collection(train, test, MNIST.classes)
