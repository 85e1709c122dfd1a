"""Time and peak memory of `unswayed learn` on a folder of synthetic JPEG photos.

    python speed/learning.py [--images 1000 ...] [--width 1600] [-- LEARN OPTIONS]

Memory is as Linux reports it. The backbone must have been downloaded.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = 10


def write_photos(folder, count, width):
    """Smooth scenes with fine grain, which decode as slowly as photographs."""
    dice, size = np.random.default_rng(0), (width, width * 3 // 4)
    scenes = []
    for label in range(CLASSES):
        (folder / str(label)).mkdir(parents=True)
        smooth = Image.fromarray(dice.integers(30, 225, (9, 12, 3), np.uint8)).resize(size)
        grain = dice.integers(0, 12, (*size[::-1], 1), np.uint8)
        scenes.append(Image.fromarray(np.asarray(smooth) + grain))
    for number in range(count):
        scene = scenes[number % CLASSES]
        scene.paste(Image.fromarray(dice.integers(0, 255, (64, 64, 3), np.uint8)))
        scene.save(folder / str(number % CLASSES) / f"{number}.jpg", quality=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[1000])
    parser.add_argument("--width", type=int, default=1600)
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_args()
    for count in arguments.images:
        with tempfile.TemporaryDirectory() as folder:
            model, photos = Path(folder, "model"), Path(folder, "photos")
            write_photos(photos, count, arguments.width)
            command = [sys.executable, "-m", "unswayed", "learn", model, photos, *arguments.options]
            started = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit("learn failed")
            seconds = time.perf_counter() - started
            print(f"{count:,} images: {seconds:.0f} s, peak {usage.ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    main()
