"""The limits that decide whether an audit passes. One that could not be measured fails."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

from unswayed.audit.measures import Measurements
from unswayed.audit.selection import Cell, Coverage
from unswayed.audit.wording import CUES, cell_name, images, option, quoted
from unswayed.errors import UnswayedError
from unswayed.evaluation.intervals import Part


@dataclass(frozen=True)
class Check:
    limit: float
    measure: str
    value: float
    reasons: list[str]
    """Why it fails, each with any cure."""

    @property
    def passed(self) -> bool:
        return not self.reasons


@dataclass(frozen=True)
class Reading:
    """A measured value, and the worst that it could be, given what was not measured."""

    measure: str
    value: float
    worst_case: float
    doubt: str
    """Why the two differ."""
    gap: str | None = None
    """Why the value is no answer at all."""


@dataclass(frozen=True)
class Thresholds:
    """Accuracies and errors are in percent. One that is None is not checked."""

    min_accuracy: float | None
    min_class_accuracy: float | None
    min_group_accuracy: float | None
    max_corruption_error: float | None
    max_shortcuts: int | None

    def __post_init__(self) -> None:
        for name, limit in self._limits().items():
            # A minimum of 0.9 was surely meant as 90, and would let every model through.
            if not 0 <= limit <= 100 or (name.startswith("min") and 0 < limit <= 1):
                kind = (
                    "a count, such as 0" if name == "max_shortcuts" else "a percentage, such as 90"
                )
                raise UnswayedError(f"{option(name)} is {kind}, not {limit!r}.")

    def checks(self, found: Measurements) -> dict[str, Check]:
        return {name: _check(name, limit, found) for name, limit in self._limits().items()}

    def _limits(self) -> dict[str, float]:
        return {name: float(limit) for name, limit in asdict(self).items() if limit is not None}


def _check(name: str, limit: float, found: Measurements) -> Check:
    def misses(value: float) -> bool:
        return value < limit if name.startswith("min") else value > limit

    reading, reasons = _READINGS[name](found), []
    if misses(reading.value):
        reasons.append(f"{reading.measure} is {reading.value:.4g}.")
    elif misses(reading.worst_case):
        reasons.append(reading.doubt)
    reasons += filter(None, [reading.gap, *_classes_left_out(found)])
    return Check(limit, reading.measure, reading.value, reasons)


def _classes_left_out(found: Measurements) -> Iterator[str]:
    """These fail every threshold."""
    if unknown := found.coverage.unknown_classes:
        yield (
            f"the model has no class {quoted(unknown)}, which leaves out "
            f"{images(sum(unknown.values()))}. Learn such classes, spell them as the model does, "
            "or remove them from the data."
        )
    elif len(found.classes) == 1:
        yield "a model of one class cannot be wrong. Learn a second class."
    if unreadable := found.coverage.unreadable_classes:
        yield f"no image of {quoted(unreadable)} could be read. Replace those files."


def _accuracy(found: Measurements) -> Reading:
    value, worst = found.accuracies.overall.value, found.accuracies.worst_case[Cell()]
    return Reading("accuracy", value, worst, _unproven("accuracy", worst, found.coverage))


def _class_accuracy(found: Measurements) -> Reading:
    coverage, gap = found.coverage, None
    if absent := [n for n in coverage.absent_classes if n not in coverage.unreadable_classes]:
        gap = (
            f"no audited image is of the model's {quoted(absent)}. Add images of every class, "
            "or use --min-accuracy."
        )
    return _lowest(found.accuracies.classes, found, gap)


def _group_accuracy(found: Measurements) -> Reading:
    gap = None
    if absent := found.coverage.absent_groups:
        gap = (
            f"no audited image is in the group {quoted(absent)}. Give every group readable test "
            "images, or remove its rows from the table."
        )
    return _lowest(found.accuracies.groups, found, gap)


def _lowest(parts: Mapping[Cell, Part], found: Measurements, gap: str | None) -> Reading:
    values = {cell: part.accuracy.value for cell, part in parts.items()}
    bounds = found.accuracies.worst_case
    lowest, worst = min(parts, key=values.__getitem__), min(parts, key=bounds.__getitem__)
    doubt = _unproven(f"accuracy for {cell_name(worst)}", bounds[worst], found.coverage)
    return Reading(f"accuracy for {cell_name(lowest)}", values[lowest], bounds[worst], doubt, gap)


def _corruption_error(found: Measurements) -> Reading:
    coverage, error = found.coverage, found.corruptions.mean_error
    unproven = ((coverage.learned or 0) + coverage.skipped) / (coverage.images + coverage.skipped)
    measure, worst = "error under corruption", min(100, error + 100 * unproven)
    return Reading(measure, error, worst, _unproven(measure, worst, coverage))


def _shortcuts(found: Measurements) -> Reading:
    """The probes use no labels, so learned images serve as well as any."""
    unsettled = [CUES[cue].subject for cue, probe in found.probes.items() if not probe.settled]
    if not any(probe.reliance for probe in found.probes.values()):
        doubt = (
            "every sampled image gets the same answer, so no shortcut could be tested. Audit "
            "several images from two classes that the model tells apart."
        )
    else:
        cure = "Raise --sample" if len(found.sample) < found.coverage.images else "Add images"
        doubt = (
            f"a sample of {images(len(found.sample))} cannot rule out a shortcut in: "
            f"{'; '.join(unsettled)}. {cure}."
        )
    count = len(found.shortcuts)
    return Reading("the number of shortcuts", count, count + len(unsettled), doubt)


def _unproven(measure: str, worst_case: float, coverage: Coverage) -> str:
    causes = {}
    if coverage.learned:
        causes[f"the model was trained on {images(coverage.learned)}"] = (
            "Audit it on images that it has not seen."
        )
    if coverage.skipped:
        causes[f"{images(coverage.skipped)} could not be read"] = "Replace the unreadable files."
    return (
        f"{' and '.join(causes)}, and with such images counted as mistakes, {measure} could be "
        f"{worst_case:.4g}. {' '.join(causes.values())}"
    )


_READINGS = {
    "min_accuracy": _accuracy,
    "min_class_accuracy": _class_accuracy,
    "min_group_accuracy": _group_accuracy,
    "max_corruption_error": _corruption_error,
    "max_shortcuts": _shortcuts,
}
