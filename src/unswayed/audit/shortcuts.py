"""Whether a model's answers rest on colour, texture or background."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from unswayed.audit import probes
from unswayed.audit.accuracy import Answered
from unswayed.data.examples import Examples
from unswayed.evaluation.intervals import ALPHA, Estimate, cohen_kappa, wilson_interval
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.transforms.swaps import style_strength

RELIANCE, SWAY = 30, 25
"""A cue is a shortcut if both are exceeded. From reliance alone, the faintest lean would count."""
ONE_SIDED = NormalDist().inv_cdf(0.95) / NormalDist().inv_cdf(1 - ALPHA / 2)
"""The reach of a one-sided 95% bound, as a share of an interval's."""

Verdict = Literal["shortcut", "partial", "clear", "undecided"]


@dataclass(frozen=True)
class Probe:
    """The test of one cue. It has no estimates if every image got the same answer."""

    accuracy: float
    """From the cue alone."""
    reliance: Estimate | None = None
    sway: Estimate | None = None

    @property
    def verdict(self) -> Verdict:
        if any(self._above):
            return "shortcut" if all(self._above) else "partial"
        return "clear" if all(self._below) else "undecided"

    @property
    def settled(self) -> bool:
        """Whether a shortcut is shown, or ruled out by a one-sided equivalence test at 5%."""
        bounds = (
            (e.value + ONE_SIDED * (e.high - e.value), limit) for e, limit in self._limits if e
        )
        return all(self._above) or any(bound <= limit for bound, limit in bounds)

    @property
    def _above(self) -> list[bool]:
        return [e is not None and e.low > limit for e, limit in self._limits]

    @property
    def _below(self) -> list[bool]:
        return [e is not None and e.high <= limit for e, limit in self._limits]

    @property
    def _limits(self) -> list[tuple[Estimate | None, int]]:
        return [(self.reliance, RELIANCE), (self.sway, SWAY)]


@dataclass(frozen=True)
class CueConflict:
    """How many answers name the class of the shape, and how many that of the texture."""

    shape: int
    texture: int
    neither: int
    shape_bias: Estimate | None
    strength: float


def probe(predictor: Predictor, sample: Answered, cue: str) -> Probe:
    """Whether a cue alone repeats the model's answers, and whether another image's overturns them.

    Labels play no part, so a shortcut shows even on images where it leads the model astray.
    """
    alone = predictor.labels(probes.shapeless(sample.examples, cue))
    from_cue = accuracy(alone == sample.examples.labels)
    if (reliance := cohen_kappa(sample.answers, alone)) is None:
        return Probe(from_cue)
    donors = sample[probes.donors_for(sample.answers)]
    swapped = probes.swapped(sample.examples, donors.examples, cue, predictor.hardware.device)
    swayed = int((predictor.labels(swapped) == donors.answers).sum())
    return Probe(from_cue, reliance, wilson_interval(swayed, len(alone), ALPHA))


def cue_conflict(predictor: Predictor, shapes: Examples) -> CueConflict | None:
    """Geirhos et al.'s test of shape bias. It takes two classes."""
    if len(shapes.labels.unique()) < 2:
        return None
    textures = shapes[probes.donors_for(shapes.labels)]
    conflicts = probes.swapped(shapes, textures, "patches", predictor.hardware.device)
    answers = predictor.labels(conflicts)
    shape, texture = (int((answers == cue.labels).sum()) for cue in (shapes, textures))
    bias = wilson_interval(shape, shape + texture) if shape + texture else None
    neither = len(shapes) - shape - texture
    return CueConflict(shape, texture, neither, bias, style_strength(shapes.source.size))
