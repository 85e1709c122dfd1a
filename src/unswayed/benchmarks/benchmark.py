"""What an experiment needs from a benchmark."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar

from unswayed.core import Options, Task
from unswayed.data.datasets import Datasets
from unswayed.data.examples import Examples
from unswayed.evaluation.predictor import Predictor
from unswayed.networks.classifier import Inputs
from unswayed.storage import Json

Data = Path | Datasets | None


class Benchmark(ABC):
    class Config(Options):
        """The benchmark's own settings."""

    kind: ClassVar[str]
    """"biased" or "incremental", which decides the metrics and the report."""

    inputs: Inputs
    tasks: list[Task]
    test: Examples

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

    def fingerprint(self) -> str:
        """A digest of the images and labels, to notice a run being resumed on other data."""
        return digest([self.merged().train, self.test])


def digest(sets: Iterable[Examples]) -> str:
    combined = hashlib.sha256()
    for examples in sets:
        combined.update(examples.source.fingerprint().encode())
        combined.update(examples.labels.numpy().tobytes())
    return combined.hexdigest()[:16]
