"""`audit`: how accurate and robust a model is on labelled images, and what it leans on."""

import math
import os
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from unswayed.audit import measures as measure
from unswayed.audit import probes
from unswayed.audit.findings import findings
from unswayed.audit.page import check_destination, write_audit
from unswayed.audit.thresholds import Thresholds
from unswayed.data.examples import Examples
from unswayed.data.labelled import Labelled, match_classes, read_labelled
from unswayed.data.resize_crop import CACHE_BYTES
from unswayed.errors import UnswayedError
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.model import Model
from unswayed.storage import Json
from unswayed.training.progress import Progress
from unswayed.transforms.shapeless import SHAPELESS

SHOWN = 6


@dataclass(frozen=True)
class Audit:
    record: Json
    report: Path

    @property
    def findings(self) -> list[str]:
        return self.record["findings"]

    @property
    def passed(self) -> bool:
        """Whether every threshold that was set is met."""
        return self.record["passed"]

    @property
    def shortcuts(self) -> list[str]:
        """Those of "colours", "patches" and "border" that are flagged."""
        return measure.shortcuts(self.record)


def audit(
    model: Model,
    data: Path | Dataset[Any],
    out: Path,
    *,
    min_accuracy: float | None = None,
    min_class_accuracy: float | None = None,
    min_group_accuracy: float | None = None,
    max_corruption_error: float | None = None,
    max_shortcuts: int | None = None,
    sample: int = 320,
    learned: Tensor | None = None,
    skip_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> Audit:
    """Write audit.html and audit.json in the folder `out`. `classifier` is left as it is.

    Accuracies and errors are percentages. The probes take `sample` images, and the corruptions an
    eighth as many. `learned` holds the digests of the images that the model was trained on.
    """
    started = time.monotonic()
    thresholds = Thresholds(
        min_accuracy, min_class_accuracy, min_group_accuracy, max_corruption_error, max_shortcuts
    )
    if not isinstance(sample, int) or sample < 1:
        raise UnswayedError(f"--sample is a number of images, such as 320, not {sample!r}.")
    check_destination(out)
    inputs, classes, hardware = model.preprocessing, model.classes, model.hardware
    labelled = read_labelled(data, inputs, skip_unreadable, columns, learning=False)
    examples, about = _audited(labelled, classes, learned)
    if min_group_accuracy is not None and examples.groups is None:
        raise UnswayedError(
            "--min-group-accuracy needs groups. Give a table with a group column, or leave it out."
        )

    progress = Progress(Path(os.devnull), quiet)
    predictor = _predictor(model, progress, measure.passes(len(examples), sample))
    with progress.shown(), hardware.repeatable():
        answered = measure.Answered(examples, predictor.labels(predictor.batches(examples)))
        order = probes.balanced_order(examples.labels)
        to_probe, to_corrupt = measure.probed_sizes(len(order), sample)
        probed = _decoded(answered[order[:to_probe]])
        corrupted = probed[:to_corrupt]
        mistakes = {pair: answered.mistaking(*pair) for pair in measure.confusions(answered)}
        record = {
            "model": {"classes": len(classes), "size": list(inputs.size)},
            "data": about | {"sample": len(probed.hits), "sample_accuracy": accuracy(probed.hits)},
            **measure.accuracies(answered, classes, labelled.group_names),
            "confusions": [
                {"class": classes[label], "answer": classes[answer], "images": len(wrong)}
                | {"examples": [labelled.name(row) for row in wrong.rows[:SHOWN].tolist()]}
                for (label, answer), wrong in mistakes.items()
            ],
            "shape_absent": {name: measure.reliance(predictor, probed, name) for name in SHAPELESS},
            "cue_conflict": measure.cue_conflict(predictor, probed.examples[probed.hits]),
            "corruptions": measure.corruptions(predictor, corrupted),
            "hardware": hardware.describe(),
            "seconds": time.monotonic() - started,
        }
    checks = record["thresholds"] = thresholds.checks(record)
    passed = all(check["passed"] for check in checks.values())
    record = {"passed": passed, "findings": [found.text for found in findings(record)]} | record
    mistaken = [wrong[:SHOWN].images() for wrong in mistakes.values()]
    return Audit(record, write_audit(out, record, _versions(probed.examples[:4]), mistaken))


def _audited(
    labelled: Labelled, classes: tuple[str, ...], learned: Tensor | None
) -> tuple[Examples, Json]:
    """The examples to audit, numbered as the model's classes are, and what was left out."""
    labels = torch.tensor(
        [-1 if m is None else m for m in match_classes(labelled.classes, classes)]
    )
    labels = labels[labelled.examples.labels]
    has_split = bool(labelled.held_out.any())
    offered = labelled.held_out if has_split else torch.ones_like(labelled.held_out)
    unknown = Counter(labelled.examples.labels[offered & (labels < 0)].tolist())
    chosen = offered & (labels >= 0)
    if not chosen.any():
        theirs = [labelled.classes[label] for label in sorted(unknown)]
        raise UnswayedError(
            f"The model has none of the data's classes: its names begin {list(classes[:5])} and "
            f"the data's {theirs[:5]}. Classes match by name, so rename them or learn them first."
        )
    present = set(labels[chosen].tolist())
    seen = None if learned is None else int(torch.isin(labelled.digests[chosen], learned).sum())
    return replace(labelled.examples, labels=labels)[chosen], {
        "images": int(chosen.sum()),
        "held_out_only": has_split,
        "learned": seen,
        "unknown_classes": {labelled.classes[label]: n for label, n in sorted(unknown.items())},
        "absent_classes": [name for label, name in enumerate(classes) if label not in present],
        "notes": list(labelled.notes),
    }


def _decoded(sample: measure.Answered) -> measure.Answered:
    """In memory if it fits, since the probes read each image about ten times."""
    examples = sample.examples
    if 3 * math.prod(examples.source.size) * len(examples) > CACHE_BYTES:
        return sample
    return replace(sample, examples=Examples.of(examples.images(), examples.labels))


def _predictor(model: Model, progress: Progress, total: int) -> Predictor:
    """Runs a copy of `classifier`, and shows its way through `total` images."""
    done = 0

    def predict(images: Tensor) -> Tensor:
        nonlocal done
        progress.advance("Auditing", done / total)
        done += len(images)
        return model.logits(images, rough=True)

    return Predictor(predict, model.hardware)


def _versions(shown: Examples) -> dict[str, Tensor]:
    """A few images as each probe alters them, each with the next for its donor."""
    donors = shown[torch.arange(len(shown)).roll(-1)]
    versions = {"original": shown.images()}
    for name in SHAPELESS:
        versions[name] = torch.cat(list(probes.shapeless(shown, name)))
        versions[f"{name} swapped"] = torch.cat(list(probes.swapped(shown, donors, name)))
    return versions
