"""How a model starts: the choices that are made once, and their check against a later command's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from unswayed import seeds
from unswayed.core import Classifier, Method
from unswayed.core.method import method_class, method_name
from unswayed.errors import UnswayedError
from unswayed.learner import settings
from unswayed.learner.history import HISTORY
from unswayed.learner.state import CPU, State, weights_digest
from unswayed.learner.store import open_described
from unswayed.methods.analytic import Analytic
from unswayed.networks.imported import import_classifier
from unswayed.networks.named import DEFAULT_BACKBONE, full_name, new_classifier
from unswayed.networks.saved import describe
from unswayed.options import read_config
from unswayed.preprocessing import Overrides
from unswayed.storage import StrPath

TRAINABLE_HEADS = ("linear", "cosine", "proxies")
OUR_FILES = (HISTORY, "model.json", "results.json")


@dataclass(frozen=True)
class Choices:
    """None leaves a choice to the default, or to the model that already exists."""

    method: str | type[Method] | None = None
    backbone: str | nn.Module | None = None
    size: int | None = None
    weights: StrPath | nn.Module | None = None
    classes: StrPath | Sequence[str] | None = None
    config: StrPath | Mapping[str, Any] | None = None
    seed: int | None = None

    def begin(self) -> State:
        method, seed = method_class(self.method or settings.DEFAULT_METHOD), self.seed or 0
        if method.sees_all_tasks:
            raise UnswayedError(
                f"{method_name(method)} needs all the data at once, and a model gets it in "
                "updates. The default method gives what learning everything at once would."
            )
        with seeds.preserved(CPU):
            seeds.reseed(CPU, seed, "classifier")
            classifier, name = self._fresh(method) if self.weights is None else self._imported()
        pretrained = self.weights is not None or classifier.backbone.pretrained
        if issubclass(method, Analytic) and not (
            pretrained or isinstance(self.backbone, nn.Module)
        ):
            raise UnswayedError(
                f"{method_name(method)} never trains its backbone, and {name} starts untrained. "
                "Choose a pretrained --backbone, or another --method."
            )
        origin = {
            "method": method_name(method),
            "settings": settings.resolve(method, pretrained, read_config(self.config)),
            "seed": seed,
            "classifier": describe(classifier, name),
            "imported": None if self.weights is None else weights_digest(classifier),
        }
        return State.new(method, classifier, origin)

    def require_match(self, state: State, folder: Path) -> None:
        """Repeating a model's own choices is harmless. Others would be silently ignored."""
        origin, described = state.origin, state.origin["classifier"]
        # An earlier release's model lacks the newer settings, which then have their defaults.
        stored = settings.changed(type(state.method), origin["settings"], {})
        tables = settings.changed(type(state.method), stored, read_config(self.config))
        agrees = {
            f"--method {origin['method']}": self.method in (None, origin["method"]),
            f"--backbone {described['backbone']}": self.backbone is None
            or self.weights is not None
            or full_name(self.backbone) == described["backbone"],
            f"--size {min(described['size'])}": self.size in (None, min(described["size"])),
            f"--seed {origin['seed']}": self.seed in (None, origin["seed"]),
            "other settings": tables == stored,
        }
        if self.weights is not None:
            imported = self._imported()[0]
            same = weights_digest(imported) == origin["imported"]
            agrees["other weights"] = same and list(imported.classes) == list(described["classes"])
        if differences := [choice for choice, same in agrees.items() if not same]:
            raise UnswayedError(
                f"{folder} was made with {' and '.join(differences)}, which cannot change. Leave "
                "those options out, or make another model."
            )

    def _fresh(self, method: type[Method]) -> tuple[Classifier, str]:
        if self.classes is not None:
            raise UnswayedError("--classes names the classes of imported weights. Give --from too.")
        default = DEFAULT_BACKBONE if issubclass(method, Analytic) else settings.TRAINED_BACKBONE
        backbone = default if self.backbone is None else self.backbone
        return new_classifier(backbone, Overrides(size=self.size)), full_name(backbone)

    def _imported(self) -> tuple[Classifier, str]:
        assert self.weights is not None
        source = (
            self.weights if isinstance(self.weights, nn.Module) else Path(self.weights).expanduser()
        )
        module = self.backbone if isinstance(self.backbone, nn.Module) else None
        if isinstance(source, Path) and any((source / name).exists() for name in OUR_FILES):
            classifier, name = open_described(source, module)
            if classifier.kind not in TRAINABLE_HEADS:
                raise UnswayedError(
                    f"{source} predicts by a {classifier.kind} head, which only its own state can "
                    "continue. To branch off a model folder, copy it and learn into the copy."
                )
            resized = self.size not in (None, min(classifier.inputs.size))
            if resized or self.classes or isinstance(self.backbone, str):
                raise UnswayedError(
                    f"{source} has its own backbone, size and classes. Leave those options out."
                )
            return classifier, name
        if isinstance(self.backbone, nn.Module):
            raise UnswayedError("Give the whole classifier as `weights`, and no `backbone` module.")
        classes = (
            Path(self.classes) if isinstance(self.classes, str | os.PathLike) else self.classes
        )
        return import_classifier(source, self.backbone, classes, Overrides(size=self.size))
