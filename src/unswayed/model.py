"""What auditing and serving know of a model, and the torch classifier that provides it."""

import copy
from dataclasses import replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from unswayed.core import Classifier, Hardware
from unswayed.evaluation.predictor import Predictor
from unswayed.preprocessing import Preprocessing

CLOSE_CALL = 0.5
"""A lead in logits, a few times what bfloat16's rounding has been seen to move them."""
CLOSE_NOVELTY = 0.25
"""The same for novelty."""


class Scores(NamedTuple):
    logits: Tensor
    novelty: Tensor | None = None
    """Above 0 for an image that is like none of the classes. None if the model cannot tell."""


class Model(Protocol):
    """An image classifier, as a black box."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def preprocessing(self) -> Preprocessing: ...

    @property
    def hardware(self) -> Hardware:
        """Where it runs, which decides the size of its batches."""

    def logits(self, images: Tensor, /, *, rough: bool = False) -> Tensor:
        """N×classes float32 scores for framed uint8 N×3×H×W images, each on any device.

        Their softmax is the model's confidence. If `rough`, a near tie may fall either way.
        """

    def scores(self, images: Tensor, /) -> Scores:
        """The logits, with whatever else the model can say of the images."""
        return Scores(self.logits(images))


class TorchModel:
    """Computes in the hardware's precision, and repeats bfloat16's close calls in float32.

    Args:
        classifier: Is left as it is: one that is training or on another device is copied.
        exact: Compute every image in float32, as an export does.
    """

    def __init__(self, classifier: Classifier, hardware: Hardware, exact: bool = False) -> None:
        training = any(module.training for module in classifier.modules())
        if training or classifier.gain.device != hardware.device:
            classifier = copy.deepcopy(classifier).eval()
            hardware.place(classifier)
        float32 = replace(hardware, bfloat16=False)
        self.classes, self.preprocessing = classifier.classes, classifier.inputs
        self.hardware = float32 if exact else hardware
        self._classifier, self._float32 = classifier, float32

    def logits(self, images: Tensor, /, *, rough: bool = False) -> Tensor:
        return self._scores(images, rough, novelty=False).logits

    def scores(self, images: Tensor, /) -> Scores:
        return self._scores(images, rough=False, novelty=self._classifier.marks_unknown)

    def _scores(self, images: Tensor, rough: bool, novelty: bool) -> Scores:
        def columns(part: Tensor) -> Tensor:
            features, logits = self._classifier(part)
            return (
                torch.column_stack([logits, self._classifier.novelty(features)])
                if novelty
                else logits
            )

        def computed(some: Tensor, hardware: Hardware) -> Tensor:
            return torch.cat(list(Predictor(columns, hardware).scores([some])))

        # Convolutions follow their input's layout, whatever that of the caller's weights.
        images = images.contiguous(memory_format=torch.channels_last)
        found = computed(images, self.hardware)
        logits, beside = found[:, : len(self.classes)], found[:, len(self.classes) :]
        if self.hardware.bfloat16 and not rough:
            contenders = (logits > logits.amax(1, keepdim=True) - CLOSE_CALL).sum(1)
            if (close := ((contenders != 1) | (beside.abs() < CLOSE_NOVELTY).any(1)).cpu()).any():
                found[close] = computed(images[close], self._float32)
        return Scores(logits, beside[:, 0] if novelty else None)
