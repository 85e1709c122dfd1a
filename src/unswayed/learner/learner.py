"""`unswayed.Learner`: a classifier that is updated, audited and exported."""

import hashlib
import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from torch import nn
from torch.utils.data import Dataset

from unswayed.catalog import METHODS
from unswayed.core import Classifier, Hardware, Method
from unswayed.core.method import method_name
from unswayed.data.labelled import Labelled, read_labelled
from unswayed.errors import Interrupted, UnswayedError
from unswayed.learner import store
from unswayed.learner.audit import Audit, audit
from unswayed.learner.history import History
from unswayed.learner.intake import Intake
from unswayed.learner.lesson import Lesson
from unswayed.learner.origin import Choices
from unswayed.learner.state import State
from unswayed.learner.update import Update
from unswayed.serving.export import export
from unswayed.serving.predict import Prediction, predict
from unswayed.storage import StrPath


class Learner:
    """A model in memory. An update that fails or is refused leaves it as it was.

    Args:
        method: A name from `unswayed list`, or a subclass of `unswayed.Method`.
        backbone: A name, such as "timm/resnet18.a1_in1k", or a module of your own.
        size: The side in pixels that images are scaled to.
        weights: A timm or torchvision classifier to start from, as a file or a module; or the
            folder of a model or a run.
        classes: The names of its classes in order, or a file of them.
        config: A TOML file or a mapping, with the tables method, training and debiasing.
        seed: Decides any initial weights, the order of batches and all noise.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        quiet: Print no progress.
    """

    def __init__(
        self,
        method: str | type[Method] | None = None,
        backbone: str | nn.Module | None = None,
        *,
        size: int | None = None,
        weights: StrPath | nn.Module | None = None,
        classes: StrPath | Sequence[str] | None = None,
        config: StrPath | Mapping[str, Any] | None = None,
        seed: int | None = None,
        device: str = "auto",
        quiet: bool = False,
    ) -> None:
        choices = Choices(method, backbone, size, weights, classes, config, seed)
        self._start(choices.begin(), device, quiet)

    @classmethod
    def load(
        cls,
        folder: StrPath,
        *,
        method: type[Method] | None = None,
        backbone: nn.Module | None = None,
        device: str = "auto",
        quiet: bool = False,
    ) -> Self:
        """The current version of a model folder. Give any method or backbone of your own again."""
        history = History.read(Path(folder).expanduser())
        name = history.current["method"]
        if (method_name(method) != name) if method else (name not in METHODS.entries):
            raise UnswayedError(
                f"{folder} was made by the method {name}. Open it in Python, with "
                f"Learner.load(folder, method={name})."
            )
        state = State.restore(method or METHODS.load(name), *store.read_state(history), backbone)
        learner = cls.__new__(cls)
        learner._start(state, device, quiet)
        learner._in_step_with(history)
        return learner

    @property
    def classes(self) -> tuple[str, ...]:
        return self._state.classes

    @property
    def classifier(self) -> Classifier:
        """The torch module that predicts."""
        if not self.classes:
            raise UnswayedError("This model knows no class yet. Call `learn` first.")
        return self._state.method.eval().deployed

    @property
    def holds_images(self) -> bool:
        """Whether saving it would write some of your images."""
        return self._state.holds_images

    def learn(
        self,
        data: StrPath | Dataset[Any],
        *,
        max_forgetting: float | None = None,
        epochs: int | None = None,
        skip_unreadable: bool = False,
    ) -> Update:
        """Learn class folders, a CSV, Parquet or a torch data set.

        Raises `UpdateRefused` if the old classes would lose over `max_forgetting` points.
        """
        labelled = self._read(data, skip_unreadable)
        with tempfile.TemporaryDirectory() as workspace:
            try:
                return self._learn(labelled, Path(workspace), max_forgetting, epochs)
            except Interrupted:  # its checkpoint goes with the workspace
                raise KeyboardInterrupt from None

    def predict(self, images: Any, *, exact: bool = False) -> list[Prediction]:
        """For files and folders, Pillow images, or a uint8 N×3×H×W tensor."""
        return list(predict(self.classifier, images, self._hardware, exact=exact))

    def audit(self, data: StrPath | Dataset[Any], out: StrPath = "audit", **options: Any) -> Audit:
        """Write an audit into `out`. The options are those of the command."""
        options.update(quiet=self._quiet, learned=self._state.learned_digests)
        return audit(self.classifier, _located(data), Path(out), self._hardware, **options)

    def export(self, out: StrPath) -> None:
        """Write one ONNX file, with preprocessing and labels."""
        export(self.classifier, Path(out))

    def save(self, folder: StrPath) -> None:
        """Add a version to `folder`, which must be new, or as this learner last saw it."""
        self.classifier  # noqa: B018  (refuses a model that has no class)
        with History.locked(Path(folder).expanduser()) as history:
            self._save(history)

    def _start(self, state: State, device: str, quiet: bool) -> None:
        self._state, self._quiet = state, quiet
        self._hardware = Hardware.choose(device, state.origin["settings"]["training"]["precision"])
        self._updates: list[Update] = []
        self._seen: dict[Path, tuple[str | None, int]] = {}
        """For each folder, its version when last read or written, and how many updates it had."""

    def _read(self, data: StrPath | Dataset[Any], skip_unreadable: bool) -> Labelled:
        return read_labelled(_located(data), self._state.method.classifier.inputs, skip_unreadable)

    def _learn(
        self, data: Labelled, workspace: Path, max_forgetting: float | None, epochs: int | None
    ) -> Update:
        if (epochs is not None and epochs < 1) or not (max_forgetting or 0) >= 0:
            raise UnswayedError("--epochs must be at least 1, and --max-forgetting at least 0.")
        old = self._state
        intake = Intake.sort(data, old.classes, old.ledger, old.held_out)
        if not intake.fresh.any():
            if data.held_out.all():
                raise UnswayedError("The data has only val or test images. Add some to train on.")
            return Update((), intake.notes)
        state, update = Lesson(old, intake, self._hardware, epochs, self._quiet).give(workspace)
        if max_forgetting is not None:
            update.require_forgetting_within(max_forgetting)
        self._state = state
        self._updates.append(update)
        return update

    def _save(self, history: History) -> None:
        seen_id, saved_updates = self._seen.get(history.folder.resolve(), (None, 0))
        if history.current_id not in (None, seen_id):
            raise UnswayedError(
                f"{history.folder} has a version that this learner does not come from, and saving "
                "would drop it. Load the folder and learn again, or save somewhere else."
            )
        if history.current_id is None or saved_updates < len(self._updates):
            store.commit(history, self._state, self._updates[saved_updates:])
            self._in_step_with(history)

    def _in_step_with(self, history: History) -> None:
        self._seen[history.folder.resolve()] = history.current_id, len(self._updates)


