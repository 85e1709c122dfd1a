"""A frozen backbone and a closed-form head on accumulated statistics, in the manner of ACIL
(Zhuang et al., 2022) and RanPAC (McDonnell et al., 2023).

Features pass through a fixed random ReLU layer to h. With d_c = μ_c − mean μ, class c scores
d_cᵀ(P − γI)(h − mean μ)/√(d_cᵀPd_c), where P is a shrunk inverse of the covariance within classes
and `parts.discount` sets γ against shortcuts. All come from sums, so the order of arrival does not
matter, and every class has an equal say.
An imported classifier keeps its rows, and `parts.gate` decides which images go to them.
"""

import copy
import math
from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
from unswayed.core.hardware import images_at_once
from unswayed.errors import UnswayedError
from unswayed.methods.parts.discount import choose_discount
from unswayed.methods.parts.discriminant import Discriminant
from unswayed.methods.parts.gate import claims_and_rivals
from unswayed.methods.parts.moments import Moments
from unswayed.methods.parts.temperature import fit_temperature
from unswayed.networks.heads import AnalyticHead, LinearHead

ENOUGH = 20
"""How many images an imported class needs before they speak for it."""


class Analytic(Method):
    class Config(Method.Config):
        caution: float = 1
        """Higher keeps more of an imported classifier's accuracy, at the new classes' cost."""

    config: Config
    observer: Callable[[Tensor, Tensor], None] | None = None
    """Called in each step with the batch's positions in `task.train`, and their features."""

    def __init__(self, classifier: Classifier, recipe: Recipe, config: Config) -> None:
        super().__init__(classifier, recipe, config)
        if classifier.kind == LinearHead.name:
            linear = classifier.head
            classifier.head = AnalyticHead(linear.width).to(self.device)
            self.head.grow(len(classifier.classes))
            self.head.imported.load_state_dict(linear.state_dict())
            # Until something is solved for, the rivals win every image.
            self.head.rivals.bias.data.zero_()
        classifier.use_head(AnalyticHead.name)
        self.moments = nn.ModuleDict({"expanded": Moments(len(self.head.expansion))})
        if classifier.classes:  # the gate works among the imported rows' own features
            self.moments["unit"] = Moments(self.head.width)
        self._grow_moments()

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
        self._grow_moments()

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
        # Kernels may round differently at each batch size, so a short batch is filled up.
        assert batch.positions is not None
        own, size = len(batch.labels), self.recipe.batch_size
        part = min(size // ranks.count(), images_at_once(self.device, self.classifier.inputs.size))
        rows = (torch.arange(math.ceil(own / part) * part, device=self.device) % own).split(part)
        features = torch.cat([self.classifier(batch.images[some]).features for some in rows])
        features = ranks.joined(features[:own])
        positions = ranks.joined(batch.positions).unique()
        filled = features[torch.arange(size, device=self.device) % len(features)]
        self._count(self.moments, filled, ranks.joined(batch.labels)[: len(positions)])
        if self.observer:
            self.observer(positions, features[: len(positions)])

    @torch.no_grad()
    def scores_without(self, features: Tensor, labels: Tensor, learned: Tensor) -> Tensor:
        """Logits at temperature 1, as if the rows where `learned` is true had never been."""
        head, moments = copy.deepcopy(self.head), copy.deepcopy(self.moments)
        self._count(moments, features[learned].float(), labels[learned], sign=-1)
        self._solve(head, moments)
        head.temperature.fill_(1)
        return head(features.to(self.device).float()).to(features.device)

    def calibrate(self, logits: Tensor, labels: Tensor) -> None:
        """Set the temperature from `scores_without`'s logits. No prediction changes."""
        if len(labels):
            hits = logits.argmax(1) == labels
            # The imported rows keep their own scale, so their classes count as one here.
            solved = self.head.assigned.to(logits.device)
            imported = logits.masked_fill(solved, self.head.NEVER).amax(1)
            scaled = torch.column_stack([logits[:, solved], imported])
            self.head.temperature.fill_(fit_temperature(scaled, hits))

    def _grow_moments(self) -> None:
        for moments in self.moments.values():
            cast(Moments, moments).grow_to(len(self.classifier.classes))

    def _count(self, sums: nn.ModuleDict, features: Tensor, labels: Tensor, sign: int = 1) -> None:
        """Any rows of `features` beyond `labels` are filling."""
        with torch.autocast(self.device.type, enabled=False):
            forms = {"expanded": self.head.expand(features), "unit": F.normalize(features)}
        for form, moments in sums.items():
            cast(Moments, moments).add(forms[form][: len(labels)], labels, sign)

    @torch.no_grad()
    def _solve(self, head: AnalyticHead, sums: nn.ModuleDict) -> None:
        moments = cast(Moments, sums["expanded"])
        imported = head.imported.assigned.to(moments.counts.device)
        solved = moments.counts >= torch.where(imported, ENOUGH, 1)
        unseen = imported & ~solved
        means = moments.means[solved]
        head.assign(solved, *(_rows(moments, solved) if solved.any() else (means, means.sum(1))))

        # Without both kinds of class, the kind that there is takes every image.
        claims = rivals = means.new_zeros(()), means.new_zeros(())
        if solved.any() and unseen.any():
            rows = head.imported.weight.to(means.device).double()
            directions = F.normalize(rows[unseen] - rows[imported].mean(0))
            claims, rivals = claims_and_rivals(
                cast(Moments, sums["unit"]), solved, directions, self.config.caution
            )
        head.claims.assign(solved, *claims)
        head.rivals.assign(unseen, *rivals)


def _rows(moments: Moments, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The shrinkage fades as images outnumber dimensions."""
    covariance, freedom, width = moments.covariance, moments.freedom, moments.sums.shape[1]
    means, counts = moments.means[classes], moments.counts[classes]
    discriminant = Discriminant.of(covariance, freedom, width / (width + freedom))
    discount = choose_discount(discriminant, covariance, freedom, means, counts)
    return discriminant.directions(means, counts, discount)
