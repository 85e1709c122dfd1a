"""What a run returns."""

from dataclasses import dataclass, field
from pathlib import Path

from unswayed import storage


@dataclass(frozen=True)
class Result:
    folder: Path
    metrics: dict[str, float | None]
    record: storage.Json = field(repr=False)
    """All of results.json."""

    @classmethod
    def read(cls, folder: Path) -> "Result":
        cure = "Name the folder of a run that has a result, or repeat the run to write it."
        record = storage.read_json(folder / "results.json", cure)
        return cls(folder, record["metrics"], record)

    @property
    def accuracy_matrix(self) -> list[list[float | None]]:
        """Row t is the model after task t; column s is its accuracy on task s."""
        return self.record["accuracy_matrix"]

    @property
    def finished(self) -> bool:
        return self.record["tasks_learned"] == self.record["tasks"]

    @property
    def report(self) -> Path:
        return self.folder / "report.html"
