"""The published robustness test sets: CIFAR-100-C, ImageNet-C and ImageNet-R.

Hendrycks and Dietterich (2019), and Hendrycks et al. (2021). Each reader keeps only the classes
it is given, and labels them as the model does.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from unswayed.data.examples import Examples
from unswayed.data.files import ImageFiles
from unswayed.data.folders import class_folders, index_classes, require_classes
from unswayed.errors import UnswayedError, listing

SEVERITIES = (1, 2, 3, 4, 5)


class CorruptionSet(Protocol):
    """Test images under named corruptions, each at five severities."""

    def require(self, names: Iterable[str]) -> None:
        """Raise before training, not after it, unless all of these corruptions are there."""

    def examples(self, name: str, severity: int) -> Examples: ...


class Cifar100C(CorruptionSet):
    """`<corruption>.npy` and `labels.npy`. `label_of` maps the official ids to keep to labels."""

    _CURE = "Unpack CIFAR-100-C.tar, from Zenodo record 3555552, and give its folder."

    def __init__(self, root: Path, label_of: Mapping[int, int]) -> None:
        self.root = _inside(root, "CIFAR-100-C")
        ids = self._array("labels")
        if ids.ndim != 1 or ids.dtype.kind not in "iu" or len(ids) % len(SEVERITIES):
            raise UnswayedError(
                f"{self.root / 'labels.npy'} does not hold class ids for five severities. "
                + self._CURE
            )
        if absent := sorted(set(label_of) - set(ids.tolist())):
            raise UnswayedError(
                f"{self.root / 'labels.npy'} has no image of class "
                f"{listing(list(map(str, absent)))}, so it is another data set's. {self._CURE}"
            )
        self._labels = np.array([label_of.get(official, -1) for official in ids.tolist()])

    def require(self, names: Iterable[str]) -> None:
        names = list(names)
        if missing := [f"{n}.npy" for n in names if not (self.root / f"{n}.npy").is_file()]:
            raise UnswayedError(f"{self.root} lacks {', '.join(missing)}. {self._CURE}")
        for name in names:
            self._images(name)

    def examples(self, name: str, severity: int) -> Examples:
        _require_severity(severity)
        stacked = np.split(np.arange(len(self._labels)), len(SEVERITIES))[severity - 1]
        rows = stacked[self._labels[stacked] >= 0]
        images = torch.from_numpy(self._images(name)[rows]).permute(0, 3, 1, 2)
        return Examples.of(images, torch.from_numpy(self._labels[rows]).long())

    def _images(self, name: str) -> np.ndarray:
        images, shape = self._array(name), (len(self._labels), 32, 32, 3)
        if images.shape != shape or images.dtype != np.uint8:
            raise UnswayedError(
                f"{self.root / name}.npy holds {images.dtype} {images.shape}, "
                f"not uint8 {shape}. {self._CURE}"
            )
        return images

    def _array(self, name: str) -> np.ndarray:
        path = self.root / f"{name}.npy"
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            cause = getattr(error, "strerror", None) or "it is truncated, or not a plain array"
            raise UnswayedError(f"Cannot read {path}: {cause}. {self._CURE}") from error


class ImageNetC(CorruptionSet):
    """`<corruption>/<severity>/<WordNet id>/`, directly in `root` or under a category folder.

    The files are already cropped to 224 pixels. Scaling them to another `size` alters the
    corruptions, so such a score is not comparable with published ones.
    """

    def __init__(self, root: Path, classes: Sequence[str], size: int = 224) -> None:
        self.root, self.classes, self.size = root, classes, size
        parents = [root / category for category in class_folders(root)]
        self._folders = {
            name: parent / name for parent in (*parents, root) for name in class_folders(parent)
        }

    def require(self, names: Iterable[str]) -> None:
        names = list(names)
        if missing := [name for name in names if name not in self._folders]:
            raise UnswayedError(
                f"{self.root} lacks {', '.join(missing)}. Unpack ImageNet-C's noise, blur, "
                "weather and digital archives, from Zenodo record 2235448, into it."
            )
        for name in names:
            for severity in SEVERITIES:
                require_classes(self._folders[name] / str(severity), self.classes)

    def examples(self, name: str, severity: int) -> Examples:
        _require_severity(severity)
        self.require([name])
        index = index_classes(self._folders[name] / str(severity), self.classes)
        return Examples.of(ImageFiles(index.files, self.size, crop_pct=1.0), index.labels)


def read_shifted(root: Path, classes: Sequence[str], size: int = 224) -> Examples:
    """Class folders from another domain, such as ImageNet-R, which may have only some `classes`."""
    root = _inside(root, "imagenet-r")
    folders = class_folders(root)
    present = [label for label, name in enumerate(classes) if name in folders]
    if not present:
        raise UnswayedError(
            f"{root} has a folder for none of the classes {listing(classes)}. "
            "Give the folder that holds the class folders."
        )
    index = index_classes(root, [classes[label] for label in present])
    return Examples.of(ImageFiles(index.files, size), torch.tensor(present)[index.labels])


def _inside(root: Path, unpacked: str) -> Path:
    """Accepts the folder that an archive was unpacked in, as well as the archive's own."""
    return root / unpacked if (root / unpacked).is_dir() else root


def _require_severity(severity: int) -> None:
    if severity not in SEVERITIES:
        raise UnswayedError(f"There is no severity {severity}. Choose one from 1 to 5.")
