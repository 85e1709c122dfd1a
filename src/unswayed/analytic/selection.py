"""Choosing the parts of the embedding, the penalty and the views, by grouped cross-validation.

Each candidate is solved on a bounded sample with the arc-cosine kernel (Cho and Saul, 2009), which
is what the head's random ReLU layer approaches as it widens.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from unswayed import seeds
from unswayed.analytic.calibration import fit_size_offsets
from unswayed.analytic.discriminant import Offsets, Shrinkage
from unswayed.analytic.features import MOST_FOR_SPAN, span_coordinates
from unswayed.analytic.folds import assign_folds, count_objects
from unswayed.analytic.moments import Moments, gram
from unswayed.analytic.samples import Kind, Samples
from unswayed.analytic.solver import centred
from unswayed.data.classwise import places
from unswayed.networks.analytic_head import AnalyticHead, Standardiser

CANDIDATES = (
    ("final", "layers"),
    ("final",),
    ("patches",),
    ("final", "layers", "patches"),
    ("imported", "final", "layers"),
)
"""The first that a model has is its default."""
PENALTIES = (0.3, 0.05, 2, 12)
FOLDS = 5
MOST_IMAGES, MOST_CLASSES = 1200, 100
FEWEST_OBJECTS = 30
"""With fewer to measure on, the defaults stay."""
SOFTNESS = 0.15
NOISE = 0.005
"""A smaller loss of accuracy is no reason to leave the first penalty, or the views."""
VIEWS_MUST_KEEP = 0.55
"""Of the images' accuracy above chance. With less, what the views alter is the class itself."""
ROWS_OF_LAYER = 1024
WIDTH_FOR_FEW = 16_384


class Choice(NamedTuple):
    blocks: tuple[str, ...]
    penalty: float
    views: bool
    tested: bool = False
    """Whether cross-validation chose the views, or else a default."""


def choose(samples: Samples, widths: Mapping[str, int], usable: Sequence[str]) -> Choice:
    """`widths` lays out the embedding, and `usable` names the parts that every row has."""
    options = list(dict.fromkeys(tuple(b for b in c if b in usable) for c in CANDIDATES))
    adapted = (samples.kinds == Kind.SEEN).any()  # for all the parts, and few rows can judge them
    options = [tuple(usable)] if adapted else [blocks for blocks in options if blocks]
    default = Choice(options[0], PENALTIES[0], views=True)
    both = samples.only(_sample(samples))
    images = both.only(both.kinds != Kind.VIEW)
    measuring = images.only(images.measuring)
    if len(measuring.labels.unique()) < 2:
        return default._replace(blocks=tuple(usable), views=False)
    if len(measuring.objects.unique()) < FEWEST_OBJECTS:
        return default
    scores = {
        Choice(blocks, penalty, views=False): _smooth_accuracy(own, images, images.measuring)
        for blocks in options
        for penalty, own in zip(PENALTIES, _scores(images, widths, blocks, PENALTIES), strict=True)
    }
    best = max(scores, key=scores.__getitem__)
    if scores[usual := best._replace(penalty=PENALTIES[0])] > scores[best] - NOISE:
        best = usual
    if len(both.labels) == len(images.labels):
        return best
    (viewed,) = _scores(both, widths, best.blocks, [best.penalty])
    views = (both.kinds == Kind.VIEW) & torch.isin(both.objects, measuring.objects)
    clean, altered = (_smooth_accuracy(viewed, both, rows) for rows in (both.measuring, views))
    chance = 1 / len(both.labels.unique())
    harmless = clean > scores[best] - NOISE
    telling = altered - chance > VIEWS_MUST_KEEP * (clean - chance)
    return best._replace(views=harmless and telling, tested=True)


