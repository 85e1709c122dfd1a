"""One run of a table."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from unswayed.errors import UnswayedError
from unswayed.experiment.result import Result
from unswayed.experiment.settings import Settings


@dataclass
class Job:
    """One run, which any number of cells may share."""

    settings: Settings
    data: Path | None
    folder: Path
    probes: set[str]
    """What to measure after training. Each leaves a JSON file of its name in the folder."""
    failure: str | None = None

    @property
    def trained(self) -> bool:
        with suppress(UnswayedError):
            return Result.read(self.folder).finished
        return False

    @property
    def missing_probes(self) -> list[str]:
        return sorted(p for p in self.probes if not (self.folder / f"{p}.json").exists())

    @property
    def finished(self) -> bool:
        return self.trained and not self.missing_probes


def stream_of(settings: Settings) -> str:
    return settings.benchmark_name + settings.benchmark.model_dump_json()
