"""One head for each fold, and one for all the rows, from sums that add and subtract."""

import copy
from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.analytic.bias_correction import choose_bias_correction
from unswayed.analytic.discriminant import Discriminant, Offsets, Shrinkage
from unswayed.analytic.features import FeatureSpace, moments_of
from unswayed.analytic.folds import NO_FOLD
from unswayed.analytic.gate import gate_rows
from unswayed.analytic.moments import Moments
from unswayed.analytic.novelty import uncalibrated_novelty
from unswayed.analytic.samples import Kind, Samples
from unswayed.networks.analytic_head import AnalyticHead, Deferral

ENOUGH = 20
"""How many images an imported class needs before they speak for it."""
MOST_FOR_COVARIANCE = 2**15
"""Eight for each dimension. Further training rows count only towards their classes' means."""

Sums = Mapping[str, Moments]
"""Of the "expanded" features and, where classes were imported, of the "unit" ones."""


class Tuning(NamedTuple):
    penalty: float = 1
    """See `Shrinkage.fading`."""
    regression: bool = False
    """Score by `Offsets.regression`, and not by `Offsets.directions`."""
    caution: float = 1
    """See `gate`."""


def feature_sums(head: AnalyticHead, embeddings: Tensor, labels: Tensor) -> dict[str, Moments]:
    """As format 1 kept them."""
    rows, space = torch.arange(len(labels)), FeatureSpace.whole(head, embeddings)
    expanded = moments_of(space.of, rows, labels, len(head.weight))
    return {"expanded": expanded} | _unit_sums(head, embeddings, labels, rows)


def solve_each_fold(
    blank: AnalyticHead, samples: Samples, folds: Tensor, base: Sums | None, tuning: Tuning
) -> dict[int, AnalyticHead]:
    """A head without each fold and, under `NO_FOLD`, one with all."""
    embeddings, labels, _, training, kinds = samples
    classes = len(blank.weight)
    if base:
        space = FeatureSpace.whole(blank, embeddings)
    else:
        space = FeatureSpace.around(blank, embeddings, training)
    early = training.cumsum(0) <= MOST_FOR_COVARIANCE

    def projected(rows: Tensor) -> Tensor:
        return blank.project(embeddings[rows].float())

    def sums(chosen: Tensor) -> Sums:
        own, late, images = (
            (chosen & training & mask).nonzero().flatten()
            for mask in (early, ~early, kinds != Kind.VIEW)
        )
        found = {"expanded": moments_of(space.of, own, labels, classes)}
        found |= _unit_sums(blank, embeddings, labels, images)
        if blank.standardiser:
            found["projected"] = moments_of(projected, images, labels, classes)
        further = moments_of(space.of, late, labels, classes, second=False)
        return found | {"totals": found["expanded"].first + further}

    parts = {fold: sums(folds == fold) for fold in folds[training].unique().tolist()}
    terms = [*parts.values(), *([{**base, "totals": base["expanded"].first}] if base else [])]
    terms = terms or [sums(training)]
    whole = {form: reduce(add, (term[form] for term in terms)) for form in terms[0]}
    taught = whole["totals"].counts - labels[training & ~samples.labelled].bincount(
        minlength=classes
    )
    solver = _Solver(
        blank, space, whole, taught, labels[training & (kinds == Kind.UNLABELLED)], tuning
    )
    heads = {NO_FOLD: solver.head(whole, solver.offsets)}
    del terms
    while parts:
        fold, part = parts.popitem()
        rest = {form: whole[form] - part[form] for form in whole}
        heads[fold] = solver.head(rest, solver.offsets_for(rest))
    return heads


def centred(moments: Moments, solved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of the `solved` classes' means, each one's offset from it, and their counts."""
    means = moments.means[solved]
    return means.mean(0), means - means.mean(0), moments.counts[solved]


def _unit_sums(
    head: AnalyticHead, embeddings: Tensor, labels: Tensor, rows: Tensor
) -> dict[str, Moments]:
    """For the gate, which works among the imported rows' own features."""

    def units(some: Tensor) -> Tensor:
        return F.normalize(head.imported_features(embeddings)[some].float()).double()

    imported = head.imported.assigned.any()
    return {"unit": moments_of(units, rows, labels, len(head.weight))} if imported else {}


class _Solver:
    """Chooses the shrinkage and γ on all the images. Each fold is then solved with the same."""

    def __init__(
        self,
        blank: AnalyticHead,
        space: FeatureSpace,
        sums: Sums,
        taught: Tensor,
        guessed: Tensor,
        tuning: Tuning,
    ) -> None:
        """`taught` counts each class's labelled images, and `guessed` labels the others."""
        self.blank, self.space, self.tuning = blank, space, tuning
        own = taught >= torch.where(blank.imported.assigned, ENOUGH, 1)
        self.deferred = ~own & (guessed.bincount(minlength=len(own)) > 0)
        self.solved = own | self.deferred
        self.offsets: Offsets | None = None
        if self.solved.any():
            moments = sums["expanded"]
            covariance, dof = moments.covariance.double(), moments.dof
            self.shrinkage = Shrinkage.fading(moments, blank.expanded_width, tuning.penalty)
            discriminant = Discriminant.of(covariance, dof, self.shrinkage)
            centre, plain, counts = centred(sums["totals"], self.solved)
            self.offsets = Offsets(centre, plain, plain @ discriminant.precision, counts)
            self.noise = discriminant.noise
            self.correction = choose_bias_correction(discriminant, covariance, dof, self.offsets)

    def offsets_for(self, sums: Sums) -> Offsets | None:
        moments, solved = sums["expanded"], self._solved_in(sums)
        if not solved.any():
            return None
        centre, plain, counts = centred(sums["totals"], solved)
        covariance = moments.covariance if moments.dof else torch.zeros_like(moments.products)
        return Offsets(centre, plain, self.shrinkage.solve(covariance, plain), counts)

    def head(self, sums: Sums, offsets: Offsets | None) -> AnalyticHead:
        head = copy.deepcopy(self.blank, {id(self.blank.expansion): self.blank.expansion})
        solved, imported = self._solved_in(sums), head.imported.assigned
        rows = new = old = torch.zeros(()), torch.zeros(())
        if offsets:
            alpha = self.shrinkage.alpha
            rows = self.space.for_head(
                offsets.regression(alpha, self.correction)
                if self.tuning.regression
                else offsets.directions(self.noise, self.correction)
            )
            if "projected" in sums:
                regression = self.space.for_head(offsets.regression(alpha))
                head.novelty = uncalibrated_novelty(regression, sums["projected"], solved)
        head.assign(solved, *rows)
        # Without both kinds of class, the kind that there is takes every image.
        unseen = imported & ~solved
        if (solved & self.deferred).any():
            head.deferral = Deferral(classes=self.deferred)
        elif solved.any() and unseen.any():
            weight = head.imported.weight.double()
            directions = F.normalize(weight[unseen] - weight[imported].mean(0))
            new, old = gate_rows(sums["unit"], solved, directions, self.tuning.caution)
        head.new_classes.assign(solved, *new)
        head.old_prototypes.assign(unseen, *old)
        head.temperature.fill_(1)
        return head

    def _solved_in(self, sums: Sums) -> Tensor:
        return self.solved & (sums["totals"].counts > 0)
