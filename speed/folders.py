"""Indexing time, decoding rate and memory for an ImageNet-sized folder of hard links.

The JPEGs are synthetic, 500×375 and about 110 kB, as ImageNet's are on average. They are in the
page cache, so a disk's speed is left out. Memory is as Linux reports it.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from speed.timing import afresh, peak_gigabytes
from unswayed.data.examples import Request
from unswayed.data.files import ImageFiles
from unswayed.data.folders import class_folders, index_classes
from unswayed.data.parallel import THREADS

CLASSES, FILES, IMAGES = 1000, 1_300_000, 4096
BATCH = 128
FRAMINGS = {
    "training": [transforms.RandomResizedCrop(224)],
    "testing": [transforms.Resize(256), transforms.CenterCrop(224)],
}


def build(root: Path, files: int) -> None:
    rng = np.random.default_rng(0)
    for label in range(CLASSES):
        folder = root / f"n{label:08}"
        folder.mkdir()
        shapes = Image.fromarray(rng.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375))
        grainy = np.asarray(shapes) + rng.normal(0, 12, (375, 500, 1))
        first = folder / f"{folder.name}_0.JPEG"
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(first, quality=95)
        for number in range(1, files // CLASSES):
            os.link(first, folder / f"{folder.name}_{number}.JPEG")


@contextmanager
def measured(what: str, count: int) -> Iterator[None]:
    """CPU time includes finished workers. Peak memory is this process's since it started."""
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    yield
    wall, cpu = time.perf_counter() - wall, sum(os.times()[:4]) - cpu
    peak = peak_gigabytes()
    print(
        f"{what:24} {wall:6.1f} s {cpu:6.1f} CPU s {count / wall:9,.0f}/s  peak {peak:.2f} GB",
        flush=True,
    )


def measure(root: Path, files: int, images: int) -> None:
    with measured("nothing yet", 0):
        pass
    with measured("index", files):
        index = index_classes(root, list(class_folders(root)))
    source = ImageFiles(index.files, 224)
    with measured("fingerprint", files):
        source.fingerprint()
    with measured("find damaged files", files):
        assert not source.damaged()
    rows = torch.randperm(len(source), generator=torch.Generator().manual_seed(0))
    for name, seed in (("training", 0), ("testing", None)):
        requests = (Request(batch, seed) for batch in rows[:images].split(BATCH))
        with measured(f"stream for {name}", images):
            for _ in source.read(requests, torch.device("cpu")):
                pass

    with measured("torchvision: index", files):
        folder = datasets.ImageFolder(root)
    for name, framing in FRAMINGS.items():
        folder.transform = transforms.Compose([*framing, transforms.PILToTensor()])
        with measured(f"torchvision: {name}", images):
            for _ in DataLoader(Subset(folder, rows[:images].tolist()), BATCH, num_workers=THREADS):
                pass


def report(hardware, peers):
    with tempfile.TemporaryDirectory() as temporary:
        build(Path(temporary), FILES)
        size = next(Path(temporary).glob("*/*")).stat().st_size
        print(f"\n{FILES:,} files of {size / 1000:.0f} kB, {THREADS} threads or workers")
        afresh(measure, Path(temporary), FILES, IMAGES)
