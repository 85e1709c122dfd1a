"""A frozen backbone and a closed-form head on accumulated statistics, in the manner of ACIL
(Zhuang et al., 2022) and RanPAC (McDonnell et al., 2023).

For unit features u, class c scores μ_cᵀPu − ½·μ_cᵀPμ_c + ½·tr(PΣ)/n_c, where P is a shrunk inverse
of the covariance Σ within classes. All come from sums, so the order of arrival does not matter.
An imported classifier keeps its rows, and `parts.gate` decides which images go to them.
"""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.core import Action, Batch, Batches, Classifier, Method, Phase, Recipe, Step, Task
from unswayed.errors import UnswayedError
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
        # Kernels may round differently at each batch size, so a short batch is filled up.
        count = len(batch.labels)
        rows = torch.arange(self.recipe.batch_size, device=self.device) % count
        features = self.classifier(batch.images[rows]).features[:count]
        self.moments.add(F.normalize(features), batch.labels)
        if self.observer and batch.positions is not None:
            self.observer(batch.positions, features)

    @torch.no_grad()
    def scores_without(self, features: Tensor, labels: Tensor, learned: Tensor) -> Tensor:
        """Logits at temperature 1, as if the rows where `learned` is true had never been."""
        head, moments = copy.deepcopy(self.head), copy.deepcopy(self.moments)
        moments.add(F.normalize(features[learned].float()), labels[learned], sign=-1)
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

    @torch.no_grad()
    def _solve(self, head: AnalyticHead, moments: Moments) -> None:
        imported = head.imported.assigned.to(moments.counts.device)
        solved = moments.counts >= torch.where(imported, ENOUGH, 1)
        unseen = imported & ~solved
        means, counts = moments.means[solved], moments.counts[solved]

        # Shrinkage fades as images outnumber dimensions.
        shrinkage = head.width / (head.width + moments.freedom)
        discriminant = Discriminant.of(moments.covariance, moments.freedom, shrinkage)
        weight, bias = discriminant.rows(means)
        head.assign(solved, weight, bias + discriminant.noise / counts / 2)

        # Without both kinds of class, the kind that there is takes every image.
        claims = rivals = means.new_zeros(()), means.new_zeros(())
        if solved.any() and unseen.any():
            rows = head.imported.weight.to(means.device).double()
            directions = F.normalize(rows[unseen] - rows[imported].mean(0))
            claims, rivals = claims_and_rivals(moments, solved, directions, self.config.caution)
        head.claims.assign(solved, *claims)
        head.rivals.assign(unseen, *rivals)
