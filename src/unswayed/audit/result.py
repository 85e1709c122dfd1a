"""What an audit returns, and its form in audit.json."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from unswayed.audit.findings import findings
from unswayed.audit.measures import Measurements
from unswayed.audit.selection import Cell
from unswayed.audit.thresholds import Check
from unswayed.evaluation.intervals import Estimate, Part
from unswayed.storage import Json


@dataclass(frozen=True, eq=False)
class Audit:
    measurements: Measurements
    checks: dict[str, Check]
    """One for each threshold that was set."""
    hardware: Json
    seconds: float
    report: Path

    @property
    def findings(self) -> list[str]:
        return [finding.text for finding in findings(self.measurements, self.checks)]

    @property
    def passed(self) -> bool:
        """Whether every threshold that was set is met."""
        return all(check.passed for check in self.checks.values())

    @property
    def shortcuts(self) -> list[str]:
        """Those of "colours", "patches" and "border" that are flagged."""
        return self.measurements.shortcuts

    @property
    def record(self) -> Json:
        """The contents of audit.json."""
        found, accuracies = self.measurements, self.measurements.accuracies
        sample = {"sample": len(found.sample), "sample_accuracy": found.sample_accuracy}
        return {
            "passed": self.passed,
            "findings": self.findings,
            "model": {"classes": len(found.classes), "size": list(found.sample.source.size)},
            "data": _fields(found.coverage) | sample,
            "accuracy": accuracies.overall._asdict(),
            "classes": _parts(accuracies.classes),
            "groups": _parts(accuracies.groups),
            "classes_in_groups": _parts(accuracies.classes_in_groups),
            "confusions": [
                {"class": c.label, "answer": c.answer, "images": c.images, "examples": c.names}
                for c in found.confusions
            ],
            "shape_absent": {
                cue: _fields(probe) | {"verdict": probe.verdict, "settled": probe.settled}
                for cue, probe in found.probes.items()
            },
            "cue_conflict": found.cue_conflict and _fields(found.cue_conflict),
            "corruptions": {"source": "generated"} | _fields(found.corruptions),
            "hardware": self.hardware,
            "seconds": self.seconds,
            "thresholds": {
                name: _fields(check) | {"passed": check.passed}
                for name, check in self.checks.items()
            },
        }


def _fields(result: Any) -> Json:
    fields = asdict(result).items()
    return {name: v._asdict() if isinstance(v, Estimate) else v for name, v in fields}


def _parts(parts: Mapping[Cell, Part]) -> list[Json]:
    return [
        cell.names | part.accuracy._asdict() | {"weak": part.weak} for cell, part in parts.items()
    ]
