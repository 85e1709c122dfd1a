"""Taking every measurement of an audit. Accuracies and errors are percentages."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from unswayed.audit.accuracy import Accuracies, Answered, Confusion, accuracies, confusions
from unswayed.audit.probes import balanced_order
from unswayed.audit.selection import Coverage, Selection
from unswayed.audit.shortcuts import CueConflict, Probe, cue_conflict, probe
from unswayed.data.examples import Examples
from unswayed.data.resize_crop import CACHE_BYTES
from unswayed.data.robustness import SEVERITIES
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.evaluation.robustness import Errors, generated_errors, mean_error
from unswayed.model import Model
from unswayed.training.progress import Progress
from unswayed.transforms.corruptions import BENCHMARK
from unswayed.transforms.shapeless import SHAPELESS

CORRUPTED_ONE_IN = 8


@dataclass(frozen=True)
class Corruptions:
    images: int
    clean_error: float
    mean_error: float
    errors: Errors


@dataclass(frozen=True, eq=False)
class Measurements:
    classes: tuple[str, ...]
    """The model's."""
    coverage: Coverage
    accuracies: Accuracies
    confusions: list[Confusion]
    sample: Examples
    """The images that were probed."""
    sample_accuracy: float
    probes: dict[str, Probe]
    cue_conflict: CueConflict | None
    corruptions: Corruptions

    @property
    def shortcuts(self) -> list[str]:
        return [cue for cue, probe in self.probes.items() if probe.verdict == "shortcut"]


def measure(model: Model, selection: Selection, sample: int, quiet: bool) -> Measurements:
    examples, progress = selection.examples, Progress(Path(os.devnull), quiet)
    predictor = _predictor(model, progress, passes(len(examples), sample))
    to_probe, to_corrupt = _sample_sizes(len(examples), sample)
    with progress.shown(), model.hardware.repeatable():
        answered = Answered(examples, predictor.labels(predictor.batches(examples)))
        probed = _decoded(answered[balanced_order(examples.labels)[:to_probe]])
        return Measurements(
            model.classes,
            selection.coverage,
            accuracies(selection, answered.hits),
            confusions(selection, answered, model.classes),
            probed.examples,
            accuracy(probed.hits),
            {cue: probe(predictor, probed, cue) for cue in SHAPELESS},
            cue_conflict(predictor, probed.examples[probed.hits]),
            _corruptions(predictor, probed[:to_corrupt]),
        )


def passes(images: int, sample: int) -> int:
    """How many images the model sees in all."""
    probed, corrupted = _sample_sizes(images, sample)
    grid = len(BENCHMARK) * len(SEVERITIES)
    return images + probed * (2 * len(SHAPELESS) + 1) + corrupted * grid


def _sample_sizes(images: int, sample: int) -> tuple[int, int]:
    """How many images the probes take, and how many of those are corrupted."""
    return min(images, sample), min(images, -(-sample // CORRUPTED_ONE_IN))


def _corruptions(predictor: Predictor, sample: Answered) -> Corruptions:
    errors = generated_errors(predictor, sample.examples)
    clean_error = 100 - accuracy(sample.hits)
    return Corruptions(len(sample.examples), clean_error, mean_error(errors), errors)


def _decoded(sample: Answered) -> Answered:
    """In memory if it fits, since the probes read each image about ten times."""
    examples = sample.examples
    if 3 * math.prod(examples.source.size) * len(examples) > CACHE_BYTES:
        return sample
    return replace(sample, examples=Examples.of(examples.images(), examples.labels))


def _predictor(model: Model, progress: Progress, total: int) -> Predictor:
    """Shows its way through `total` images."""
    done = 0

    def predict(images: Tensor) -> Tensor:
        nonlocal done
        progress.advance("Auditing", done / total)
        done += len(images)
        return model.logits(images, rough=True)  # most altered images are close calls

    return Predictor(predict, model.hardware)
