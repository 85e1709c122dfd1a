"""The picture of sample images that a run keeps for its report."""

import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from unswayed import storage
from unswayed.data.examples import Examples

COLUMNS = 20
LARGEST_SIDE = 48


def write_samples(path: Path, rows: Sequence[Examples]) -> None:
    """One row of images for each set, spread evenly over its classes."""
    side = min(max(rows[0].source.size), LARGEST_SIDE)
    cell = side + 2
    sheet = Image.new("RGB", (COLUMNS * cell, len(rows) * cell), "white")
    for row, examples in enumerate(rows):
        by_class = examples.labels.argsort(stable=True)
        count = min(COLUMNS, len(examples))
        chosen = by_class[[(2 * i + 1) * len(examples) // (2 * count) for i in range(count)]]
        for column, pixels in enumerate(examples[chosen].images()):
            picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
            picture.thumbnail((side, side))
            sheet.paste(picture, (column * cell + 1, row * cell + 1))
    content = io.BytesIO()
    sheet.save(content, "PNG")
    storage.write_bytes(path, content.getvalue())
