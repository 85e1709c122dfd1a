"""How long jobs will take, from timing a few real steps of each phase on this machine."""

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import torch

from unswayed.benchmarks.biased import BiasedBenchmark
from unswayed.benchmarks.incremental import IncrementalBenchmark
from unswayed.core import Hardware, Phase, Step, Task
from unswayed.data.robustness import SEVERITIES
from unswayed.errors import UnswayedError
from unswayed.experiment.experiment import Experiment
from unswayed.experiment.reproduce.job import Job, stream_of
from unswayed.storage import Json
from unswayed.training import Trainer
from unswayed.training.graphs import EAGER_STEPS
from unswayed.transforms.corruptions import BENCHMARK

TIMED_STEPS = 3
TIMED_IMAGES = 256
CORRUPTED_COPIES = len(BENCHMARK) * len(SEVERITIES)


def estimates(jobs: Sequence[Job], device: str) -> Iterator[tuple[Job, float]]:
    """Seconds for each job from its start. One that cannot start gets its failure instead."""
    known: dict[str, float] = {}
    stream, benchmark, reading = None, None, 0.0
    for job in sorted(jobs, key=lambda job: stream_of(job.settings)):
        settings = job.settings.to_json()
        del settings["run"]["seed"]
        settings["benchmark"].pop("bias", None)
        try:
            if (work := json.dumps(settings)) not in known:
                if benchmark is None or stream != stream_of(job.settings):
                    started, stream = time.monotonic(), stream_of(job.settings)
                    benchmark = job.settings.read_benchmark(job.data)
                    reading = time.monotonic() - started
                hardware = Hardware.choose(device, job.settings.training.precision)
                known[work] = reading + _Rehearsal(job.settings, benchmark, hardware).seconds()
        except UnswayedError as error:
            job.failure = str(error)
        else:
            yield job, known[work]


class _Rehearsal(Experiment):
    """The first two tasks in brief."""

    def seconds(self) -> float:
        with tempfile.TemporaryDirectory() as folder:
            trainer = _Skimmer(self.method, self.hardware, Path(folder), quiet=True)
            scores = trainer.train(self.tasks, trainer.lap, stop_after=2).scores
        first, later = scores[0]["seconds"], scores[-1]["seconds"]
        return first + later * (len(self.tasks) - 1) + self._scoring()

    def _scoring(self) -> float:
        benchmark, config = self.benchmark, self.settings.benchmark
        images = len(benchmark.test) * len(self.tasks)
        if isinstance(benchmark, BiasedBenchmark):
            images += sum(len(b.validation) for b in benchmark.biases if b.validation) * len(
                self.tasks
            )
        if isinstance(config, IncrementalBenchmark.Config):
            images += CORRUPTED_COPIES * len(benchmark.test[: config.corruption_images])
        sample = benchmark.test[:TIMED_IMAGES]
        self.predictor.hits(sample)  # the first pass warms up
        started = time.monotonic()
        self.predictor.hits(sample)
        return (time.monotonic() - started) * images / len(sample)


class _Enough(Exception):
    """A phase has been timed."""


class _Skimmer(Trainer):
    """Takes only the first steps of each phase, and counts the time that all would take."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._warm_up = EAGER_STEPS + 1 if self._graphs else 1
        self._times: list[float] = []
        self._lap_start = time.monotonic()

    def lap(self, task: Task) -> Json:
        start, self._lap_start = self._lap_start, time.monotonic()
        return {"seconds": self._lap_start - start}

    def _run(self, phase: Phase, *arguments: Any) -> None:
        self._times = []
        with suppress(_Enough):
            super()._run(phase, *arguments)
        if steps := torch.tensor(self._times, dtype=torch.float64).diff()[-TIMED_STEPS:].tolist():
            self._lap_start -= median(steps) * (len(phase.batches) - len(self._times))

    def _after_step(self, phase: Phase, step: Step) -> None:
        step.take_mean_losses()  # waits for the device
        self._times.append(time.monotonic())
        if len(self._times) == self._warm_up + TIMED_STEPS:
            raise _Enough

    def _save(self) -> None:
        """Nothing here is worth keeping."""
