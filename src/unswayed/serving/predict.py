"""Labelling images, framed as they were in learning."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from unswayed.core import Classifier, Hardware
from unswayed.errors import UnswayedError
from unswayed.evaluation.predictor import Predictor
from unswayed.serving.images import ImageIterator

CLOSE_CALL = 0.5
"""A lead in logits, a few times what bfloat16's rounding has been seen to move them."""


class Prediction(NamedTuple):
    path: Path | None
    """None for an image that was given in memory."""
    label: str
    confidence: float
    """The probability of `label`, from 0 to 1."""


def predict(
    classifier: Classifier,
    inputs: Any,
    hardware: Hardware,
    unreadable: Callable[[UnswayedError], None] | None = None,
    exact: bool = False,
) -> Iterator[Prediction]:
    """One prediction for each image, in order.

    Args:
        inputs: A file, a folder, a Pillow image or a tensor, or any iterable of those.
        unreadable: Is told of each file that cannot be read, and the rest carry on. Without it,
            the first such file raises.
        exact: Compute every image in float32, as an export does, and not only the close calls.
    """
    if classifier.training or classifier.gain.device != hardware.device:
        classifier = copy.deepcopy(classifier).eval()
        hardware.place(classifier)
    careful = Predictor(lambda images: classifier(images).logits, replace(hardware, bfloat16=False))
    predictor = careful if exact else replace(careful, hardware=hardware)
    stream = ImageIterator(classifier.inputs)
    for sources, images in stream.batches(inputs, predictor.batch_size(stream.size)):
        logits = torch.cat(list(predictor.scores([images]))).cpu()
        contenders = (logits > logits.amax(1, keepdim=True) - CLOSE_CALL).sum(1)
        if predictor.hardware.bfloat16 and (close := contenders != 1).any():
            logits[close] = torch.cat(list(careful.scores([images[close]]))).cpu()
        best = logits.softmax(1).max(1)
        labels, confidences = best.indices.tolist(), best.values.tolist()
        for source, label, confidence in zip(sources, labels, confidences, strict=True):
            if not isinstance(source, UnswayedError):
                yield Prediction(source, classifier.classes[label], confidence)
            elif unreadable is None:
                raise source
            else:
                unreadable(source)
