"""A frozen backbone and a closed-form head: `analytic.fit` on the embeddings of every task."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.analytic.base import read_sums
from unswayed.analytic.embedding import embed
from unswayed.analytic.fit import fit
from unswayed.analytic.samples import Samples
from unswayed.core import (
    Action,
    Batch,
    Batches,
    Classifier,
    Method,
    Phase,
    Recipe,
    Step,
    Task,
    ranks,
)
from unswayed.errors import UnswayedError
from unswayed.networks.analytic_head import AnalyticHead

UNREAD = -1


class Analytic(Method):
    class Config(Method.Config):
        caution: float = 1
        """Higher keeps more of an imported classifier's accuracy, at the new classes' cost."""

    config: Config
    closed_form: ClassVar = True

    embeddings: Tensor
    labels: Tensor

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        classifier.use_head(AnalyticHead.name)
        self.register_buffer("embeddings", torch.empty(0, classifier.head.width, dtype=torch.half))
        self.register_buffer("labels", torch.empty(0, dtype=torch.long))
        self._base: dict[str, Tensor] = {}
        """The sums that a checkpoint of format 1 has in place of embeddings."""

    def grow(self, task: Task) -> None:
        if self.debiasing is not None:
            raise UnswayedError(
                "The analytic method takes no gradient steps, so it cannot use shape-texture "
                "debiasing. Leave out --debias, or choose another method."
            )
        self.classifier.grow(task.classes)
        self._first_row = len(self.labels)
        self.embeddings = F.pad(self.embeddings, (0, 0, 0, len(task.train)))
        self.labels = F.pad(self.labels, (0, len(task.train)), value=UNREAD)

    def phases(self, task: Task) -> list[Phase | Action]:
        batches = Batches(task.train, self.recipe.batch_size, epochs=1, plain=True)
        return [Phase("read", batches, self.step, training=False), Action("solve", self.solve)]

    def workload(self, task: Task) -> float:
        return len(task.train)

    def step(self, batch: Batch, step: Step) -> None:
        assert batch.positions is not None
        rows = self._first_row + ranks.joined(batch.positions)
        at_once = self.recipe.batch_size // ranks.count()
        self.embeddings[rows] = ranks.joined(embed(self.classifier, batch.images, at_once))
        self.labels[rows] = ranks.joined(batch.labels)

    def solve(self) -> None:
        embeddings, labels = (
            t[self.labels != UNREAD].cpu() for t in (self.embeddings, self.labels)
        )
        order = embeddings.float().sum(1).argsort(stable=True)  # so that arrival cannot matter
        rows = torch.arange(len(order))
        samples = Samples.plain(embeddings[order], labels[order], rows, rows >= 0)
        head, classes = self.classifier.head, len(self.classifier.classes)
        assert isinstance(head, AnalyticHead)
        base = {
            form: moments.relabelled(torch.arange(len(moments.counts)), classes)
            for form, moments in read_sums(self._base).items()
        }
        self.classifier.head = fit(head.cpu(), samples, base).head.to(self.labels.device)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: tensor for name, tensor in self._base.items()})

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        self._base = {name: t for name, t in state_dict.items() if name.startswith("moments.")}
        own = {name: t for name, t in state_dict.items() if name not in self._base}
        unread = {"embeddings": self.embeddings, "labels": self.labels} if self._base else {}
        return super().load_state_dict(unread | own, *args, **options)
