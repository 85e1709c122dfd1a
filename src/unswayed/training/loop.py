"""The training loop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor

from unswayed import seeds
from unswayed.core import Action, Batch, Hardware, Phase, Step, Task, Trainable, ranks
from unswayed.core.hardware import keep_freed_memory
from unswayed.errors import DivergedError, Interrupted
from unswayed.storage import Json
from unswayed.training import replicas
from unswayed.training.checkpoint import CheckpointFile, Position, is_finite
from unswayed.training.graphs import Replayed
from unswayed.training.progress import Progress
from unswayed.training.signals import Signals

SECONDS_BETWEEN_CHECKPOINTS = 30


class Trainer:
    """Takes `learner` through tasks, from wherever the checkpoint in `folder` left off.

    Randomness, data order and learning rate depend only on the seed and the position, and all
    else is in the learner's state dict. So a resumed run equals an unbroken one to the bit.
    """

    def __init__(
        self,
        learner: Trainable,
        hardware: Hardware,
        folder: Path,
        *,
        seed: int = 0,
        graphs: bool = True,
        quiet: bool = False,
    ) -> None:
        self.learner = learner
        self.hardware = hardware
        self.seed = seed
        self.position = Position()
        self.progress = Progress(folder / "log.jsonl", quiet)
        self._checkpoint = CheckpointFile(folder / "checkpoint.safetensors")
        self._signals = Signals()
        self._saved_at = time.monotonic()
        capturable = vars(type(learner)).get("capturable", False)
        self._graphs = graphs and capturable and hardware.device.type == "cuda"
        self._graphs &= ranks.count() == 1  # capturing an exchange has never been tried

    def train(
        self,
        tasks: Sequence[Task],
        evaluate: Callable[[Task], Json] = lambda task: {},
        stop_after: int | None = None,
    ) -> Position:
        """Learn the first `stop_after` tasks, or all, and evaluate after each."""
        hardware, wanted = self.hardware, tasks[:stop_after]
        keep_freed_memory()
        with seeds.preserved(hardware.device), hardware.repeatable(), self._signals.held():
            self._start(tasks)
            try:
                with self.progress.shown():
                    self._learn(wanted, evaluate)
            except Interrupted:
                self._save()
                raise
            self._save()
            self._signals.check()
        return self.position

    def _start(self, tasks: Sequence[Task]) -> None:
        tensors: dict[str, Tensor] = {}

        def read() -> Position:
            found, position = self._checkpoint.read()
            tensors.update(found)
            return position

        if not ranks.by_first(self._checkpoint.path.exists):
            self._grow(tasks[0])
            return
        self.position = ranks.by_first(read)
        for task in tasks[: self.position.task + 1]:
            self._grow(task)
        ranks.by_first(lambda: self._checkpoint.restore(self.learner, tensors))
        replicas.follow_first(self.learner)
        self.progress.record("resume", task=self.position.task + 1, step=self.position.step)
        self.progress.say(f"Resuming in task {self.position.task + 1}.")

    def _grow(self, task: Task) -> None:
        seeds.reseed(self.hardware.device, self.seed, task.index, "grow")
        self.learner.grow(task)
        self.hardware.place(self.learner)
        replicas.follow_first(self.learner)

    def _learn(self, tasks: Sequence[Task], evaluate: Callable[[Task], Json]) -> None:
        position = self.position
        work = [0, *accumulate(self.learner.workload(task) for task in tasks)]
        for index in range(len(position.scores), len(tasks)):
            task = tasks[index]
            if index > position.task:
                self._grow(task)
                position.task, position.phase = index, 0
            before, after = work[index] / work[-1], work[index + 1] / work[-1]
            self._run_phases(task, f"task {index + 1}/{len(tasks)}", before, after)
            self._require_finite()
            self.learner.eval()
            with self._signals.released():
                scores = evaluate(task)
            position.scores.append(scores)

    def _run_phases(self, task: Task, place: str, before: float, after: float) -> None:
        """`before` and `after` are the shares of all work that are done at the task's two ends."""
        position = self.position
        while position.phase < len(phases := self.learner.phases(task)):
            phase = phases[position.phase]
            seed = seeds.derive(self.seed, position.task, position.phase)
            steps = [len(p.batches) if isinstance(p, Phase) else 1 for p in phases]
            share = (after - before) / sum(steps)
            done = before + share * sum(steps[: position.phase])
            self.progress.advance(f"{place}, {phase.name}", done + share * position.step)
            if isinstance(phase, Phase):
                self._run(phase, seed, f"{place}, {phase.name}", done, share)
            else:
                self.learner.eval()
                seeds.reseed(self.hardware.device, seed)
                with self.hardware.autocast(), ranks.alone():
                    phase.run()
            self._reconcile(phase)
            position.phase, position.step = position.phase + 1, 0
            self._save_if_needed(phase)

    def _run(self, phase: Phase, seed: int, place: str, done: float, share_per_step: float) -> None:
        position, device, batches = self.position, self.hardware.device, phase.batches
        step = Step(device)

        def take_step(batch: Batch) -> None:
            with self.hardware.autocast():
                phase.step(batch, step)

        take = Replayed(take_step) if self._graphs else take_step
        self.learner.train(phase.training)
        sharing = nullcontext if phase.shared else ranks.alone
        statistics = replicas.running_statistics(self.learner)
        with closing(batches.iterate(seed, position.step, device)) as remaining:
            while position.step < len(batches):
                epoch = position.step / batches.steps_per_epoch
                step.epoch.fill_(math.floor(epoch))
                for optimiser, rate in phase.rates.items():
                    optimiser.rate.fill_(rate(epoch))
                with sharing():
                    batch = next(remaining)
                    seeds.reseed(device, seed, "step", position.step, *ranks.own_key())
                    take(batch)
                    replicas.average(statistics)
                position.step += 1
                self.progress.advance(
                    f"{place}, epoch {math.floor(epoch) + 1}/{batches.epochs}",
                    done + share_per_step * position.step,
                )
                self._after_step(phase, step)

    def _after_step(self, phase: Phase, step: Step) -> None:
        """Reading a loss waits for the device, so it happens once an epoch.

        A NaN in between has reached the weights, which are checked before every save.
        """
        epochs, steps_into_epoch = divmod(self.position.step, phase.batches.steps_per_epoch)
        if not steps_into_epoch:
            losses = step.take_mean_losses()
            for name, value in losses.items():
                if not math.isfinite(value):
                    raise self._diverged(f"The loss {name!r} became {value}")
            task = self.position.task + 1
            self.progress.record("epoch", task=task, phase=phase.name, epoch=epochs, losses=losses)
        self._save_if_needed(phase)

    def _reconcile(self, phase: Phase | Action) -> None:
        """Shared work must leave the replicas equal. Work that each did alone may round apart."""
        shared = isinstance(phase, Phase) and phase.shared
        (replicas.require_same if shared else replicas.follow_first)(self.learner)

    def _save_if_needed(self, phase: Phase | Action) -> None:
        """All processes stop, or save, if any would."""
        due = time.monotonic() - self._saved_at >= SECONDS_BETWEEN_CHECKPOINTS
        votes = ranks.joined(torch.tensor([[self._signals.received or 0, due]]))
        signal, due = votes.amax(0).tolist()
        if signal or due:
            self._reconcile(phase)
            if signal:
                raise Interrupted(signal)
            self._save()

    def _save(self) -> None:
        self._require_finite()
        now = time.monotonic()
        self.position.seconds += now - self._saved_at
        self._saved_at = now
        if not ranks.index():
            self._checkpoint.save(self.learner, self.position)

    def _require_finite(self) -> None:
        if not is_finite(self.learner):
            raise self._diverged("The loss or a weight became NaN or infinite")

    def _diverged(self, what: str) -> DivergedError:
        path = self._checkpoint.path
        kept = f" The last good checkpoint, {path}, is intact." if path.exists() else ""
        return DivergedError(
            f"{what} in task {self.position.task + 1}.{kept} Try a lower learning rate, smaller "
            "loss weights or float32 precision, with another --out."
        )