def update_folder(
    folder: Path,
    data: Path,
    choices: Choices,
    *,
    max_forgetting: float | None = None,
    epochs: int | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> tuple[Update, History]:
    """`unswayed learn`: updates take turns, and each starts from what the last one left."""

    def opened(history: History) -> tuple[Learner, Labelled]:
        if history.current_id is None:
            learner = Learner(**vars(choices), device=device)
        else:
            learner = Learner.load(folder, device=device)
            choices.require_match(learner._state, folder)
        return learner, learner._read(data, skip_unreadable)

    if not data.exists():
        raise UnswayedError(f"{data} does not exist. Name class folders, a CSV or Parquet.")
    unlocked = History.read(folder)
    learner, labelled = opened(unlocked)  # so that a mistake leaves no trace
    with History.locked(folder) as history:
        if history.current_id != unlocked.current_id:
            learner, labelled = opened(history)
        facts = [history.current_id, learner._state.origin, epochs, labelled.classes]
        key = hashlib.sha256(json.dumps(facts).encode())
        for numbers in (labelled.digests, labelled.examples.labels, labelled.held_out):
            key.update(numbers.numpy().tobytes())
        workspace = history.workspace(key.hexdigest()[:16])
        history.clear_workspaces(keep=workspace)
        try:
            update = learner._learn(labelled, workspace, max_forgetting, epochs)
            learner._save(history)
        except UnswayedError:
            history.clear_workspaces()
            raise
        history.clear_workspaces()
        return update, history


def _located(data: StrPath | Dataset[Any]) -> Path | Dataset[Any]:
    return Path(data).expanduser() if isinstance(data, str | os.PathLike) else data
