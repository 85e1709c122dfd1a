"""How a model starts: the choices that are made once, and their check against a later command's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unswayed import seeds, storage
from unswayed.catalog import METHODS
from unswayed.core import Classifier, Method
from unswayed.core.method import method_class, method_name
from unswayed.errors import UnswayedError
from unswayed.learner.embedding_model import EmbeddingModel
from unswayed.learner.fine_tuned_model import FineTunedModel
from unswayed.learner.history import History, is_model_folder
from unswayed.learner.opening import load_described
from unswayed.learner.spec import ModelSpec
from unswayed.learner.state import State
from unswayed.learner.versions import Version
from unswayed.networks.embedding_spec import EmbeddingSpec
from unswayed.networks.imported import import_classifier
from unswayed.networks.named import DEFAULT_BACKBONE, full_name, new_classifier
from unswayed.options import read_config
from unswayed.preprocessing import Overrides
from unswayed.storage import StrPath

DEFAULT_METHOD = "analytic"
GENERIC_BACKBONE, NO_BACKBONE = DEFAULT_BACKBONE, "none"
TRAINABLE_HEADS = ("linear", "cosine", "proxies")
CPU = torch.device("cpu")


def model_class(method: type[Method]) -> type[State]:
    return EmbeddingModel if method.closed_form else FineTunedModel


def require_adaptable(method: type[Method], adapt: bool | None) -> None:
    if adapt and not method.closed_form:
        raise UnswayedError(
            f"{method_name(method)} trains the whole backbone, so it takes no adapter. Leave out "
            "--adapt, or --method."
        )


def load_state(history: History, method: type[Method] | None, backbone: nn.Module | None) -> State:
    name = history.current["method"]
    if (method_name(method) != name) if method else (name not in METHODS.entries):
        raise UnswayedError(
            f"{history.folder} was made by the method {name}. Open it in Python, with "
            f"Learner.load(folder, method={name})."
        )
    method = method or METHODS.load(name)
    return model_class(method).restore(method, Version.current(history).stored(), backbone)


@dataclass(frozen=True)
class Choices:
    """None leaves a choice to the default, or to the model that already exists."""

    method: str | type[Method] | None = None
    backbone: str | nn.Module | None = None
    overrides: Overrides = field(default_factory=Overrides)
    weights: StrPath | nn.Module | None = None
    classes: StrPath | Sequence[str] | None = None
    config: StrPath | Mapping[str, Any] | None = None
    seed: int | None = None
    adapt: bool | None = None
    generic_backbone: str | None = None

    def begin(self) -> State:
        method, seed = method_class(self.method or DEFAULT_METHOD), self.seed or 0
        if method.sees_all_tasks:
            raise UnswayedError(
                f"{method_name(method)} needs all the data at once, and a model gets it in "
                "updates. The default method gives what learning everything at once would."
            )
        kind = model_class(method)
        require_adaptable(method, self.adapt)
        with seeds.preserved(CPU):
            seeds.reseed(CPU, seed, "classifier")
            classifier, name = self._fresh(kind) if self.weights is None else self._imported()
        digest = None if self.weights is None else _digest(classifier)
        source = None if classifier.kind in TRAINABLE_HEADS else self._source_state(method)
        if source and not isinstance(source, kind):
            classifier = source.linear_classifier()
        spec = ModelSpec.of(method, classifier, name, seed, read_config(self.config))
        spec = replace(spec, imported_digest=digest)
        if isinstance(source, kind):  # a branch keeps the other model's rows, under their numbers
            self._require_embedding(source.spec, "The model that --from names")
            return source.with_spec(
                replace(source.spec, settings=spec.settings, seed=seed, imported_digest=digest)
            )
        imports = method.closed_form and classifier.classes
        if self.generic_backbone is not None and not imports:
            raise UnswayedError(
                "--generic-backbone stands beside an imported classifier under the default method. "
                "Give --from too, or use --backbone."
            )
        if method.closed_form:
            generic = self._generic() if imports else None
            spec = replace(spec, embedding=EmbeddingSpec(adapter=bool(self.adapt), generic=generic))
        return kind.start(method, spec, classifier)

    def require_match(self, state: State, folder: Path) -> None:
        """Repeating a model's own choices is harmless. Others would be silently ignored."""
        spec, own = state.spec, state.spec.preprocessing
        stated = self.overrides.applied_to(own)
        tables = spec.tables(state.method_class, read_config(self.config))
        agrees = {
            f"--method {spec.method}": self.method in (None, spec.method),
            f"--backbone {spec.backbone}": self.backbone is None
            or self.weights is not None
            or full_name(self.backbone) == spec.backbone,
            f"--size {min(own.size)}": self.overrides.size in (None, min(own.size)),
            f"--seed {spec.seed}": self.seed in (None, spec.seed),
            "other preprocessing": stated._replace(size=own.size) == own,
            "other settings": tables == spec.tables(state.method_class),
        }
        if self.weights is not None:
            imported = self._imported()[0]
            branched = imported.kind not in TRAINABLE_HEADS
            same = _digest(imported) == spec.imported_digest
            agrees["other weights"] = same and (
                branched or imported.classes == spec.imported_classes
            )
        _require_agreement(agrees, folder)
        self._require_embedding(spec, folder)

    def _require_embedding(self, spec: ModelSpec, model: Path | str) -> None:
        own = spec.embedding or EmbeddingSpec()
        agrees = {
            "--adapt" if own.adapter else "no adapter": self.adapt in (None, own.adapter),
            f"--generic-backbone {own.generic or NO_BACKBONE}": self.generic_backbone is None
            or self._generic() == own.generic,
        }
        _require_agreement(agrees, model)

    def _generic(self) -> str | None:
        name = self.generic_backbone or GENERIC_BACKBONE
        return None if name == NO_BACKBONE else full_name(name)

    def _fresh(self, kind: type[State]) -> tuple[Classifier, str]:
        if self.classes is not None:
            raise UnswayedError("--classes names the classes of imported weights. Give --from too.")
        backbone = kind.default_backbone if self.backbone is None else self.backbone
        return new_classifier(backbone, self.overrides), full_name(backbone)

    @property
    def _module(self) -> nn.Module | None:
        return self.backbone if isinstance(self.backbone, nn.Module) else None

    def _imported(self) -> tuple[Classifier, str]:
        assert self.weights is not None
        source = self.weights
        if not isinstance(source, nn.Module):
            source = Path(source).expanduser()
            if is_model_folder(source) or any(
                map(Path.exists, (source / "model.json", source / "results.json"))
            ):
                classifier, name = load_described(source, self._module)
                altered = self.overrides.applied_to(classifier.inputs) != classifier.inputs
                if altered or self.classes or isinstance(self.backbone, str):
                    raise UnswayedError(
                        f"{source} has its own backbone, size and classes. Leave those options out."
                    )
                return classifier, name
        if isinstance(self.backbone, nn.Module):
            raise UnswayedError("Give the whole classifier as `weights`, and no `backbone` module.")
        given = self.classes
        classes = Path(given) if isinstance(given, str | os.PathLike) else given
        return import_classifier(source, self.backbone, classes, self.overrides)

    def _source_state(self, method: type[Method]) -> State | None:
        """Of the default model that --from names. `method` may take any other as a black box."""
        assert isinstance(self.weights, str | os.PathLike)
        if is_model_folder(folder := Path(self.weights).expanduser()):
            source = load_state(History.read(folder), None, self._module)
            if source.method_class.closed_form:
                return source
        if method.closed_form:
            return None
        raise UnswayedError(
            f"{folder} predicts by a head that only its own state can continue. To branch off a "
            "model folder, copy it and learn into the copy."
        )


def _require_agreement(agrees: Mapping[str, bool], model: Path | str) -> None:
    if differences := [choice for choice, same in agrees.items() if not same]:
        raise UnswayedError(
            f"{model} was made with {' and '.join(differences)}, which cannot change. Leave "
            "those options out, or see `unswayed rebuild`."
        )


def _digest(classifier: Classifier) -> str:
    return storage.checksum(classifier.state_dict(), "")[:16]
