"""One update: one more task through the training loop, measured before and after."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.core import Hardware, Method, Task
from unswayed.data.chained import Chained
from unswayed.data.examples import Examples, Pixels
from unswayed.errors import UnswayedError, listing
from unswayed.evaluation.predictor import Predictor
from unswayed.learner.held_out import HeldOut, priority
from unswayed.learner.intake import Intake
from unswayed.learner.state import State
from unswayed.learner.update import ClassChange, Update
from unswayed.methods.analytic import Analytic
from unswayed.methods.parts.exemplars import NONE, Exemplars
from unswayed.training import Trainer


@dataclass
class Lesson:
    """`old` is left as it is, so an update that fails or is refused costs nothing."""

    old: State
    intake: Intake
    hardware: Hardware
    epochs: int | None = None
    quiet: bool = False

    def give(self, workspace: Path) -> tuple[State, Update]:
        """Checkpoints go to `workspace`, and the same lesson there resumes."""
        old, intake = self.old, self.intake
        labels, digests = intake.examples.labels, intake.digests
        ledger = torch.cat([old.ledger, torch.stack([digests, labels], dim=1)[intake.fresh]])
        counts = ledger[:, 1].bincount(minlength=len(intake.classes))
        held = old.held_out[~torch.isin(old.held_out.digests, digests[intake.fresh])]
        # The closed-form head can be solved without any example, so it need spare none.
        frozen = isinstance(old.method, Analytic)
        spared = torch.zeros_like(intake.fresh) if frozen else intake.spared(held, counts)
        taught = intake.fresh & ~spared
        held, rows = self._make_room(
            held, intake.for_measuring | (intake.fresh if frozen else spared), taught
        )

        method, task = self._prepare(taught)
        if isinstance(method, Analytic):
            items = self._train_and_note_features(method, task, workspace, taught, rows)
        else:
            self._train(method, task, workspace)
            items = intake.examples[rows].images() if len(rows) else held.items[:0]
        held += HeldOut(items, labels[rows], digests[rows], taught[rows])
        images = task.train.labels.bincount(minlength=len(intake.classes)).tolist()
        tasks = [*old.tasks, {"new_classes": intake.classes[len(old.classes) :], "counts": images}]
        new = State(
            method, old.origin, tasks, ledger, held, _gather_exemplars(method, task, old.exemplars)
        )
        return new, self._compare(new, held.measured(counts), images)

    def _make_room(self, held: HeldOut, offered: Tensor, taught: Tensor) -> tuple[HeldOut, Tensor]:
        """Those of `held` that stay, and the rows of the data that join them."""
        rows, intake = offered.nonzero().flatten(), self.intake
        place = priority(
            torch.cat([held.labels, intake.examples.labels[rows]]),
            torch.cat([held.digests, intake.digests[rows]]),
            torch.cat([held.learned, taught[rows]]),
        )
        staying, joining = (place < held.room(len(intake.classes))).split([len(held), len(rows)])
        return held[staying], rows[joining]

    def _prepare(self, taught: Tensor) -> tuple[Method, Task]:
        old, train = self.old, self.intake.examples[taught]
        recurring = train.labels[train.labels < len(old.classes)].unique().tolist()
        if recurring and "biased" in old.method.unsuited:
            raise UnswayedError(
                f"{old.origin['method']} learns only new classes, and the model already has "
                f"{listing([old.classes[label] for label in recurring])}. Leave those out, or "
                "make a model with another --method."
            )
        if len(old.exemplars):
            source = Chained([Pixels(old.exemplars), train.source])
            train = replace(train, source=source, rows=train.rows + len(old.exemplars))
        method = copy.deepcopy(old.method)
        if self.epochs:
            method.recipe = method.recipe.model_copy(
                update={"epochs": self.epochs, "later_epochs": None}
            )
        return method, Task(len(old.tasks), self.intake.classes, train)

    def _train(self, method: Method, task: Task, workspace: Path) -> None:
        seed = seeds.derive(self.old.origin["seed"], task.index)
        trainer = Trainer(
            method, self.hardware, workspace, seed=seed, graphs=False, quiet=self.quiet
        )
        trainer.train([task])
        method.recipe = self.old.method.recipe
        method.eval()

    def _train_and_note_features(
        self, method: Analytic, task: Task, workspace: Path, taught: Tensor, rows: Tensor
    ) -> Tensor:
        """The features of `rows`, taken from training where it passes them."""
        blank = self.old.held_out.items
        features = blank.new_full((len(rows), blank.shape[1]), torch.nan)
        slots = torch.full((len(taught),), -1).index_copy(0, rows, torch.arange(len(rows)))[taught]

        def note(positions: Tensor, passing: Tensor) -> None:
            own = slots[positions.cpu()]
            features[own[own >= 0]] = passing.to(features)[own >= 0]

        method.observer = note
        self._train(method, task, workspace)
        method.observer = None
        if (missing := features.isnan().any(1)).any():
            predictor = Predictor(lambda images: method.classifier(images).features, self.hardware)
            batches = predictor.batches(self.intake.examples[rows[missing]])
            features[missing] = torch.cat([part.to(features) for part in predictor.scores(batches)])
        return features

    def _compare(self, new: State, measured: HeldOut, images: list[int]) -> Update:
        known, totals = len(self.old.classes), measured.labels.bincount(minlength=len(images))

        def accuracies(state: State, examples: HeldOut) -> list[float | None]:
            right = torch.zeros_like(totals)
            if len(examples):
                scores = self._scores(state, examples)
                hits = examples.labels[scores.argmax(1) == examples.labels]
                right = hits.bincount(minlength=len(images))
                if state is new and isinstance(new.method, Analytic):
                    new.method.calibrate(scores, examples.labels)
            return [
                100 * r / n if n else None
                for r, n in zip(right.tolist(), totals.tolist(), strict=True)
            ]

        then = replace(
            measured, learned=measured.learned & torch.isin(measured.digests, self.old.ledger[:, 0])
        )
        before, after = accuracies(self.old, then[then.labels < known]), accuracies(new, measured)
        changes = (
            ClassChange(
                name,
                c >= known,
                images[c],
                int(totals[c]),
                before[c] if c < known else None,
                after[c],
            )
            for c, name in enumerate(new.classes)
        )
        return Update(tuple(changes), self.intake.notes)

    def _scores(self, state: State, examples: HeldOut) -> Tensor:
        method = state.method
        self.hardware.place(method.eval())
        if isinstance(method, Analytic):
            inputs = examples.items.float(), examples.labels, examples.learned
            return method.scores_without(*(tensor.to(method.device) for tensor in inputs)).cpu()
        predictor = Predictor(method.predict, self.hardware)
        batches = predictor.batches(Examples.of(examples.items, examples.labels))
        return torch.cat([scores.cpu() for scores in predictor.scores(batches)])


def _gather_exemplars(method: Method, task: Task, none: Tensor) -> Tensor:
    """Exemplars are rows of this update's data, which will be gone: copy and renumber them."""
    for memory in method.modules():
        if isinstance(memory, Exemplars) and len(kept := memory.examples(task)):
            images = kept.images()
            memory.rows[memory.rows != NONE] = torch.arange(len(kept), device=memory.rows.device)
            return images
    return none[:0]
