"""`unswayed.Learner`: a classifier that is updated, corrected, audited and exported."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from torch import nn
from torch.utils.data import Dataset

from unswayed.core import Classifier, Hardware, Method
from unswayed.data.labelled import (
    Labelled,
    clean_name,
    match_classes,
    read_labelled,
    read_unlabelled,
)
from unswayed.errors import UnswayedError, unknown_name
from unswayed.learner import transactions
from unswayed.learner.choices import Choices, load_state
from unswayed.learner.comparison import compare, with_losses
from unswayed.learner.embedding_cache import unfinished_digests
from unswayed.learner.erasure import Erasure
from unswayed.learner.history import History
from unswayed.learner.journal import Journal
from unswayed.learner.merge import merged
from unswayed.learner.rebuild import blank_state, recorded_images
from unswayed.learner.state import Job, State
from unswayed.learner.unlabelled import unlabelled_arrival
from unswayed.learner.update import Update
from unswayed.learner.update_split import Arrival, UpdateSplit, rows_of
from unswayed.learner.versions import Version
from unswayed.model import TorchModel
from unswayed.preprocessing import Overrides
from unswayed.serving.export import export
from unswayed.serving.predict import Prediction, predict
from unswayed.storage import StrPath

if TYPE_CHECKING:
    from unswayed.audit import Audit

Data = StrPath | Dataset[Any]


class Learner:
    """A model in memory. A change that fails or is refused leaves it as it was.

    Args:
        method: A name from `unswayed list`, or a subclass of `unswayed.Method`.
        backbone: A name, such as "timm/resnet18.a1_in1k", or a module of your own.
        weights: A timm or torchvision classifier to start from, as a file or a module; or the
            folder of a model or a run.
        classes: The names of its classes in order, or a file of them.
        adapt: Train an adapter on the first update's images, and embed through it.
        generic_backbone: What embeds images beside imported `weights`, or "none".
        config: A TOML file or a mapping, with the tables method, training and debiasing.
        seed: Decides any initial weights, the order of batches and all noise.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        quiet: Print no progress.
        preprocessing: Any of size, mean, deviation, crop, crop_mode, interpolation and window.
    """

    def __init__(
        self,
        method: str | type[Method] | None = None,
        backbone: str | nn.Module | None = None,
        *,
        weights: StrPath | nn.Module | None = None,
        classes: StrPath | Sequence[str] | None = None,
        adapt: bool | None = None,
        generic_backbone: str | None = None,
        config: StrPath | Mapping[str, Any] | None = None,
        seed: int | None = None,
        device: str = "auto",
        quiet: bool = False,
        **preprocessing: Any,
    ) -> None:
        overrides = Overrides.parse(preprocessing, "model")
        choices = Choices(
            method, backbone, overrides, weights, classes, config, seed, adapt, generic_backbone
        )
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
        history, learner = History.read(Path(folder).expanduser()), cls.__new__(cls)
        learner._start(load_state(history, method, backbone), device, quiet)
        learner._journal.in_step_with(history)
        return learner

    @classmethod
    @contextmanager
    def editing(cls, folder: StrPath, **options: Any) -> Iterator[Self]:
        """Load `folder` once no other writer has it, and save it unless the block raises."""
        folder = Path(folder).expanduser()
        History.read(folder).current  # noqa: B018  (locking would create a folder that is missing)
        with transactions.locked(folder) as history:
            learner = cls.load(folder, **options)
            with learner._saving_to(history):
                yield learner

    @classmethod
    def update_folder(
        cls, folder: Path, data: Path, choices: Choices, device: str, **options: Any
    ) -> Update:
        """`unswayed learn`: updates take turns, and each starts from what the last one left."""

        def opened(history: History) -> tuple[Learner, tuple[Labelled, Labelled | None]]:
            if history.current_id is None:
                learner = cls.__new__(cls)
                learner._start(choices.begin(), device, quiet=False)
            else:
                learner = cls.load(folder, device=device)
                choices.require_match(learner._state, folder)
            return learner, learner._read(data, **reading)

        if not data.exists():
            raise UnswayedError(f"{data} does not exist. Name class folders, a CSV or Parquet.")
        reading = {name: options.pop(name) for name in ("skip_unreadable", "columns", "unlabelled")}
        _require_sensible(**options)
        unlocked = History.read(folder)
        learner, labelled = opened(unlocked)  # so that a mistake leaves no trace
        with transactions.locked(folder) as history:
            if history.stamp != unlocked.stamp:
                learner, labelled = opened(history)
            with learner._saving_to(history):
                return learner._learn(*labelled, data, **options)

    @staticmethod
    def rollback(folder: StrPath, to: int | None = None) -> int:
        """Make version `to` of a model folder current, or else the previous. Gives its number."""
        return transactions.rollback(Path(folder).expanduser(), to)[1]

    @staticmethod
    def prune(folder: StrPath, keep: int) -> list[int]:
        """Delete all but `keep` versions of a model folder. Gives the deleted numbers."""
        return transactions.prune(Path(folder).expanduser(), keep)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._state.table.classes

    @property
    def classifier(self) -> Classifier:
        """The torch module that predicts."""
        if not self.classes:
            raise UnswayedError("This model knows no class yet. Call `learn` first.")
        return self._state.classifier

    @property
    def holds_images(self) -> bool:
        """Whether saving it would write some of your images, and not only their embeddings."""
        return self._state.holds_images

    def learn(
        self,
        data: Data,
        *,
        unlabelled: StrPath | None = None,
        max_forgetting: float | None = None,
        epochs: int | None = None,
        skip_unreadable: bool = False,
        columns: Mapping[str, str] | None = None,
    ) -> Update:
        """Learn class folders, a table, Parquet or a torch data set, and correct known images.

        `unlabelled` is a folder of everyday images, for an imported classifier to label itself.
        Raises `UpdateRefused` if the old classes would lose over `max_forgetting` points.
        """
        _require_sensible(max_forgetting, epochs)
        read = self._read(data, skip_unreadable, columns, unlabelled)
        origin = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
        return self._learn(*read, origin, max_forgetting, epochs)

    def calibrate(
        self,
        *,
        priors: Mapping[str, float] | None = None,
        recall: Mapping[str, float] | None = None,
        unknown_rate: float | None = None,
    ) -> Update:
        """Set the operating point, which later updates keep. What is None stays as it is.

        Args:
            priors: The shares that classes will have of the images. The others divide the rest.
            recall: The least share of one class's images that must get its name.
            unknown_rate: The share of known images that are marked as unknown.
        """
        self.classifier  # noqa: B018  (refuses a model that has no class)
        given: dict[str, Any] = {
            what: {self._class_named(name): float(share) for name, share in shares.items()}
            for what, shares in (("priors", priors), ("recall", recall))
            if shares is not None
        }
        given |= {} if unknown_rate is None else {"unknown_rate": float(unknown_rate)}
        state = self._state.calibrated(replace(self._state.spec.operating_point, **given))
        return self._accept("calibrate", state, compare(self._state, state, self._hardware))

    def rename(self, old: str, new: str) -> Update:
        """Rename a class or, if `new` is one already, join the two."""
        names = {clean_name(name): name for name in self.classes}
        old, new = self._class_named(old), names.get(clean_name(new), clean_name(new))
        if not new.isprintable() or not new:
            raise UnswayedError(f"A class cannot be called {new!a}. Give it a name in plain text.")
        if new == old:
            return Update()
        if new not in self.classes:
            match_classes([new], [name for name in self.classes if name != old])
        state = self._state.renamed(old, new)
        return self._accept(
            "rename", state, compare(self._state, state, self._hardware, {old: new})
        )

    def forget(
        self,
        images: Any = (),
        *,
        classes: str | Iterable[str] = (),
        update: int | Iterable[int] = (),
    ) -> Update:
        """Remove images, classes or updates. Saving then removes them from every version too.

        `images` is a file, a folder or a picture, or a list of those.
        """
        state = self._state
        state.require_editable("forget")
        histories = [History.read(folder) for folder in self._journal.folders]
        versions = [v for history in histories for v in Version.every(history).values()]
        tables = list(map(transactions.erasable_table, versions))
        erasure = Erasure.select(
            [state.table, *tables],
            state.spec.preprocessing.tones,
            images if isinstance(images, list | tuple | set | Iterator) else [images],
            [classes] if isinstance(classes, str) else classes,
            [update] if isinstance(update, int) else update,
            unfinished_digests(history.workspace("") for history in histories),
        )
        for table, version in zip([state.table, *tables], [None, *versions], strict=True):
            erasure.require_exact(table, bool(version and version.of_format_1))
        left = erasure.applied_to(state.table)
        if not left.classes:
            raise UnswayedError("That is all that the model knows. Delete its folder instead.")
        after = state if left is state.table else state.edited(left)
        outcome = compare(
            state, after, self._hardware, notes=erasure.described(state.table, tables)
        )
        return self._accept("forget", after, outcome, erasure)

    def merge(self, other: "Learner | StrPath") -> Update:
        """Add the images of another model, or model folder. Its labels correct this one's."""
        if isinstance(other, Learner):
            stored = other._state.stored()
        else:
            stored = Version.current(History.read(Path(other).expanduser())).stored()
        state, split = merged(self._state, stored, self._journal.next_update)
        if state is self._state:
            return Update(notes=split.notes)
        outcome = compare(self._state, state, self._hardware, notes=split.notes)
        outcome = with_losses(outcome, self._state, state, self._hardware)
        return self._accept("merge", state, replace(outcome, corrected=split.corrected))

    def rebuild(
        self,
        backbone: str | nn.Module | None = None,
        *,
        size: int | None = None,
        adapt: bool | None = None,
        window: tuple[float, float] | None = None,
        data: Data | list[Data] | None = None,
        columns: Mapping[str, str] | None = None,
        epochs: int | None = None,
        skip_unreadable: bool = False,
    ) -> Update:
        """Learn the recorded files again, from the start. `data` holds those that have moved."""
        _require_sensible(None, epochs)
        blank = blank_state(self._state, backbone, size, adapt)
        elsewhere = data if isinstance(data, list) else [] if data is None else [data]
        inputs = blank.spec.preprocessing._replace(tones=self._state.spec.preprocessing.tones)
        inputs = Overrides.parse({"window": window}, "model").applied_to(inputs)
        arrivals, inputs, notes = recorded_images(
            self._state, inputs, elsewhere, columns or {}, skip_unreadable
        )
        blank = blank.with_spec(replace(blank.spec, preprocessing=inputs))
        with self._job(blank, arrivals, epochs) as job:
            state = blank.learned(arrivals, job)
        return self._accept(
            "rebuild", state, compare(self._state, state, job.hardware, notes=notes)
        )

    def predict(self, images: Any, *, top: int = 1, exact: bool = False) -> list[Prediction]:
        """For files and folders, Pillow images, arrays, or a uint8 N×3×H×W tensor."""
        return list(predict(self._model(exact), images, top=top))

    def audit(self, data: Data, out: StrPath = "audit", **options: Any) -> "Audit":
        """Write an audit into `out`. The options are those of the command."""
        from unswayed.audit import audit  # with matplotlib, which nothing else here needs

        table = self._state.table
        options.update(quiet=self._quiet, learned=table.digests[table.fitted_to])
        return audit(self._model(), data, out, **options)

    def export(self, out: StrPath) -> None:
        """Write one ONNX file, with preprocessing and labels."""
        export(self.classifier, Path(out))

    def save(self, folder: StrPath) -> None:
        """Add a version to `folder`, which must be new, or as this learner last saw it."""
        self.classifier  # noqa: B018  (refuses a model that has no class)
        with transactions.locked(Path(folder).expanduser()) as history:
            self._journal.save(history, self._state)

    def _start(self, state: State, device: str, quiet: bool) -> None:
        self._state, self._quiet = state, quiet
        self._hardware = Hardware.choose(device, state.spec.settings["training"]["precision"])
        self._journal = Journal(state)

    def _model(self, exact: bool = False) -> TorchModel:
        classifier = self.classifier  # an update may have moved its backbone, and not its head
        if {classifier.gain.device, classifier.head.weight.device} != {self._hardware.device}:
            self._hardware.place(classifier)
        return TorchModel(classifier, self._hardware, exact)

    def _class_named(self, name: str) -> str:
        for own in self.classes:
            if clean_name(own) == clean_name(name):
                return own
        raise unknown_name("class", name, self.classes)

    def _read(
        self,
        data: Data,
        skip_unreadable: bool,
        columns: Mapping[str, str] | None,
        unlabelled: StrPath | None,
    ) -> tuple[Labelled, Labelled | None]:
        state = self._state
        if unlabelled is not None and not (
            state.method_class.closed_form and state.imported_classes
        ):
            raise UnswayedError(
                "--unlabelled is for the default method with an imported classifier, which labels "
                "those images. Give --from too, or leave it out."
            )
        labelled = read_labelled(data, state.spec.preprocessing, skip_unreadable, columns)
        if unlabelled is None:
            return labelled, None
        folder = Path(unlabelled).expanduser()
        return labelled, read_unlabelled(folder, labelled.preprocessing, skip_unreadable)

    def _learn(
        self,
        data: Labelled,
        unlabelled: Labelled | None,
        origin: Path | None,
        max_forgetting: float | None,
        epochs: int | None,
    ) -> Update:
        inputs, earlier = data.preprocessing, self._state.spec.preprocessing.tones
        # Most of the images so far decide what the export takes.
        if len(self._state.table) > len(data.digests):
            inputs = inputs._replace(
                tones=inputs.tones._replace(window_source=earlier.window_source)
            )
        old = self._state.with_spec(replace(self._state.spec, preprocessing=inputs))
        split = UpdateSplit.of(
            rows_of(data, origin, self._journal.next_update), old.table, data.name
        )
        notes = (*data.notes, *split.notes)
        arrivals = [Arrival(split.part, replace(data.examples, groups=None)[split.chosen])]
        if unlabelled:
            arrivals.append(unlabelled_arrival(unlabelled, old, split.part))
            count = len(arrivals[-1].images)
            notes += (*unlabelled.notes, f"New images for the imported model to label: {count:,}.")
        if not (arrivals := [arrival for arrival in arrivals if len(arrival.images)]):
            if data.held_out.all() and not len(old.table):
                raise UnswayedError("The data has only val or test images. Add some to train on.")
            return Update(notes=notes)
        notes += old.correction_notes if split.corrected else ()
        with self._job(old, arrivals, epochs) as job:
            state = old.learned(arrivals, job)
            update = with_losses(
                compare(old, state, job.hardware, notes=notes), old, state, job.hardware
            )
            update = replace(update, corrected=split.corrected)
            if max_forgetting is not None:
                update.require_forgetting_within(max_forgetting)
        return self._accept("learn", state, update)

    @contextmanager
    def _job(self, state: State, arrivals: list[Arrival], epochs: int | None) -> Iterator[Job]:
        with self._journal.workspace(state, arrivals, epochs) as workspace:
            yield Job(self._hardware, workspace, epochs, self._quiet)

    def _accept(
        self, verb: str, state: State, update: Update, erasure: Erasure | None = None
    ) -> Update:
        self._journal.record(verb, update, erasure)
        self._state = state
        return update

    @contextmanager
    def _saving_to(self, history: History) -> Iterator[None]:
        with self._journal.within(history):
            yield
        self._journal.save(history, self._state)


def _require_sensible(max_forgetting: float | None, epochs: int | None) -> None:
    if (epochs is not None and epochs < 1) or not (max_forgetting or 0) >= 0:
        raise UnswayedError("--epochs must be at least 1, and --max-forgetting at least 0.")
