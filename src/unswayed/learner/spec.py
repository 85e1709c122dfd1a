"""What is fixed when a model is made."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from unswayed.analytic.operating_point import OperatingPoint
from unswayed.core import Classifier, Method
from unswayed.core.method import method_name
from unswayed.core.settings import as_json, method_kinds, resolve
from unswayed.learner.recipe import default_recipe
from unswayed.networks.embedding_spec import EmbeddingSpec
from unswayed.preprocessing import Preprocessing
from unswayed.storage import Json


@dataclass(frozen=True)
class ModelSpec:
    method: str
    settings: Json
    seed: int
    backbone: str
    pretrained: bool
    preprocessing: Preprocessing
    head: str
    """Before the method has had its say."""
    imported_classes: tuple[str, ...]
    imported_digest: str | None
    """Of the classifier that --from named."""
    embedding: EmbeddingSpec | None = None
    """None for the backbone's own features alone."""
    operating_point: OperatingPoint = field(default_factory=OperatingPoint)

    @classmethod
    def of(
        cls, method: type[Method], classifier: Classifier, backbone: str, seed: int, changes: Json
    ) -> Self:
        """For a model that starts as `classifier`, with the user's `changes` to the settings."""
        pretrained = classifier.backbone.pretrained or bool(classifier.classes)
        defaults = {
            "method": method.by_scale.get("small", {}),
            "training": default_recipe(pretrained),
            **({"debiasing": {}} if method.debiased else {}),
        }
        layers = defaults, method.defaults("learn", pretrained), changes
        return cls(
            method_name(method), as_json(resolve(method_kinds(method), *layers)), seed, backbone,
            classifier.backbone.pretrained, classifier.inputs, classifier.kind, classifier.classes,
            imported_digest=None,
        )  # fmt: skip

    def tables(self, method: type[Method], *changes: Json) -> dict[str, Any]:
        return resolve(method_kinds(method), self.settings, *changes)

    def description(self, classes: tuple[str, ...]) -> Json:
        """For `networks.saved.rebuild`."""
        own: Json = {"backbone": self.backbone, "pretrained": self.pretrained, "head": self.head}
        own |= {"embedding": self.embedding.to_json()} if self.embedding else {}
        return own | {"classes": classes} | self.preprocessing.to_json()

    def to_json(self) -> Json:
        own = {"method": self.method, "settings": self.settings, "seed": self.seed}
        if self.operating_point != OperatingPoint():
            own["operating_point"] = asdict(self.operating_point)
        start = self.description(self.imported_classes)
        return own | {"classifier": start, "imported": self.imported_digest}

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        start = stored["classifier"]
        return cls(
            stored["method"], stored["settings"], stored["seed"], start["backbone"],
            start["pretrained"], Preprocessing.from_json(start), start["head"],
            tuple(start["classes"]), stored["imported"], EmbeddingSpec.from_json(start),
            OperatingPoint(**stored.get("operating_point", {})),
        )  # fmt: skip
