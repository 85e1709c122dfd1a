"""`unswayed landscape`: how flat the final model's minimum is, for the first task and the last."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import torch

from unswayed import seeds, storage
from unswayed.benchmarks.benchmark import Benchmark
from unswayed.catalog import BENCHMARKS
from unswayed.core import Hardware
from unswayed.errors import UnswayedError
from unswayed.evaluation.landscape import losses_along
from unswayed.evaluation.predictor import Predictor
from unswayed.experiment.run import checked_data
from unswayed.networks.saved import load_model
from unswayed.report.comparison import Run, compare, read_runs
from unswayed.report.figures import landscape_figure
from unswayed.report.page import write_report
from unswayed.training.folder import claimed

DIRECTIONS = 5


def landscape(
    paths: Sequence[Path], data: Path | None, out: Path, points: int, images: int, device: str
) -> None:
    """Measure the runs at `paths`, and draw them in one figure."""
    file_type = out.suffix.lower().removeprefix(".")
    if file_type not in ("png", "svg", "pdf"):
        raise UnswayedError(
            f"A figure cannot be written to {out}. Give --out a .png, .svg or .pdf."
        )
    if points < 3 or images < 1:
        raise UnswayedError("A landscape needs --points of at least 3, and --images of at least 1.")
    comparison, *others = compare(read_runs(paths))
    if others:
        raise UnswayedError("These runs differ in stream or scale. Draw each kind on its own.")
    record = comparison.runs[0].record
    benchmark_class = BENCHMARKS.load(record["benchmark"])
    config = benchmark_class.Config.parse(record["settings"]["benchmark"], "benchmark")
    benchmark = benchmark_class(config, checked_data(data))
    if benchmark.fingerprint != record["data"]:
        raise UnswayedError("The runs were trained on other images. Give the same --data as then.")
    for run in comparison.runs:
        _measure(run, benchmark, points, images, Hardware.choose(device))
    figure = landscape_figure(comparison, file_type)
    assert figure is not None
    storage.write_bytes(out, figure)


def _measure(run: Run, benchmark: Benchmark, points: int, images: int, hardware: Hardware) -> None:
    """Add landscape.json to a run, and the figure to its report."""
    folder = run.folder
    with claimed(folder):
        model = load_model(folder)
        hardware.place(model)
        predictor = Predictor(lambda batch: model(batch).logits, hardware)
        distances = [round(2 * point / (points - 1) - 1, 6) for point in range(points)]
        tasks = []
        for index in sorted({0, run.record["tasks_learned"] - 1}):
            train = benchmark.tasks[index].train
            train = train[
                torch.randperm(len(train), generator=seeds.generator("landscape"))[:images]
            ]
            curves = [
                losses_along(model, predictor, train, distances, s) for s in range(DIRECTIONS)
            ]
            losses = list(map(fmean, zip(*curves, strict=True)))
            tasks.append({"task": index + 1, "images": len(train), "losses": losses})
        content = {"directions": DIRECTIONS, "distances": distances, "tasks": tasks}
        storage.write_json(folder / "landscape.json", content)
        write_report([folder], folder / "report.html")
