"""An audit's results in plain sentences, the gravest first."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from unswayed.audit.measures import Measurements
from unswayed.audit.thresholds import Check
from unswayed.audit.wording import CUES, cell_name, images, option, quoted, span
from unswayed.errors import listing

LEANINGS = {
    ("shortcut", True): "The model leans on {}",
    ("partial", True): "The model draws on {}, though not enough to flag",
    ("partial", False): "The model draws on {}, and this sample does not settle how much",
    ("undecided", True): "The model may draw on {}, though not enough to flag",
    ("undecided", False): "This sample does not settle whether the model leans on {}",
}
"""By a probe's verdict, and whether it is settled."""


class Finding(NamedTuple):
    text: str
    warning: bool = False


def findings(found: Measurements, checks: Mapping[str, Check]) -> list[Finding]:
    sections = (_learned, _reliance, _accuracy, _coverage, _cue_conflict, _corruptions)
    every = [*_failures(checks), *(finding for section in sections for finding in section(found))]
    return sorted(every, key=lambda finding: not finding.warning)


def _failures(checks: Mapping[str, Check]) -> Iterator[Finding]:
    failing = defaultdict(list)
    for name, check in checks.items():
        for reason in check.reasons:
            failing[reason].append(f"{option(name)} {check.limit:g}")
    for reason, options in failing.items():
        yield Finding(f"The audit fails {' and '.join(options)}: {reason}", True)


def _learned(found: Measurements) -> Iterator[Finding]:
    if learned := found.coverage.learned:
        yield Finding(
            f"The model was trained on {learned:,} of the {images(found.coverage.images)} "
            "audited, so these figures flatter it. Audit it on images that it has not seen.",
            True,
        )


def _reliance(found: Measurements) -> Iterator[Finding]:
    clear = []
    for name, probe in found.probes.items():
        if probe.reliance is None or probe.sway is None:
            yield Finding("Shortcuts were not measured: every sampled image gets the same answer.")
            return
        cue = CUES[name]
        if probe.verdict == "clear":
            clear.append(cue.subject)
        else:
            yield Finding(
                f"{LEANINGS[probe.verdict, probe.settled].format(cue.subject)}. From {cue.alone} "
                f"alone it repeats {max(0, round(probe.reliance.value))}% of its answers beyond "
                f"chance, and given another class's {cue.swapped} it names that class "
                f"{probe.sway.value:.0f}% of the time.",
                probe.verdict == "shortcut",
            )
    if clear:
        yield Finding(f"No shortcut was found in: {'; '.join(clear)}.")


def _accuracy(found: Measurements) -> Iterator[Finding]:
    accuracies, overall = found.accuracies, found.accuracies.overall
    split = " of the data's own validation or test split" if found.coverage.held_out_only else ""
    audited = images(overall.images) + split
    yield Finding(f"Accuracy is {overall.value:.1f}% ({span(overall)}) on {audited}.")
    for parts in (accuracies.classes, accuracies.groups, accuracies.classes_in_groups):
        weak = {cell: part.accuracy for cell, part in parts.items() if part.weak}
        if named := [
            f"{cell_name(cell)} ({estimate.value:.0f}% of {estimate.images:,})"
            for cell, estimate in sorted(weak.items(), key=lambda item: item[1].value)
        ]:
            yield Finding(f"Accuracy is well below the rest for {listing(named)}.", True)
    for worst in found.confusions[:1]:
        yield Finding(
            f"The commonest mistake is to take “{worst.label}” for “{worst.answer}”, "
            f"on {images(worst.images)}."
        )


def _coverage(found: Measurements) -> Iterator[Finding]:
    coverage = found.coverage
    if unknown := coverage.unknown_classes:
        left_out = images(sum(unknown.values()))
        yield Finding(
            f"The model has no class {quoted(unknown)}, so the audit leaves out {left_out}.", True
        )
    if coverage.skipped:
        yield Finding(f"The audit leaves out {images(coverage.skipped)} as unreadable.", True)
    for whose, absent in (
        ("the model's", coverage.absent_classes),
        ("the group", coverage.absent_groups),
    ):
        if absent:
            yield Finding(f"Not measured, for lack of images: {whose} {quoted(absent)}.", True)


def _cue_conflict(found: Measurements) -> Iterator[Finding]:
    if conflict := found.cue_conflict:
        yield Finding(
            "Given the shape of one class in the colours and texture of another, the model "
            f"follows the shape on {images(conflict.shape)}, the texture on "
            f"{conflict.texture:,} and neither on {conflict.neither:,}."
        )


def _corruptions(found: Measurements) -> Iterator[Finding]:
    grid = found.corruptions
    worst = max(grid.errors, key=lambda name: fmean(grid.errors[name]))
    text = (
        f"On {images(grid.images)}, error is {grid.clean_error:.0f}% when clean and "
        f"{grid.mean_error:.0f}% over the common corruptions."
    )
    if highest := fmean(grid.errors[worst]):
        text += f" It is highest under {worst.replace('_', ' ')}, at {highest:.0f}%."
    yield Finding(text)
