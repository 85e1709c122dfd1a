"""What auditing and serving know of a model, and the torch classifier that provides it."""

import copy
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from unswayed.core import Classifier, Hardware
from unswayed.evaluation.predictor import Predictor
from unswayed.preprocessing import Preprocessing

CLOSE_CALL = 0.5
"""A lead in logits, a few times what bfloat16's rounding has been seen to move them."""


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
        self._exact = Predictor(lambda images: classifier(images).logits, float32)
        self._fast = replace(self._exact, hardware=self.hardware)

    def logits(self, images: Tensor, /, *, rough: bool = False) -> Tensor:
        # Convolutions follow their input's layout, whatever that of the caller's weights.
        images = images.contiguous(memory_format=torch.channels_last)
        logits = torch.cat(list(self._fast.scores([images])))
        if self.hardware.bfloat16 and not rough:
            contenders = (logits > logits.amax(1, keepdim=True) - CLOSE_CALL).sum(1)
            if (close := (contenders != 1).cpu()).any():
                logits[close] = torch.cat(list(self._exact.scores([images[close]])))
        return logits
