"""What the methods that replay from a generator have in common."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Batch, Batches, Method, Step, Task, Teacher
from unswayed.data.examples import Examples
from unswayed.errors import UnswayedError


class GenerativeReplay(Method):
    """Keeps the old classifier, and weighs this task by r against 1 − r for all before it.

    r is the new classes' share of all classes where the task holds no others, and otherwise 1/t.
    The two agree when every task brings equally many.
    """

    data_free: ClassVar = False
    """Whether its generator can learn a task without that task's images."""

    def grow(self, task: Task) -> None:
        if task.index == 0 and self.classifier.classes and not self.data_free:
            raise UnswayedError(
                "This method replays from a generator fitted to the earlier images, and imported "
                "weights come without one. Choose abd or lwf."
            )
        self.teacher = Teacher.of(self.classifier)
        super().grow(task)
        new_classes = len(task.classes) - self.old_classes
        self.all_new = new_classes > 0 and bool((task.train.labels >= self.old_classes).all())
        # Imported weights count as one earlier task.
        tasks = max(task.index, 1) + 1
        self.new_share = new_classes / len(task.classes) if self.all_new else 1 / tasks

    def mixed_cross_entropy(self, logits: Tensor, labels: Tensor, real: int) -> Tensor:
        """r·CE on the first `real` rows + (1 − r)·CE on the generated rest."""
        losses = F.cross_entropy(logits, labels, reduction="none")
        return self.new_share * losses[:real].mean() + (1 - self.new_share) * losses[real:].mean()


class ImageReplay(GenerativeReplay):
    """Joins each batch with as many generated images, labelled by the old classifier."""

    def generate(self, count: int) -> Tensor:
        """Float images of the earlier tasks, where 0 is black and 1 is white."""
        raise NotImplementedError

    def step(self, batch: Batch, step: Step) -> None:
        replayed = None
        if self.teacher is not None:
            images = self.generate(len(batch.labels)).float()
            replayed = Batch(255 * images, self.teacher(images).logits.argmax(1))
        step.descend(self.optimiser, self.objective(batch, replayed))

    def real_rows(self, batch: Batch) -> int:
        """How many rows come before the generated ones, counting stylised copies."""
        assert batch.positions is not None
        return len(batch.positions) * (2 if self.debiasing else 1)


def is_last(task: Task) -> bool:
    """Whether it is known that nothing will replay `task`."""
    return task.index + 1 == task.horizon


def counted_batches(examples: Examples, size: int, steps: int) -> Batches:
    """Exactly `steps` full batches, drawn evenly from however few or many examples."""
    evenly = torch.arange(steps * size) * len(examples) // (steps * size)
    return Batches(examples[evenly], size, epochs=1)
