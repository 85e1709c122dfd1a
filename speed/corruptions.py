"""CPU time per image of each corruption on one thread: python speed/corruptions.py"""

import time
from statistics import mean

import cv2
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from unswayed.transforms.corruptions import BENCHMARK, NAMES, corrupt

BATCHES = {32: 500, 224: 12}
REPEATS = 3


def smooth_images(count: int, side: int) -> Tensor:
    coarse = torch.rand(count, 3, side // 4, side // 4, generator=torch.Generator().manual_seed(0))
    return (255 * interpolate(coarse, size=side, mode="bilinear")).byte()


def milliseconds(images: Tensor, name: str) -> float:
    """Per image, averaged over the five severities."""
    start = time.process_time()
    for severity in range(1, 6):
        corrupt(images, name, severity)
    return 1000 * (time.process_time() - start) / (5 * len(images))


def main() -> None:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    batches = [smooth_images(count, side) for side, count in BATCHES.items()]
    rows = {
        name: [min(milliseconds(images, name) for _ in range(REPEATS)) for images in batches]
        for name in NAMES
    }
    columns = zip(*(rows[name] for name in BENCHMARK), strict=True)
    rows["mean of the 15"] = [mean(column) for column in columns]
    print(f"{'ms per image':<20}" + "".join(f"{side:>6} px" for side in BATCHES))
    for name, times in rows.items():
        print(f"{name:<20}" + "".join(f"{value:>9.3f}" for value in times))


if __name__ == "__main__":
    main()
