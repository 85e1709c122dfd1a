"""The limits that decide whether an audit passes."""

from dataclasses import asdict, dataclass

from unswayed.audit.findings import option, part_name
from unswayed.audit.measures import shortcuts
from unswayed.errors import UnswayedError
from unswayed.storage import Json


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

    def checks(self, record: Json) -> Json:
        """Each limit beside what was measured."""
        measured = {
            "min_accuracy": ("accuracy", record["accuracy"]["value"]),
            "min_class_accuracy": _lowest(record["classes"]),
            "min_group_accuracy": _lowest(record["groups"]),
            "max_corruption_error": ("error under corruption", record["corruptions"]["mean_error"]),
            "max_shortcuts": ("the number of shortcuts", len(shortcuts(record))),
        }
        checks = {}
        for name, limit in self._limits().items():
            what, value = measured[name]
            met = value >= limit if name.startswith("min") else value <= limit
            checks[name] = {"limit": limit, "measure": what, "value": value, "passed": met}
        return checks

    def _limits(self) -> dict[str, float]:
        return {name: float(limit) for name, limit in asdict(self).items() if limit is not None}


def _lowest(parts: list[Json]) -> tuple[str, float]:
    worst = min(parts, key=lambda part: part["value"], default={"value": 0.0})
    return f"accuracy for {part_name(worst)}", worst["value"]
