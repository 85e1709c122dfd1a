"""Labelling images, framed as they were in learning."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from unswayed.core.hardware import images_at_once
from unswayed.errors import UnswayedError
from unswayed.model import Model
from unswayed.serving.images import ImageIterator


class Prediction(NamedTuple):
    path: Path | None
    """None for an image that was given in memory."""
    label: str
    confidence: float
    """The probability of `label`, from 0 to 1."""


def predict(
    model: Model, inputs: Any, unreadable: Callable[[UnswayedError], None] | None = None
) -> Iterator[Prediction]:
    """One prediction for each image, in order.

    Args:
        inputs: A file, a folder, a Pillow image, an array or a tensor, or any iterable of those.
        unreadable: Is told of each file that cannot be read, and the rest carry on. Without it,
            the first such file raises.
    """
    stream = ImageIterator(model.preprocessing)
    batch_size = images_at_once(model.hardware.device, stream.size)
    for sources, images in stream.batches(inputs, batch_size):
        best = model.logits(images).cpu().softmax(1).max(1)
        labels, confidences = best.indices.tolist(), best.values.tolist()
        for source, label, confidence in zip(sources, labels, confidences, strict=True):
            if not isinstance(source, UnswayedError):
                yield Prediction(source, model.classes[label], confidence)
            elif unreadable is None:
                raise source
            else:
                unreadable(source)
