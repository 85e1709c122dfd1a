"""From embeddings to a calibrated head and its cross-validated answers.

Embeddings pass through a fixed random ReLU layer to h, as in ACIL (Zhuang et al., 2022) and RanPAC
(McDonnell et al., 2023). With d_c = μ_c − mean μ, class c scores
d_cᵀ(P − γI)(h − mean μ)/√(d_cᵀPd_c) + β/√n_c, where P is a shrunk inverse of the covariance within
classes, `bias_correction` sets γ against shortcuts, and `calibration` sets β against class sizes.
An imported classifier keeps its rows, and `gate` decides which images go to them.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed.analytic.bias_correction import choose_bias_correction
from unswayed.analytic.calibration import fit_size_offsets, fit_temperature
from unswayed.analytic.discriminant import Discriminant, Offsets, Rows, Shrinkage
from unswayed.analytic.features import ROWS_AT_ONCE, FeatureSpace
from unswayed.analytic.folds import NO_FOLD, assign_folds, count_objects
from unswayed.analytic.gate import gate_rows
from unswayed.analytic.moments import Moments
from unswayed.data.classwise import places
from unswayed.networks.heads import AnalyticHead

ENOUGH = 20
"""How many images an imported class needs before they speak for it."""
UNMEASURED = -1
MOST_FOR_COVARIANCE = 2**15
"""Eight for each dimension. Further training rows count only towards their classes' means."""
FOLDS, FOLDS_FOR_FEW, FEW = 5, 10, 2048
"""With few images, a head that lacks a fifth of them is notably worse, and folds are cheap."""

Sums = Mapping[str, Moments]
"""Of the "expanded" features and, where classes were imported, of the "unit" ones."""


class Samples(NamedTuple):
    """The same rows in the same order give the same fit."""

    embeddings: Tensor
    labels: Tensor
    objects: Tensor
    """Rows that share a number stay on one side of every split."""
    training: Tensor
    """The others are only measured."""


class Fit(NamedTuple):
    head: AnalyticHead
    answers: Tensor
    """Each row's class by a head that saw nothing of its object, or `UNMEASURED` if that head
    knows nothing of its class."""


@torch.no_grad()
def fit(blank: AnalyticHead, samples: Samples, base: Sums | None = None, caution: float = 1) -> Fit:
    """Nothing that is given is changed. All is on the CPU.

    Args:
        blank: Has the random layer, a row for every class, and any imported rows.
        base: Sums over further training images, whose embeddings were not kept.
        caution: See `gate`.
    """
    embeddings, labels, objects, training = samples
    count = FOLDS_FOR_FEW if training.sum() <= FEW else FOLDS
    folds = assign_folds(labels, objects, training, count) if len(labels) else labels
    with torch.autocast("cpu", enabled=False):
        heads, counts = _solve_each_fold(blank, samples, folds, base, caution)
        sizes = count_objects(labels[training], objects[training], len(counts))
        sizes += counts - labels[training].bincount(minlength=len(counts))
        known = torch.zeros_like(training)
        for fold, head in heads.items():
            known |= (folds == fold) & (head.assigned | head.imported.assigned)[labels]
        scored = _OutOfFold(heads, embeddings, folds)
        _calibrate(scored, labels, known, sizes)
        answers = torch.full_like(labels, UNMEASURED)
        for head, rows in scored.parts(known):
            score = head if blank.imported.assigned.any() else head.scores  # which spares the gate
            answers[rows] = score(embeddings[rows].float()).argmax(1)
    return Fit(heads[NO_FOLD], answers)


def unit_sums(head: AnalyticHead, embeddings: Tensor, labels: Tensor) -> dict[str, Moments]:
    """For the gate, which works among the imported rows' own features."""
    if not head.imported.assigned.any():
        return {}
    return {"unit": Moments.of(F.normalize(embeddings.float()).double(), labels, len(head.weight))}


def _solve_each_fold(
    blank: AnalyticHead, samples: Samples, folds: Tensor, base: Sums | None, caution: float
) -> tuple[dict[int, AnalyticHead], Tensor]:
    """A head without each fold and, under `NO_FOLD`, one with all; and the images by class."""
    embeddings, labels, _, training = samples
    space = FeatureSpace.whole(blank) if base else FeatureSpace.around(blank, embeddings[training])
    early = training & (training.cumsum(0) <= MOST_FOR_COVARIANCE)

    def sums(chosen: Tensor) -> Sums:
        own, late = chosen & early, chosen & training & ~early
        found = {"expanded": space.moments(embeddings[own], labels[own])}
        found |= unit_sums(blank, embeddings[own | late], labels[own | late])
        further = space.moments(embeddings[late], labels[late], second=False)
        return found | {"totals": found["expanded"].first + further}

    parts = {fold: sums(folds == fold) for fold in folds[training].unique().tolist()}
    terms = [*parts.values(), *([{**base, "totals": base["expanded"].first}] if base else [])]
    terms = terms or [sums(training)]
    whole = {form: reduce(add, (term[form] for term in terms)) for form in terms[0]}
    solver = _Solver(blank, space, whole, caution)
    heads = {NO_FOLD: solver.head(whole, solver.rows)}
    del terms
    while parts:
        fold, part = parts.popitem()
        rest = {form: whole[form] - part[form] for form in whole}
        heads[fold] = solver.head(rest, solver.rows_for(rest))
    return heads, whole["totals"].counts


