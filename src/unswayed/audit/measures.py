"""The measurements of an audit, as the parts of its JSON record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from unswayed.audit import probes
from unswayed.data.examples import Examples
from unswayed.data.robustness import SEVERITIES
from unswayed.evaluation.intervals import ALPHA, Estimate, by_part, cohen_kappa, wilson_interval
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.evaluation.robustness import generated_errors, mean_error
from unswayed.storage import Json
from unswayed.transforms.corruptions import BENCHMARK
from unswayed.transforms.shapeless import SHAPELESS
from unswayed.transforms.swaps import style_strength

RELIANCE, SWAY = 30, 25
"""A cue is a shortcut if both are exceeded."""
CORRUPTED_ONE_IN = 8
CONFUSIONS = 10


def probed_sizes(images: int, sample: int) -> tuple[int, int]:
    """How many images the probes take, and how many of those are corrupted."""
    return min(images, sample), min(images, -(-sample // CORRUPTED_ONE_IN))


def passes(images: int, sample: int) -> int:
    """How many images the model sees in all."""
    probed, corrupted = probed_sizes(images, sample)
    grid = len(BENCHMARK) * len(SEVERITIES)
    return images + probed * (2 * len(SHAPELESS) + 1) + corrupted * grid


@dataclass(frozen=True, eq=False)
class Answered:
    """Examples and a model's answers to them. Both are numbered as the model's classes are."""

    examples: Examples
    answers: Tensor

    def __getitem__(self, which: Tensor | slice) -> "Answered":
        return Answered(self.examples[which], self.answers[which])

    @property
    def hits(self) -> Tensor:
        return self.answers == self.examples.labels

    def mistaking(self, label: int, answer: int) -> Examples:
        return self.examples[(self.examples.labels == label) & (self.answers == answer)]


def accuracies(answered: Answered, classes: Sequence[str], groups: Sequence[str]) -> Json:
    hits, examples = answered.hits, answered.examples

    def parts(values: Tensor) -> list[tuple[int, Json]]:
        found = by_part(hits, values).items()
        return [(value, part.accuracy._asdict() | {"weak": part.weak}) for value, part in found]

    record: Json = {
        "accuracy": wilson_interval(int(hits.sum()), len(hits))._asdict(),
        "classes": [{"class": classes[label]} | part for label, part in parts(examples.labels)],
        "groups": [],
        "classes_in_groups": [],
    }
    if examples.groups is not None:
        record["groups"] = [{"group": groups[at]} | part for at, part in parts(examples.groups)]
        record["classes_in_groups"] = [
            {"class": classes[at // len(groups)], "group": groups[at % len(groups)]} | part
            for at, part in parts(examples.labels * len(groups) + examples.groups)
        ]
    return record


def confusions(answered: Answered) -> list[tuple[int, int]]:
    """The commonest mistakes, as (label, answer)."""
    wrong = answered[~answered.hits]
    pairs = Counter(zip(wrong.examples.labels.tolist(), wrong.answers.tolist(), strict=True))
    return [pair for pair, _ in pairs.most_common(CONFUSIONS)]


def reliance(predictor: Predictor, sample: Answered, version: str) -> Json:
    """Whether a cue alone repeats the model's answers, and whether another image's overturns them.

    Labels play no part, so a shortcut shows even on images where it leads the model astray.
    """
    alone = predictor.labels(probes.shapeless(sample.examples, version))
    record: Json = {"accuracy": accuracy(alone == sample.examples.labels)}
    kept = cohen_kappa(sample.answers, alone)
    if kept is None:
        return record | {"reliance": None, "sway": None, "verdict": "undecided"}
    donors = sample[probes.donors_for(sample.answers)]
    swapped = probes.swapped(sample.examples, donors.examples, version, predictor.hardware.device)
    sway = wilson_interval(
        int((predictor.labels(swapped) == donors.answers).sum()), len(alone), ALPHA
    )
    estimates = {"reliance": kept._asdict(), "sway": sway._asdict()}
    return record | estimates | {"verdict": verdict(kept, sway)}


def verdict(kept: Estimate, sway: Estimate) -> str:
    """Reliance alone is not enough: with nothing else to see, the faintest lean decides."""
    exceeded = kept.low > RELIANCE, sway.low > SWAY
    if any(exceeded):
        return "shortcut" if all(exceeded) else "partial"
    return "clear" if kept.high <= RELIANCE and sway.high <= SWAY else "undecided"


def shortcuts(record: Json) -> list[str]:
    probed = record["shape_absent"]
    return [name for name, probe in probed.items() if probe["verdict"] == "shortcut"]


def cue_conflict(predictor: Predictor, shapes: Examples) -> Json | None:
    """Whose class the model names: that of the shape, or that of the texture."""
    if len(shapes.labels.unique()) < 2:
        return None
    textures = shapes[probes.donors_for(shapes.labels)]
    conflicts = probes.swapped(shapes, textures, "patches", predictor.hardware.device)
    answers = predictor.labels(conflicts)
    shape, texture = (int((answers == cue.labels).sum()) for cue in (shapes, textures))
    return {
        "shape": shape,
        "texture": texture,
        "neither": len(shapes) - shape - texture,
        "shape_bias": wilson_interval(shape, shape + texture)._asdict()
        if shape + texture
        else None,
        "strength": style_strength(shapes.source.size),
    }


def corruptions(predictor: Predictor, sample: Answered) -> Json:
    errors = generated_errors(predictor, sample.examples)
    return {
        "source": "generated",
        "images": len(sample.examples),
        "clean_error": 100 - accuracy(sample.hits),
        "mean_error": mean_error(errors),
        "errors": errors,
    }
