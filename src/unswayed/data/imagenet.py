"""ImageNet-100 and ImageNet-1000, with their classes in the published learning order."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from unswayed.data.classwise import class_order
from unswayed.data.examples import Collection, Examples
from unswayed.data.files import ImageFiles
from unswayed.data.folders import class_folders, find_pictures, index_classes
from unswayed.errors import UnswayedError

ORDER_SEED = 1993

# The subset and order of Mittal, Galesso and Brox (2021), which Shi et al. (2022) adopt.
_IMAGENET_100 = """
    n02129604 n04517823 n04152593 n03977966 n03976467 n02113624 n01693334 n04039381 n02786058
    n04254120 n02667093 n03691459 n03843555 n04458633 n02906734 n01629819 n01704323 n01694178
    n03776460 n12998815 n03733131 n02917067 n03920288 n02124075 n04548280 n01855672 n04238763
    n01560419 n02107683 n03902125 n03584254 n02231487 n07754684 n03445924 n04417672 n04604644
    n03961711 n02981792 n01877812 n02106030 n02783161 n02088238 n04380533 n02971356 n01795545
    n01753488 n03444034 n02100236 n02948072 n02106166 n04507155 n07583066 n02167151 n03179701
    n03384352 n02514041 n04589890 n03476991 n01592084 n03417042 n02791270 n02979186 n04465501
    n02317335 n01630670 n02264363 n02107312 n02097298 n02093256 n02123159 n01729322 n01930112
    n02951358 n07760859 n03379051 n02074367 n03085013 n04370456 n03759954 n01768244 n02396427
    n01687978 n03584829 n02110063 n02423022 n02017213 n01829413 n03720891 n01558993 n02110627
    n03014705 n03255030 n02091467 n04523525 n02110958 n02749479 n04310018 n02236044 n02815834
    n02490219
"""
IMAGENET_100 = tuple(_IMAGENET_100.split())

_CLASS_MAPS = ("map_clsloc.txt", "devkit/data/map_clsloc.txt", "ILSVRC/devkit/data/map_clsloc.txt")
_ANSWERS = "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt"


@dataclass(frozen=True)
class ImageNet(Collection):
    published_order: bool
    """False for 1,000 classes without a devkit: sorted ids were shuffled, so the tasks differ."""


def read_imagenet(root: Path, classes: Literal[100, 1000], size: int = 224) -> ImageNet:
    """Read `train/<WordNet id>/` and `val/<WordNet id>/`. The validation images are the test set.

    The published order of 1,000 classes shuffles the devkit's numbering, so it needs the devkit
    in `root`: either `ILSVRC2012_devkit_t12`, unpacked, or a later one's `map_clsloc.txt`.
    """
    train, val = _splits(root)
    order, published = IMAGENET_100, True
    if classes == 1000:
        numbered = _devkit_classes(root, val)
        ids = numbered or list(class_folders(train))
        if len(ids) != 1000:
            raise UnswayedError(
                f"{train} has {len(ids):,} class folders, and ImageNet-1000 has 1,000. "
                "Unpack each class's archive into a folder named after it, and remove any others."
            )
        order = tuple(ids[i] for i in class_order(1000, ORDER_SEED))
        published = bool(numbered)
    return ImageNet(_examples(train, order, size), _examples(val, order, size), order, published)


def _examples(folder: Path, classes: tuple[str, ...], size: int) -> Examples:
    index = index_classes(folder, classes)
    return Examples.of(ImageFiles(index.files, size), index.labels)


def _splits(root: Path) -> tuple[Path, Path]:
    for folder in (root, root / "Data/CLS-LOC", root / "ILSVRC/Data/CLS-LOC"):
        train, val = folder / "train", folder / "val"
        if train.is_dir() and val.is_dir():
            if not class_folders(val):
                raise UnswayedError(
                    f"{val} is not sorted into class folders. Move each image to "
                    "val/<WordNet id>/, as listed in Kaggle's LOC_val_solution.csv, or unpack "
                    "it with torchvision.datasets.ImageNet(root, split='val'), which sorts it."
                )
            return train, val
    raise UnswayedError(
        f"{root} does not hold ImageNet. Give the folder that has train/<WordNet id>/ and "
        "val/<WordNet id>/, directly or under ILSVRC/Data/CLS-LOC."
    )


def _devkit_classes(root: Path, val: Path) -> list[str] | None:
    """The WordNet ids as the devkit numbers them, if there is a devkit."""
    for path in (root / name for name in (*_CLASS_MAPS, _ANSWERS)):
        if not path.is_file():
            continue
        try:
            lines = [line.split() for line in path.read_text("utf-8").splitlines() if line.strip()]
            if path.name == Path(_ANSWERS).name:
                # Line n numbers the class of ILSVRC2012_val_<n>.JPEG, whose folder is the id.
                ids = {
                    int(lines[int(image.stem[-8:]) - 1][0]): image.parent.name
                    for image in find_pictures(val)
                }
            else:
                ids = {int(number): wordnet_id for wordnet_id, number, *_ in lines}
            return [ids[number] for number in range(1, 1001)]
        except (OSError, ValueError, LookupError) as error:
            raise UnswayedError(
                f"{path} does not number the 1,000 classes of {val}. Unpack the devkit and the "
                "validation images again, or remove the devkit to learn in another order."
            ) from error
    return None
