"""A frozen backbone and a closed-form head, in the manner of ACIL and RanPAC."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from unswayed.core import Action, Batch, Batches, Classifier, Method, Phase, Recipe, Step, Task
from unswayed.errors import UnswayedError
from unswayed.methods.parts.moments import Moments
from unswayed.methods.parts.temperature import fit_temperature
from unswayed.networks.heads import AnalyticHead, LinearHead


class Analytic(Method):
    observer: Callable[[Tensor, Tensor], None] | None = None
    """Called in each step with the batch's positions in `task.train`, and their features."""

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Method.Config) -> None:
        super().__init__(classifier, recipe, config)
        if isinstance(linear := classifier.head, LinearHead):
            classifier.head = AnalyticHead(linear.width).to(self.device)
            self.head.grow(len(classifier.classes))
            self.head.imported = torch.column_stack([linear.weight, linear.bias]).detach()
        classifier.use_head(AnalyticHead.name)
        self.moments = Moments(self.head.width)
        self.moments.grow_to(len(classifier.classes))

    @property
    def head(self) -> AnalyticHead:
        assert isinstance(self.classifier.head, AnalyticHead)
        return self.classifier.head

    def grow(self, task: Task) -> None:
        if self.debiasing is not None:
            raise UnswayedError(
                "The analytic method takes no gradient steps, so it cannot use shape-texture "
                "debiasing. Leave out --debias, or choose another method."
            )
        self.old_classes = len(self.classifier.classes)
        self.classifier.grow(task.classes)
        self.moments.grow_to(len(task.classes))

    def phases(self, task: Task) -> list[Phase | Action]:
        batches = Batches(task.train, self.recipe.batch_size, epochs=1, plain=True)
        return [
            Phase("read", batches, self.step, training=False),
            Action("solve", lambda: self._solve(self.head, self.moments)),
        ]

    def workload(self, task: Task) -> float:
        return len(task.train)

    @torch.no_grad()
    def step(self, batch: Batch, step: Step) -> None:
        # Kernels round differently at each batch size, so a short batch is filled up.
        count = len(batch.labels)
        rows = torch.arange(self.recipe.batch_size, device=self.device) % count
        features = self.classifier(batch.images[rows]).features[:count]
        self.moments.add(features, batch.labels)
        if self.observer and batch.positions is not None:
            self.observer(batch.positions, features)

    @torch.no_grad()
    def scores_without(self, features: Tensor, labels: Tensor, learned: Tensor) -> Tensor:
        """Logits at temperature 1, as if the rows where `learned` is true had never been."""
        head, moments = copy.deepcopy(self.head), copy.deepcopy(self.moments)
        moments.add(features[learned], labels[learned], sign=-1)
        self._solve(head, moments)
        head.temperature.fill_(1)
        return head(features.to(self.device).float()).to(features.device)

    def calibrate(self, logits: Tensor, labels: Tensor) -> None:
        """Set the temperature from `scores_without`'s logits. No prediction changes."""
        self.head.temperature.fill_(fit_temperature(logits, labels))

    @torch.no_grad()
    def _solve(self, head: AnalyticHead, moments: Moments) -> None:
        covariance, means = moments.covariance, moments.means
        ridge = 0.1 * covariance.diagonal().mean() + 1e-6
        weight = torch.linalg.solve(covariance + ridge * torch.eye(head.width), means.T).T
        bias = -(weight * means).sum(1) / 2
        head.weight.copy_(weight)
        head.bias.copy_(bias.where(moments.counts > 0, head.NEVER))
