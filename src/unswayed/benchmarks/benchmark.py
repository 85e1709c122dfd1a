"""What an experiment needs from a benchmark."""

import hashlib
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from unswayed.core import Options, Task
from unswayed.data.datasets import Datasets, read_datasets
from unswayed.data.examples import Collection, Examples, Source
from unswayed.data.parallel import refuse_unreadable
from unswayed.data.published import PublishedDataset
from unswayed.errors import UnswayedError
from unswayed.evaluation.predictor import Predictor
from unswayed.preprocessing import Preprocessing
from unswayed.storage import Json

Data = Path | Datasets | None


class Benchmark(ABC):
    class Config(Options):
        """The benchmark's own settings."""

    kind: ClassVar[str]
    """"biased" or "incremental", which decides the metrics and the report."""

    inputs: Preprocessing
    tasks: list[Task]
    test: Examples
    notes: tuple[str, ...] = ()
    """Departures from the published protocol that the data forced, for the report."""

    @abstractmethod
    def __init__(self, config: Config, data: Data) -> None: ...

    @abstractmethod
    def score(self, predictor: Predictor, learned: range) -> Json:
        """Evaluate a model that has just learned the tasks `learned`.

        The result has `by_task`, a row of the accuracy matrix, and `curves`, named accuracies.
        """

    @abstractmethod
    def summarise(self, scores: list[Json], predictor: Predictor) -> tuple[Json, Json]:
        """The metrics and the report's details, from every score so far and the latest model."""

    def merged(self) -> Task:
        """The whole stream as one task."""
        train = Examples.join([task.train for task in self.tasks])
        return Task(0, self.tasks[-1].classes, train, horizon=1)

    def held_out(self) -> list[Examples]:
        return [self.test]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the images and labels, to notice a run being resumed on other data."""
        digest = hashlib.sha256()
        for source in self._sources():
            digest.update(source.fingerprint().encode())
        for examples in (self.merged().train, *self.held_out()):
            digest.update(examples.labels.numpy().tobytes())
        return digest.hexdigest()[:16]

    def check_files(self) -> None:
        """Name unreadable images now, rather than hours into training."""
        refuse_unreadable([why for source in self._sources() for why in source.damaged().values()])

    def _sources(self) -> list[Source]:
        return list(dict.fromkeys(e.source for e in (self.tasks[0].train, *self.held_out())))


def read_collection(published: PublishedDataset, data: Data) -> Collection:
    """The published data set, or the user's own torch data sets in its place."""
    return published.read(data) if data is None or isinstance(data, Path) else read_datasets(*data)


def require_folder(data: Data, contents: str) -> Path:
    if not isinstance(data, Path):
        raise UnswayedError(
            f"This benchmark cannot download its images. Give --data the folder of {contents}."
        )
    return data
