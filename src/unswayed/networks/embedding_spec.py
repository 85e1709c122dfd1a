"""What a default model's embedding is made of, as data."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import torch

from unswayed.networks.adapter import add_adapters
from unswayed.networks.backbone import Backbone
from unswayed.networks.classifier import Classifier
from unswayed.networks.embedder import Beside, Blocks, Embedder, Logits, Taps
from unswayed.networks.named import build_classifier
from unswayed.preprocessing import Preprocessing
from unswayed.storage import Json


@dataclass(frozen=True)
class EmbeddingSpec:
    taps: Taps = field(default_factory=Taps)
    widths: Blocks = field(default_factory=dict)
    adapter: bool = False
    generic: str | None = None
    """The backbone beside an imported network. The taps and the adapter are then its."""
    generic_inputs: Json | None = None
    black_box: Json | None = None
    """The description of an imported classifier that has no linear head."""

    def applied_to(
        self, plain: Classifier, head: str = "linear", generic: Classifier | None = None
    ) -> Classifier:
        """One with no classes that takes over `plain`'s backbone, and any `generic` one's."""
        backbone: Embedder | Beside
        if self.generic and self.generic_inputs:
            inputs = Preprocessing.from_json(self.generic_inputs)
            generic = generic or build_classifier(self.generic, inputs, "linear")
            backbone = Beside(plain, generic, self.taps)
        else:
            backbone = Embedder(plain.backbone, plain.inputs.size, self.taps)
        if self.adapter:
            add_adapters(backbone.generic if isinstance(backbone, Beside) else backbone)
        return Classifier(backbone, plain.inputs, head, sum(backbone.widths.values()))

    def of(self, classifier: Classifier) -> Self:
        """With the widths of what `applied_to` gave."""
        assert isinstance(classifier.backbone, Embedder | Beside)
        return replace(self, widths=classifier.backbone.widths)

    def to_json(self) -> Json:
        return asdict(self) | {"taps": self.taps._asdict(), "widths": [*self.widths.items()]}

    @classmethod
    def from_json(cls, description: Json) -> Self | None:
        """From a classifier's description, which has none if it reads a plain backbone."""
        if not (stored := description.get("embedding")):
            return None
        taps = Taps(**{name: tuple(layers) for name, layers in stored["taps"].items()})
        return cls(**stored | {"taps": taps, "widths": dict(stored["widths"])})


def as_black_box(classifier: Classifier, classes: Sequence[str]) -> Classifier:
    """One that answers the same through a linear head, for `classes` or for none yet."""
    count = len(classifier.classes)
    linear = Classifier(Backbone.around(Logits(classifier)), classifier.inputs, width=count)
    linear.grow(classes)
    if classes:
        linear.head.load_state_dict({"weight": torch.eye(count), "bias": torch.zeros(count)})
    return linear
