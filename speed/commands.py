"""Whole commands, start-up included, beside `plain.py` on synthetic JPEGs."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from speed.timing import UNSWAYED, cost, head, row
from unswayed.audit.measures import passes

CLASSES = 10
PHOTOS = {"300 of 12 megapixels": (300, 4000), "1,000 thumbnails": (1000, 160)}
AUDIT_SAMPLE = 32
PLAIN = sys.executable, Path(__file__).with_name("plain.py")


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


def report(hardware, peers):
    head("Command", "Seconds")
    for word in ("--help", "list"):
        row(f"`unswayed {word}`", min(cost(*UNSWAYED, word)[0] for _ in range(5)))
    head("Command", "Photos", "Seconds", "Plain script", "Ratio", "Peak GB")
    device = "--device", hardware.device
    for title, (count, width) in PHOTOS.items():
        with tempfile.TemporaryDirectory() as folder:
            model, rows, photos, out = (Path(folder, n) for n in ("model", "rows", "photos", "out"))
            write_photos(photos, count, width)
            options = {
                "learn": (),
                "predict": (),
                "audit": ("--out", out, "--sample", AUDIT_SAMPLE),
            }
            altered = passes(count, AUDIT_SAMPLE) - count
            for name, more in options.items():
                ours, peak = cost(*UNSWAYED, name, model, photos, *device, *more)
                plain, _ = cost(*PLAIN, name, rows, photos, hardware.device, altered)
                row(f"`{name}`", title, ours, plain, f"{plain / ours:.1f}×", peak)