def blank_head(
    samples: Samples, widths: Mapping[str, int], blocks: Sequence[str], imported_width: int
) -> AnalyticHead:
    """With an orthogonal random layer, which is wider while the rows are few enough to span."""
    standardiser = _standardiser(samples, widths, blocks)
    inputs, generator = len(standardiser.columns) + 1, seeds.generator("expansion")
    rows = min(inputs, ROWS_OF_LAYER)
    layer = torch.linalg.qr(torch.randn(inputs, rows, generator=generator).double()).Q.T
    few = 0 < samples.training.sum() <= MOST_FOR_SPAN
    width = min(WIDTH_FOR_FEW if few else AnalyticHead.WIDEST, 32 * inputs)
    signs = torch.randint(2, (width // rows, inputs), generator=generator) * 2.0 - 1
    standardiser.register_buffer("signs", signs)
    return AnalyticHead(
        sum(widths.values()), layer.float().contiguous(), standardiser, imported_width
    )


def _sample(samples: Samples) -> Tensor:
    """Classes take turns to give images, and the views of those images' objects follow them."""
    _, labels, objects, training, kinds = samples
    rows = (training & (kinds != Kind.VIEW)).nonzero().flatten()
    if not len(rows):
        return rows
    turns = places(labels[rows], torch.arange(len(rows)))
    kept = torch.isin(labels[rows], labels[rows[turns == 0]][:MOST_CLASSES])
    # Those that can measure come first.
    order = (turns + len(rows) * (kinds[rows] == Kind.SEEN))[kept].argsort(stable=True)
    rows = rows[kept][order[:MOST_IMAGES]]
    views = (
        (training & (kinds == Kind.VIEW) & torch.isin(objects, objects[rows])).nonzero().flatten()
    )
    views = views[torch.isin(labels[views], labels[rows])]
    return torch.cat([rows.sort().values, views[: len(rows)]])


def _standardiser(
    samples: Samples, widths: Mapping[str, int], blocks: Sequence[str]
) -> Standardiser:
    """Each part is centred, and scaled to the same total variance."""
    every = dict(
        zip(widths, torch.arange(sum(widths.values())).split([*widths.values()]), strict=True)
    )
    rows = (samples.training & (samples.kinds != Kind.VIEW)).nonzero().flatten()[:4096]
    parts = [samples.embeddings[rows][:, every[name]].float() for name in blocks]
    spreads = [part.var(0, correction=0).sum() if len(rows) else torch.ones(()) for part in parts]
    scales = [
        torch.where(spread > 1e-12, spread.rsqrt(), 1).expand(part.shape[1])
        for part, spread in zip(parts, spreads, strict=True)
    ]
    centre = torch.cat(parts, 1).sum(0) / max(1, len(rows))
    columns = torch.cat([every[name] for name in blocks])
    return Standardiser(
        columns=columns, centre=centre, scale=torch.cat(scales) / len(blocks) ** 0.5
    )


def _scores(
    samples: Samples, widths: Mapping[str, int], blocks: Sequence[str], penalties: Sequence[float]
) -> Tensor:
    """Each row's out-of-fold scores, for each penalty."""
    embeddings, _, objects, training, _ = samples
    classes, labels = samples.labels.unique(return_inverse=True)
    units = F.normalize(_standardiser(samples, widths, blocks)(embeddings.float()))
    cosines = gram(units.T).clamp_(-1, 1)
    angles = cosines.acos()
    kernel = (angles.sin() + (math.pi - angles) * cosines) / math.pi
    kernel.diagonal().add_(1e-3)  # the rounding of acos near 1
    features, folds = (
        span_coordinates(kernel).float(),
        assign_folds(labels, objects, training, FOLDS),
    )
    parts = [
        Moments.of(features[folds == f], labels[folds == f], len(classes)) for f in range(FOLDS)
    ]
    whole = sum(parts[1:], parts[0])
    scores = torch.full((len(penalties), len(labels), len(classes)), AnalyticHead.NEVER)
    for fold, part in enumerate(parts):
        rest, rows = whole - part, (folds == fold).nonzero()
        centre, plain, counts = centred(rest, solved := rest.counts > 0)
        for own, penalty in zip(scores, penalties, strict=True) if solved.any() else ():
            shrinkage = Shrinkage.fading(rest, WIDTH_FOR_FEW, penalty)
            offsets = Offsets(centre, plain, shrinkage.solve(rest.covariance, plain), counts)
            weight, bias = offsets.regression(shrinkage.alpha)
            own[rows, solved.nonzero().T] = F.linear(
                features[rows[:, 0]], weight.float(), bias.float()
            )
    sizes = count_objects(labels, objects, len(classes))
    for own in scores:
        usable = samples.measuring & (own > AnalyticHead.NEVER).all(1)
        own += fit_size_offsets(own[usable], labels[usable], sizes)
    return scores


def _smooth_accuracy(scores: Tensor, samples: Samples, rows: Tensor) -> float:
    """Balanced. A row counts by a sigmoid of its margin, beside the margins' usual size."""
    scores, labels = scores[rows], samples.labels.unique(return_inverse=True)[1][rows]
    own = scores.gather(1, labels[:, None])
    margins = own.flatten() - scores.scatter(1, labels[:, None], -torch.inf).amax(1)
    margins, labels = (t[margins.abs() < -AnalyticHead.NEVER / 2] for t in (margins, labels))
    hits = (margins / margins.abs().mean().clamp(min=1e-12) / SOFTNESS).sigmoid()
    counts = labels.bincount()
    return float((hits / counts[labels]).sum() / (counts > 0).sum().clamp(min=1))
