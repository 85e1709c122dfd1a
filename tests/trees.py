"""Small data sets in the published layouts. Each class has its own colour, so it can be learned."""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from unswayed.data.imagenet import IMAGENET_100

CATEGORIES = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
    "extra": ("speckle_noise", "gaussian_blur", "spatter", "saturate"),
}
CATEGORY_OF = {name: category for category, names in CATEGORIES.items() for name in names}
CORRUPTIONS = tuple(name for name in CATEGORY_OF if CATEGORY_OF[name] != "extra")

# ImageNet-100's real ids and 900 invented ones, in the order that these trees' devkits give.
THOUSAND = (*IMAGENET_100, *(f"n9{number:07}" for number in reversed(range(900))))


def colour_of(name):
    return np.frombuffer(zlib.crc32(str(name).encode()).to_bytes(4)[:3], np.uint8).astype(int)


def pixels_of(name, height, width, noise=4, seed=0):
    """The class's colour under uniform noise, as H×W×3."""
    grain = np.random.default_rng(seed).integers(-noise, noise + 1, (height, width, 1))
    return (colour_of(name) + grain).clip(0, 255).astype(np.uint8)


def jpeg_of(name, height, width, noise=4, seed=0):
    file = io.BytesIO()
    Image.fromarray(pixels_of(name, height, width, noise, seed)).save(file, "JPEG", quality=90)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def imagenet(root, classes=IMAGENET_100, train=2, val=1, side=32, devkit=None):
    """Returns `root`. `devkit` is None, 2012 or 2017, and numbers `classes` in their order."""
    root, answers = Path(root), []
    images = root / "ILSVRC/Data/CLS-LOC" if devkit == 2017 else root
    for name in classes:
        for i in range(train):
            content = jpeg_of(name, side + i, side * 4 // 3, seed=i)
            write(images / "train" / name / f"{name}_{i}.JPEG", content)
    for i in range(val):
        for number, name in reversed(list(enumerate(classes, 1))):
            answers.append(f"{number}\n")
            content = jpeg_of(name, side * 4 // 3, side, seed=train + i)
            write(images / "val" / name / f"ILSVRC2012_val_{len(answers):08}.JPEG", content)
    if devkit == 2012:
        path = root / "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt"
        write(path, "".join(answers).encode())
    if devkit == 2017:
        lines = (f"{name} {number} some_thing\n" for number, name in enumerate(classes, 1))
        write(root / "ILSVRC/devkit/data/map_clsloc.txt", "".join(lines).encode())
    return root


def imagenet_c(root, classes=IMAGENET_100, names=CORRUPTIONS, each=1, side=32, categories=False):
    """Returns `root`. Every corruption is the same noise, which grows with severity."""
    root = Path(root)
    for severity in range(1, 6):
        for number, name in enumerate(classes):
            for i in range(each):
                content = jpeg_of(name, side, side, noise=12 * severity, seed=i)
                file = f"{severity}/{name}/ILSVRC2012_val_{number * each + i + 1:08}.JPEG"
                for corruption in names:
                    parent = root / CATEGORY_OF[corruption] if categories else root
                    write(parent / corruption / file, content)
    return root


def imagenet_r(root, classes=(*IMAGENET_100[::5], "n01443537"), each=2, side=32):
    """Returns `root/imagenet-r`: by default a fifth of ImageNet-100, and a class outside it."""
    folder = Path(root) / "imagenet-r"
    write(folder / "README.txt", b"Renditions of some classes.\n")
    for name in classes:
        for i in range(each):
            write(folder / name / f"art_{i}.jpg", jpeg_of(name, side, side + 8, noise=30, seed=i))
    return folder


def cifar100_c(root, names=tuple(CATEGORY_OF), each=1):
    """Returns `root/CIFAR-100-C`, with `each` image per class and severity."""
    folder = Path(root) / "CIFAR-100-C"
    folder.mkdir(parents=True)
    ids = np.random.default_rng(0).permutation(np.arange(100, dtype=np.uint8).repeat(each))
    images = [
        pixels_of(official, 32, 32, noise=12 * severity, seed=row)
        for severity in range(1, 6)
        for row, official in enumerate(ids)
    ]
    np.save(folder / "labels.npy", np.tile(ids, 5))
    for name in names:
        np.save(folder / f"{name}.npy", np.stack(images))
    return folder
