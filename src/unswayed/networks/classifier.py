"""The network that a run produces: preprocessing, backbone, head and class names."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.networks.analytic_head import AnalyticHead
from unswayed.networks.backbone import Backbone
from unswayed.networks.heads import CosineHead, Head, LinearHead, NearestMeanHead, ProxyHead
from unswayed.preprocessing import Preprocessing

HEADS: dict[str, type[Head]] = {
    head.name: head for head in (LinearHead, CosineHead, ProxyHead, NearestMeanHead, AnalyticHead)
}


class Output(NamedTuple):
    features: Tensor
    logits: Tensor


class Classifier(nn.Module):
    """Takes N×3×H×W images, as uint8 or as floats in [0, 1]. Its outputs are float32."""

    gain: Tensor
    offset: Tensor

    def __init__(
        self,
        backbone: Backbone,
        inputs: Preprocessing,
        head: str = "linear",
        width: int | None = None,
    ) -> None:
        """`width` is that of the backbone's features, if it is known."""
        super().__init__()
        self.inputs = inputs
        self.classes: tuple[str, ...] = ()
        self.backbone = backbone
        self.head = HEADS[head](width or backbone.shapes(inputs.size)[-1][0])
        mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in inputs[1:3])
        self.register_buffer("gain", 1 / deviation, persistent=False)
        self.register_buffer("offset", -mean / deviation, persistent=False)

    @property
    def kind(self) -> str:
        """What turns features into scores, as results and saved models name it."""
        return self.head.name

    @property
    def layout(self) -> dict[str, object]:
        """What rebuilding this classifier takes, beyond its backbone, kind and classes."""
        return {}

    def use_head(self, kind: str) -> None:
        """Have a head of `kind`. One that has learned classes is never thrown away."""
        if kind != self.kind:
            if self.classes:
                raise UnswayedError(
                    f"This method trains a {kind} head, and the model's is {self.kind}. "
                    "Choose another method."
                )
            self.head = HEADS[kind](self.head.width)

    def with_head(self, head: Head) -> Self:
        """A view that shares this backbone and scores by `head`."""
        view = copy.copy(self)
        view._modules = self._modules | {"head": head}
        return view

    def grow(self, classes: Sequence[str]) -> None:
        """Know `classes`, which begin with the classes known so far."""
        if tuple(classes[: len(self.classes)]) != self.classes:
            raise ValueError("known classes must keep their positions")
        if len(classes) > len(self.classes):
            self.head.grow(len(classes) - len(self.classes))
            self.classes = tuple(classes)

    def normalise(self, images: Tensor) -> Tensor:
        images = images if images.is_floating_point() else images / 255
        return torch.addcmul(self.offset, images, self.gain)

    def forward(self, images: Tensor) -> Output:
        features = self.backbone(self.normalise(images)).float()
        return Output(features, self.logits(features))

    def logits(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)

    @property
    def marks_unknown(self) -> bool:
        return isinstance(self.head, AnalyticHead) and self.head.novelty is not None

    def novelty(self, features: Tensor) -> Tensor:
        """Above 0 for an image that is like none of the classes. Only if it `marks_unknown`."""
        assert isinstance(self.head, AnalyticHead)
        with torch.autocast(features.device.type, enabled=False):
            return self.head.novelty_of(features)


class Teacher(nn.Module):
    """A copy of a classifier that neither learns nor updates its statistics."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = copy.deepcopy(classifier).requires_grad_(False).eval()

    @classmethod
    def of(cls, classifier: Classifier) -> Self | None:
        """None while `classifier` knows no class, and so has nothing to teach."""
        return cls(classifier) if classifier.classes else None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Output:
        return self.classifier(images)
