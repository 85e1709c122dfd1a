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
    unknown: bool | None
    """Whether the image is like none of the classes. None if the model cannot tell."""
    novelty: float | None
    """How far beyond the threshold for `unknown`, in deviations among known images."""
    top: tuple[tuple[str, float], ...]
    """The likeliest classes with their probabilities, from `label` down."""


def predict(
    model: Model,
    inputs: Any,
    unreadable: Callable[[UnswayedError], None] | None = None,
    top: int = 1,
) -> Iterator[Prediction]:
    """One prediction for each image, in order.

    Args:
        inputs: A file, a folder, a Pillow image, an array or a tensor, or any iterable of those.
        unreadable: Is told of each file that cannot be read, and the rest carry on. Without it,
            the first such file raises.
        top: How many classes to rank, of as many as there are.
    """
    if top < 1:
        raise UnswayedError(f"--top cannot be {top}. Give 1 or more.")
    stream = ImageIterator(model.preprocessing)
    batch_size = images_at_once(model.hardware.device, stream.size)
    for sources, images in stream.batches(inputs, batch_size):
        logits, novelties = model.scores(images)
        labels = logits.cpu().argsort(dim=1, descending=True, stable=True)[:, :top]
        confidences = logits.cpu().softmax(1).gather(1, labels).tolist()
        for row, source in enumerate(sources):
            if not isinstance(source, UnswayedError):
                names = (model.classes[label] for label in labels[row].tolist())
                ranked = tuple(zip(names, confidences[row], strict=True))
                novelty = None if novelties is None else float(novelties[row])
                unknown = None if novelty is None else novelty > 0
                yield Prediction(source, *ranked[0], unknown, novelty, ranked)
            elif unreadable is None:
                raise source
            else:
                unreadable(source)
