"""One method on one benchmark: train, evaluate, and write the run folder."""

import copy
import platform
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import nn

from unswayed import __version__, seeds, storage
from unswayed.benchmarks.benchmark import Benchmark
from unswayed.catalog import BACKBONES
from unswayed.core import Hardware, Method, Task, ranks
from unswayed.core.settings import build_method
from unswayed.errors import UnswayedError
from unswayed.evaluation.predictor import Predictor
from unswayed.experiment.result import Result
from unswayed.experiment.settings import Settings
from unswayed.networks.named import start_classifier
from unswayed.networks.saved import save_model
from unswayed.report.page import write_report
from unswayed.report.samples import write_samples
from unswayed.storage import Json
from unswayed.training import Trainer
from unswayed.training import folder as run_folder
from unswayed.training.checkpoint import Position


class Experiment:
    """Constructing one builds the method, so mistakes show before anything is written."""

    def __init__(
        self,
        settings: Settings,
        benchmark: Benchmark,
        hardware: Hardware,
        backbone: nn.Module | None = None,
    ) -> None:
        self.settings = settings
        self.benchmark = benchmark
        self.hardware = hardware
        merged = settings.method_class.sees_all_tasks
        self.tasks = [benchmark.merged()] if merged else benchmark.tasks
        self.method = self._build_method(backbone)
        self.predictor = Predictor(self.method.predict, hardware)
        # Other people's backbones may branch in Python, which a CUDA graph would freeze.
        self._graphs = settings.network.backbone in BACKBONES.entries

    def run(self, folder: Path, stop_after: int | None = None, quiet: bool = False) -> Result:
        """Of several processes, only the first touches `folder`."""
        self._require_even_shares()
        self._require_the_same_run()
        with ExitStack() as held:
            if finished := ranks.by_first(lambda: self._open(folder, stop_after, held)):
                return finished
            trainer = Trainer(
                self.method,
                self.hardware,
                folder,
                seed=self.settings.seed,
                graphs=self._graphs,
                quiet=quiet,
            )
            position = trainer.train(
                self.tasks, lambda task: self._score(task, trainer), stop_after
            )
            if self.benchmark.kind == "incremental":
                trainer.progress.say("Measuring robustness.")
            record = self._record(position)
            return ranks.by_first(lambda: self._write(folder, record))

    def _require_even_shares(self) -> None:
        count, size = ranks.count(), self.settings.training.batch_size
        if size % count or size < 2 * count:
            raise UnswayedError(
                f"A batch of {size} cannot be divided evenly among {count} processes, with two or "
                f"more images each. Set training.batch_size to a multiple of {count}."
            )

    def _require_the_same_run(self) -> None:
        own = self.settings.to_json(), self.benchmark.fingerprint
        if any(other != own for other in ranks.all_gather_object(own)):
            raise UnswayedError("The processes have different settings or data. Give all the same.")

    def _open(self, folder: Path, stop_after: int | None, held: ExitStack) -> Result | None:
        """Claim `folder`, and give its result if there is nothing left to do."""
        held.enter_context(run_folder.claimed(folder))
        self._settle(folder)
        if (folder / "results.json").exists():
            result = Result.read(folder)
            if len(result.accuracy_matrix) >= len(self.tasks[:stop_after]):
                return self._reported(result) if not result.report.exists() else result
        return None

    def _build_method(self, backbone: nn.Module | None) -> Method:
        settings, cpu = self.settings, torch.device("cpu")
        with seeds.preserved(cpu):
            seeds.reseed(cpu, settings.seed, "construct")
            network = settings.network
            classifier = start_classifier(
                network.backbone if backbone is None else backbone,
                self.benchmark.inputs,
                network.head,
            )
            method = build_method(settings.method_class, classifier, vars(settings))
            trial = copy.deepcopy(method)
            for task in self.tasks:  # a task that the method refuses shows now
                trial.grow(task)
        return method

    def _settle(self, folder: Path) -> None:
        data = self.benchmark.fingerprint
        if not (folder / run_folder.CONFIG).exists():
            self.benchmark.check_files()

        def differences(stored: Json) -> list[str]:
            found = self.settings.differences(stored["settings"])
            return found or ["it was trained on other images"] * (stored["data"] != data)

        run_folder.settle(folder, {"settings": self.settings.to_json(), "data": data}, differences)

    def _score(self, task: Task, trainer: Trainer) -> Json:
        merged = self.method.sees_all_tasks
        learned = range(len(self.benchmark.tasks)) if merged else range(task.index, task.index + 1)
        score = self.benchmark.score(self.predictor, learned)
        score["learned"] = learned.stop
        name, value = next(iter(score["curves"].items()))
        trainer.progress.record("evaluation", task=task.index + 1, **score["curves"])
        trainer.progress.say(
            f"Task {task.index + 1}/{len(self.tasks)}: {name.replace('_', ' ')} {value:.2f}%"
        )
        return score

    def _write(self, folder: Path, record: Json) -> Result:
        """results.json goes last: its presence means that the rest is there."""
        for stale in ("results.json", "report.html", "landscape.json"):
            (folder / stale).unlink(missing_ok=True)
        save_model(folder / "model", self.method.deployed, self.settings.network.backbone)
        rows = [task.train for task in self.benchmark.tasks] + [self.benchmark.test]
        write_samples(folder / "samples.png", rows)
        storage.write_json(folder / "results.json", record)
        return self._reported(Result.read(folder))

    def _record(self, position: Position) -> Json:
        scores = position.scores
        started = time.monotonic()
        self.method.eval()
        metrics, details = self.benchmark.summarise(scores, self.predictor)
        settings = self.settings.to_json()
        return settings.pop("run") | {
            "metrics": metrics,
            "classifier": self.method.deployed.kind,
            "seconds": round(position.seconds + time.monotonic() - started, 1),
            "tasks": len(self.benchmark.tasks),
            "tasks_learned": scores[-1]["learned"],
            "accuracy_matrix": [score["by_task"] for score in scores],
            "curves": [{"task": score["learned"], **score["curves"]} for score in scores],
            "kind": self.benchmark.kind,
            "classes": self.method.classifier.classes,
            "details": details,
            "notes": self.benchmark.notes,
            "settings": settings,
            "data": self.benchmark.fingerprint,
            "versions": {
                "unswayed": __version__,
                "python": platform.python_version(),
                "torch": torch.__version__,
            },
            "hardware": self.hardware.describe(),
        }

    def _reported(self, result: Result) -> Result:
        write_report([result.folder], result.report)
        return result
