"""CPU time per image of each corruption on one thread."""

import time
from statistics import mean

import cv2
import torch
from torch.nn.functional import interpolate

from speed.timing import head, row
from unswayed.transforms.corruptions import BENCHMARK, corrupt

BATCHES = {32: 500, 224: 12}
REPEATS = 3


def smooth_images(count, side):
    coarse = torch.rand(count, 3, side // 4, side // 4, generator=torch.Generator().manual_seed(0))
    return (255 * interpolate(coarse, size=side, mode="bilinear")).byte()


def milliseconds(images, name):
    """Per image, averaged over the five severities."""
    start = time.process_time()
    for severity in range(1, 6):
        corrupt(images, name, severity)
    return 1000 * (time.process_time() - start) / (5 * len(images))


def report(hardware, peers):
    """A peer's case is `corruptions-SIDE`: its seconds an image, as a mean of the 15."""
    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    head("Corruptions, ms an image", "Mean of the 15", "Slowest", "Peers", "Ratio")
    for side, count in BATCHES.items():
        images = smooth_images(count, side)
        times = {n: min(milliseconds(images, n) for _ in range(REPEATS)) for n in BENCHMARK}
        ours, slowest = mean(times.values()), max(times, key=times.get)
        others = {n: 1000 * s for n, s in peers.seconds(f"corruptions-{side}").items()}
        row(
            f"{side} px",
            ours,
            f"`{slowest}` {times[slowest]:.2f}",
            ", ".join(f"{peer} {value:.3g}" for peer, value in others.items()),
            f"{min(others.values()) / ours:.0f}×" if others else "",
        )
    torch.set_num_threads(threads[0])
    cv2.setNumThreads(threads[1])