class _Solver:
    """Chooses the shrinkage and γ on all the images. Each fold is then solved with the same."""

    def __init__(
        self, blank: AnalyticHead, space: FeatureSpace, sums: Sums, caution: float
    ) -> None:
        self.blank, self.space, self.caution = blank, space, caution
        moments = sums["expanded"]
        self.solved = sums["totals"].counts >= torch.where(blank.imported.assigned, ENOUGH, 1)
        self.rows: Rows | None = None
        if self.solved.any():
            covariance, dof, width = moments.covariance.double(), moments.dof, len(blank.expansion)
            # The shrinkage fades as images outnumber dimensions.
            self.shrinkage = Shrinkage(
                width / (width + dof), abs(float(covariance.trace())) / width
            )
            discriminant = Discriminant.of(covariance, dof, self.shrinkage)
            centre, plain, counts = self._centred(sums["totals"])
            offsets = Offsets(centre, plain, plain @ discriminant.precision, counts)
            self.noise = discriminant.noise
            self.correction = choose_bias_correction(discriminant, covariance, dof, offsets)
            self.rows = offsets.directions(self.noise, self.correction)

    def rows_for(self, sums: Sums) -> Rows | None:
        moments = sums["expanded"]
        if not self._solved_in(sums["totals"]).any():
            return None
        centre, plain, counts = self._centred(sums["totals"])
        covariance = moments.covariance if moments.dof else torch.zeros_like(moments.products)
        offsets = Offsets(centre, plain, self.shrinkage.solve(covariance, plain), counts)
        return offsets.directions(self.noise, self.correction)

    def head(self, sums: Sums, rows: Rows | None) -> AnalyticHead:
        head = copy.deepcopy(self.blank, {id(self.blank.expansion): self.blank.expansion})
        solved, imported = self._solved_in(sums["totals"]), head.imported.assigned
        unseen, zeros = imported & ~solved, (torch.zeros(()), torch.zeros(()))
        head.assign(solved, *(zeros if rows is None else self.space.for_head(rows)))
        # Without both kinds of class, the kind that there is takes every image.
        new = old = zeros
        if solved.any() and unseen.any():
            weight = head.imported.weight.double()
            directions = F.normalize(weight[unseen] - weight[imported].mean(0))
            new, old = gate_rows(sums["unit"], solved, directions, self.caution)
        head.new_classes.assign(solved, *new)
        head.old_prototypes.assign(unseen, *old)
        head.temperature.fill_(1)
        return head

    def _solved_in(self, moments: Moments) -> Tensor:
        return self.solved & (moments.counts > 0)

    def _centred(self, moments: Moments) -> tuple[Tensor, Tensor, Tensor]:
        solved = self._solved_in(moments)
        means = moments.means[solved]
        return means.mean(0), means - means.mean(0), moments.counts[solved]


@dataclass(frozen=True)
class _OutOfFold:
    heads: dict[int, AnalyticHead]
    embeddings: Tensor
    folds: Tensor

    def parts(self, chosen: Tensor) -> Iterator[tuple[AnalyticHead, Tensor]]:
        """The `chosen` rows in batches, each with the head that has not seen it."""
        for fold, head in self.heads.items():
            if len(rows := (chosen & (self.folds == fold)).nonzero().flatten()):
                yield from ((head, batch) for batch in rows.split(ROWS_AT_ONCE))


def _calibrate(scored: _OutOfFold, labels: Tensor, known: Tensor, sizes: Tensor) -> None:
    """Give every head the size offsets, and the final one its temperature."""
    final, classes = scored.heads[NO_FOLD], len(sizes)
    solved = final.assigned
    if not solved.any():
        return
    if not known.any():  # one object a class: even its own images get only an even chance
        logits = final(scored.embeddings.float())
        guess = torch.tensor([1 / classes, 1]).mean().expand(len(logits))
        final.temperature.fill_(fit_temperature(logits, guess, torch.ones(len(logits))))
        return
    sample = known.clone()
    most = max(5, min(10_000 // classes, 4_000_000 // classes**2))
    sample[known] = places(labels[known], torch.arange(int(known.sum()))) < most
    parts = [(head, scored.embeddings[rows].float(), rows) for head, rows in scored.parts(sample)]
    truth = labels[torch.cat([rows for *_, rows in parts])]
    scores = torch.cat([head.scores(embeddings) for head, embeddings, _ in parts])
    # A fold that lacks a class cannot score it.
    usable = solved[truth] & (scores[:, truth[solved[truth]].unique()] > final.NEVER / 2).all(1)
    offsets = fit_size_offsets(scores[usable], truth[usable], sizes)
    for head in scored.heads.values():
        head.bias.add_(offsets * head.assigned)

    each = (scores + offsets).split([len(rows) for *_, rows in parts])
    logits = torch.cat([h.gated(own, e) for (h, e, _), own in zip(parts, each, strict=True)])
    # The imported rows keep their own scale, so their classes count as one here.
    imported = logits.masked_fill(solved, final.NEVER).amax(1)
    weights = (labels[known].bincount() / truth.bincount())[truth]
    scaled = torch.column_stack([logits[:, solved], imported])
    final.temperature.fill_(fit_temperature(scaled, logits.argmax(1) == truth, weights))
