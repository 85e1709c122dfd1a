"""Time and peak memory of whole runs at ten times the images, classes or tasks."""

import tempfile
import time

import torch
from torch.utils.data import TensorDataset

import unswayed
from speed.timing import afresh, head, peak_gigabytes, row

METHODS = ("unswayed", "ccil", "derpp", "analytic")
SHAPES = {
    "Usual": (5_000, 100, 5),
    "10× images": (50_000, 100, 5),
    "10× classes": (5_000, 1000, 5),
    "10× tasks": (5_000, 100, 50),
}
"""Training images, classes and tasks. The network is cheap, so that all else shows."""
TEST_IMAGES = 1000


def run(method, device, images, classes, tasks):
    train, test = (
        TensorDataset(
            torch.randint(256, (n, 3, 16, 16), dtype=torch.uint8), torch.arange(n) % classes
        )
        for n in (images, TEST_IMAGES)
    )
    config = {"benchmark": {"split": [classes // tasks] * tasks, "corruption_images": 0}}
    config["network"] = {"backbone": "pooled-cnn", "head": "linear"}
    start, started = unswayed.run, time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        options = {"epochs": 2, "config": config, "device": device, "quiet": True}
        start("cifar100", method, data=(train, test), scale="small", out=out, **options)
    return time.perf_counter() - started, peak_gigabytes()


def report(hardware, peers):
    head("Seconds, peak GB", *SHAPES)
    for method in METHODS:
        cells = []
        for shape in SHAPES.values():
            seconds, peak = afresh(run, method, str(hardware.device), *shape)
            cells.append(f"{seconds:.1f}, {peak:.2f}")
        row(f"`{method}`", *cells)
