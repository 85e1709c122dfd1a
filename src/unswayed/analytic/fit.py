"""From embeddings to a calibrated head and its cross-validated answers.

Embeddings pass through a fixed random ReLU layer, as in ACIL (Zhuang et al., 2022) and RanPAC
(McDonnell et al., 2023). `solver` fits shrinkage LDA there, once for each fold. The rest is fitted
to the out-of-fold scores: offsets against class sizes, the threshold for unknown inputs, the
temperature and the user's operating point. An imported classifier keeps its rows, and `gate`
decides which images go to them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from unswayed.analytic.calibration import fit_size_offsets, fit_temperature
from unswayed.analytic.features import ROWS_AT_ONCE
from unswayed.analytic.folds import NO_FOLD, assign_folds, count_objects
from unswayed.analytic.gate import with_novelty
from unswayed.analytic.novelty import conformal_threshold, gains_for
from unswayed.analytic.operating_point import OperatingPoint, recall_offset
from unswayed.analytic.samples import UNMEASURED, Kind, Samples
from unswayed.analytic.solver import Sums, Tuning, solve_each_fold
from unswayed.data.classwise import places
from unswayed.networks.analytic_head import AnalyticHead, LogitAdjustment

FOLDS, FOLDS_FOR_FEW, FEW = 5, 10, 2048
"""With few images, a head that lacks a fifth of them is notably worse, and folds are cheap."""
FEWEST_FOR_NOVELTY = 5
"""Measured images. With fewer, the model cannot tell unknown inputs."""


class Fit(NamedTuple):
    head: AnalyticHead
    answers: Tensor
    """Each row's class by a head that saw nothing of its object, or `UNMEASURED` if that head
    knows nothing of its class or the row is no plain image."""


@torch.no_grad()
def fit(
    blank: AnalyticHead,
    samples: Samples,
    base: Sums | None = None,
    tuning: Tuning = Tuning(),  # noqa: B008
    point: OperatingPoint = OperatingPoint(),  # noqa: B008
    classes: Sequence[str] = (),
) -> Fit:
    """Nothing that is given is changed. All is on the CPU.

    Args:
        blank: Has the random layer, a row for every class, and any imported rows.
        base: Sums over further training images, whose embeddings were not kept.
        classes: Their names, as `point` has them.
    """
    with torch.autocast("cpu", enabled=False):
        scored = _OutOfFold.of(blank, samples, base, tuning)
        if (strays := _strays(scored)).any():
            samples = samples._replace(training=samples.training & ~strays)
            scored = _OutOfFold.of(blank, samples, base, tuning)
        own = samples.training & (samples.kinds != Kind.VIEW)
        sizes = count_objects(samples.labels[own], samples.objects[own], len(blank.weight))
        known = scored.known(samples.kinds == Kind.IMAGE)
        guessed = scored.known((samples.kinds == Kind.UNLABELLED) & samples.training)
        sample, weights = _sample(samples.labels, known | guessed)
        _offset_sizes(scored, sample, sizes + (base["expanded"].counts if base else 0))
        _calibrate_novelty(scored, sample, weights, point.unknown_rate)
        _calibrate_temperature(scored, sample, weights)
        if point.priors or point.recall:
            _adjust(scored, sample, weights, known, point, classes)
        plain = not (blank.imported.assigned.any() or scored.final.adjustment)  # spares the gate
        answers = torch.full_like(samples.labels, UNMEASURED)
        if known.any():
            answers[known] = scored.map(known, lambda h, e: (h.scores if plain else h)(e).argmax(1))
    return Fit(scored.final, answers)


@dataclass(frozen=True)
class _OutOfFold:
    heads: dict[int, AnalyticHead]
    samples: Samples
    folds: Tensor

    @classmethod
    def of(
        cls, blank: AnalyticHead, samples: Samples, base: Sums | None, tuning: Tuning
    ) -> "_OutOfFold":
        _, labels, objects, training, _ = samples
        count = FOLDS_FOR_FEW if (training & (samples.kinds != Kind.VIEW)).sum() <= FEW else FOLDS
        folds = assign_folds(labels, objects, training, count) if len(labels) else labels
        return cls(solve_each_fold(blank, samples, folds, base, tuning), samples, folds)

    @property
    def final(self) -> AnalyticHead:
        return self.heads[NO_FOLD]

    def known(self, chosen: Tensor) -> Tensor:
        """Those of the `chosen` rows whose own head knows their class."""
        known = torch.zeros_like(chosen)
        for fold, head in self.heads.items():
            has_row = head.assigned | head.imported.assigned
            known |= (self.folds == fold) & has_row[self.samples.labels]
        return known & chosen

    def map(self, chosen: Tensor, function: Callable[[AnalyticHead, Tensor], Tensor]) -> Tensor:
        """Its value for each `chosen` row, in order, with the head that has not seen that row."""
        parts = list(self._parts(chosen))
        values = [function(head, self.samples.embeddings[rows].float()) for head, rows in parts]
        return torch.cat(values)[torch.cat([rows for _, rows in parts]).argsort()]

    def _parts(self, chosen: Tensor) -> Iterator[tuple[AnalyticHead, Tensor]]:
        for fold, head in self.heads.items():
            if len(rows := (chosen & (self.folds == fold)).nonzero().flatten()):
                yield from ((head, batch) for batch in rows.split(ROWS_AT_ONCE))


def _strays(scored: _OutOfFold) -> Tensor:
    """The unlabelled rows that look like a class which has labelled images, and their views."""
    _, _, objects, _, kinds = scored.samples
    strays = kinds == Kind.UNLABELLED
    if deferral := scored.final.deferral:
        answers = scored.map(strays, lambda head, embeddings: head.scores(embeddings).argmax(1))
        strays[strays.clone()] = ~deferral.classes[answers]
    return strays | (kinds == Kind.VIEW) & torch.isin(objects, objects[strays])


def _sample(labels: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """A bounded share of each class's rows, and how many rows each of those stands for."""
    sample, classes = known.clone(), max(1, len(labels.unique()))
    if not known.any():
        return sample, torch.empty(0)
    most = max(5, min(10_000 // classes, 4_000_000 // classes**2))
    sample[known] = places(labels[known], torch.arange(int(known.sum()))) < most
    return sample, (labels[known].bincount() / labels[sample].bincount())[labels[sample]]


def _offset_sizes(scored: _OutOfFold, sample: Tensor, sizes: Tensor) -> None:
    solved, truth = scored.final.assigned, scored.samples.labels[sample]
    if not (solved.any() and sample.any()):
        return
    scores = scored.map(sample, AnalyticHead.scores)
    # A fold that lacks a class cannot score it.
    scorable = (scores[:, truth[solved[truth]].unique()] > AnalyticHead.NEVER / 2).all(1)
    usable = solved[truth] & scorable
    offsets = fit_size_offsets(scores[usable], truth[usable], sizes)
    for head in scored.heads.values():
        head.bias.add_(offsets * head.assigned)


def _calibrate_novelty(scored: _OutOfFold, sample: Tensor, weights: Tensor, rate: float) -> None:
    """While an imported class has no rows, novelty marks nothing, though it may serve the gate."""
    usable = torch.zeros_like(sample)
    for fold, head in scored.heads.items():
        if head.novelty:
            usable |= sample & (scored.folds == fold) & head.assigned[scored.samples.labels]
    final = scored.final
    blind = bool((final.imported.assigned & ~final.assigned).any())
    gating = blind and not final.deferral
    if usable.sum() < FEWEST_FOR_NOVELTY or (blind and not gating):
        for head in scored.heads.values():
            head.novelty = None
        return

    evidence = scored.map(usable, AnalyticHead.novelty_evidence)
    gains = gains_for(evidence)
    values = evidence @ gains
    threshold = conformal_threshold(values, weights[usable[sample]], rate)
    leads = scored.map(usable, AnalyticHead.gate_lead).flatten() if gating else None
    for head in scored.heads.values():
        if head.novelty:
            head.novelty.gains, head.novelty.threshold = gains, threshold
            if leads is not None:
                head.gate_novelty, head.novelty = with_novelty(head.novelty, values, leads), None


def _calibrate_temperature(scored: _OutOfFold, sample: Tensor, weights: Tensor) -> None:
    final, (embeddings, labels, *_) = scored.final, scored.samples
    solved = final.assigned & ~final.deferral.classes if final.deferral else final.assigned
    if not final.assigned.any():
        return
    if sample.any():
        logits, truth = scored.map(sample, AnalyticHead.forward), labels[sample]
        # The imported rows keep their own scale, so their classes count as one here.
        imported = logits.masked_fill(solved, final.NEVER).amax(1)
        scaled = torch.column_stack([logits[:, solved], imported])
        temperature = fit_temperature(scaled, logits.argmax(1) == truth, weights)
    else:  # one object a class: even its own images get only an even chance
        logits = final(embeddings[:FEW].float())
        guess = torch.tensor([1 / len(solved), 1]).mean().expand(len(logits))
        temperature = fit_temperature(logits, guess, torch.ones(len(logits)))
    for head in scored.heads.values():
        head.temperature.fill_(temperature)


def _adjust(
    scored: _OutOfFold,
    sample: Tensor,
    weights: Tensor,
    known: Tensor,
    point: OperatingPoint,
    classes: Sequence[str],
) -> None:
    """Logit adjustment for the priors and the recall, and then the temperature again."""
    labels, shares = scored.samples.labels, point.shares(classes)
    offsets, temperature = (shares * len(shares)).log(), 1.0
    for name, recall in point.recall.items():
        if (own := known & (labels == (label := classes.index(name)))).any():
            logits = scored.map(own, AnalyticHead.forward) + offsets
            offsets[label] += recall_offset(logits, label, recall).clamp(max=1e4)
    if sample.any() and not scored.final.imported.assigned.any():
        logits, truth = scored.map(sample, AnalyticHead.forward) + offsets, labels[sample]
        weights = (
            (shares / truth.bincount(minlength=len(shares)))[truth] if point.priors else weights
        )
        temperature = fit_temperature(logits, logits.argmax(1) == truth, weights)
    for head in scored.heads.values():
        head.adjustment = LogitAdjustment(offsets=offsets, temperature=torch.tensor(temperature))
