"""What `Learner` needs of a model at one version, whether it is closed-form or fine-tuned."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from unswayed.analytic.operating_point import OperatingPoint
from unswayed.analytic.samples import UNMEASURED
from unswayed.core import Classifier, Hardware, Method
from unswayed.errors import UnswayedError
from unswayed.learner.shard import Split
from unswayed.learner.spec import ModelSpec
from unswayed.learner.table import EmbeddingTable
from unswayed.learner.update import FEWEST_OBJECTS
from unswayed.learner.update_split import Arrival
from unswayed.storage import Json


class Job(NamedTuple):
    """How to carry out one update."""

    hardware: Hardware
    workspace: Path
    """Where it keeps what lets the same update resume."""
    epochs: int | None = None
    quiet: bool = False


class Evaluation(NamedTuple):
    """By the rows of a table."""

    answers: Tensor
    """From a model that saw nothing of the row's object, or else `UNMEASURED`."""
    objects: Tensor

    def reported(self, table: EmbeddingTable) -> Tensor:
        """The rows behind each class's figure: the user's own held-out ones, if it has enough."""
        measured = self.answers != UNMEASURED
        own = measured & (table.splits == Split.HELD_OUT)
        enough = table.labels[own].bincount(minlength=len(table.classes)) >= FEWEST_OBJECTS
        return own | measured & ~enough[table.labels]


class Blob(NamedTuple):
    """The content of one file."""

    tensors: dict[str, Tensor]
    notes: Json | None = None

    def under(self, prefix: str) -> dict[str, Tensor]:
        return {n.removeprefix(prefix): t for n, t in self.tensors.items() if n.startswith(prefix)}


EMBEDDER = "backbone", "fitted"
"""The roles of its frozen weights, and of its mean maps and adapter."""


def tensors_of(blobs: dict[str, Blob], *roles: str) -> dict[str, Tensor]:
    """Of those `roles` that there are. A later one wins."""
    return {n: t for role in roles if role in blobs for n, t in blobs[role].tensors.items()}


class Stored(NamedTuple):
    """A version as data. The `EMBEDDER`, "expansion" and "head" blobs make its classifier."""

    spec: ModelSpec
    table: EmbeddingTable
    blobs: dict[str, Blob]


@dataclass(frozen=True, eq=False)
class State(ABC):
    """It never changes, so an update that fails or is refused costs nothing."""

    default_backbone: ClassVar[str]
    derived: ClassVar[tuple[str, ...]] = ()
    """The blobs that can be computed again from the others."""
    correction_notes: ClassVar[tuple[str, ...]] = ()
    """What is left of a wrong label once it is corrected."""

    method_class: type[Method]
    spec: ModelSpec
    table: EmbeddingTable

    @classmethod
    @abstractmethod
    def start(cls, method: type[Method], spec: ModelSpec, classifier: Classifier) -> Self:
        """Before any update."""

    @classmethod
    @abstractmethod
    def restore(cls, method: type[Method], stored: Stored, backbone: nn.Module | None) -> Self: ...

    @abstractmethod
    def stored(self) -> Stored: ...

    @property
    @abstractmethod
    def classifier(self) -> Classifier:
        """In evaluation mode."""

    @property
    @abstractmethod
    def holds_images(self) -> bool: ...

    @abstractmethod
    def evaluate(self, hardware: Hardware) -> Evaluation: ...

    @abstractmethod
    def answer(self, later: Self, rows: Tensor, hardware: Hardware) -> Tensor:
        """This model's labels for measured rows of a `later` one's table."""

    @abstractmethod
    def learned(self, arrivals: Sequence[Arrival], job: Job) -> Self: ...

    @abstractmethod
    def renamed(self, old: str, new: str) -> Self: ...

    @abstractmethod
    def require_editable(self, edit: str) -> None:
        """Raise unless `edited` can carry out "forget" or "merge" exactly."""

    @abstractmethod
    def edited(self, table: EmbeddingTable) -> Self: ...

    @abstractmethod
    def emptied(self) -> Self | None:
        """As it was before any image, if it still has those weights."""

    @abstractmethod
    def linear_classifier(self) -> Classifier:
        """With a head that another method can train."""

    @property
    def advice(self) -> tuple[str, ...]:
        """What the user should know of this state."""
        return ()

    def calibrated(self, point: OperatingPoint) -> Self:
        raise UnswayedError(
            f"A model of the method {self.spec.method} has no cross-validated scores to set an "
            "operating point by. Use the default method, with --adapt if its backbone must learn."
        )

    @property
    def imported_classes(self) -> list[str]:
        """Those that an imported classifier's own rows still answer for."""
        return []

    @property
    def has_imported_weights(self) -> bool:
        return self.spec.imported_digest is not None

    def with_spec(self, spec: ModelSpec) -> Self:
        """`spec` differs at most in its windows, or in what leaves the embeddings as they are."""
        return self if spec == self.spec else replace(self, spec=spec)


def unmeasured(count: int) -> Tensor:
    return torch.full((count,), UNMEASURED)
