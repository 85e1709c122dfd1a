"""The subcommands for benchmarks and their runs. Their signatures and docstrings are the help."""

import os
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from unswayed import catalog
from unswayed.cli.options import (
    Assignments,
    ConfigFile,
    Name,
    OptionalName,
    Scale,
    read_settings,
)


def demo(out: Path = Path("runs/demo")) -> None:
    """Compare fine-tuning, LwP and unswayed on a sample of MNIST, offline, in a minute or two.

    Args:
        out: The folder for the runs and their report.
    """
    from unswayed.cli.display import show
    from unswayed.experiment.demo import demo

    show(demo(out), out / "report.html")


def run(
    benchmark: Annotated[str, arg(metavar="BENCHMARK")],
    /,
    method: Name = catalog.DEFAULT_METHOD,
    data: Path | None = None,
    scale: Scale = None,
    seed: int = 0,
    out: Path | None = None,
    backbone: OptionalName = None,
    epochs: int | None = None,
    bias: float | None = None,
    steps: int | None = None,
    debias: bool = False,
    stop_after: Annotated[int | None, arg(metavar="TASKS")] = None,
    config: ConfigFile = None,
    assignments: Assignments = [],  # noqa: B006
    device: Name = "auto",
    devices: Annotated[int, arg(metavar="N")] = 1,
) -> None:
    """Train a method on a benchmark. The same command resumes the run, or shows its result.

    Args:
        benchmark: A name from `unswayed list`.
        method: A name from `unswayed list`.
        data: The data set's folder. Without it, MNIST and CIFAR are downloaded once.
        scale: Seconds, minutes or the published protocol. Without it: paper on a GPU, else small.
        seed: Decides the initial weights, the order of batches and all noise.
        out: The run folder. Without it: under runs/, named after the settings.
        backbone: A name from `unswayed list`.
        epochs: Epochs for every task.
        bias: The share, from 0 to 1, of each class that carries its aligned bias value.
        steps: The number of tasks after the first half of the classes.
        debias: Add shape-texture debiasing to the method.
        stop_after: Stop after this many tasks. The command without it carries on.
        config: A file of further settings.
        assignments: One setting, over the file's: for example method.buffer=2000.
        device: auto, cpu, mps, cuda or cuda:N.
        devices: Divide each batch among this many GPUs, or processes on the CPU.
    """
    catalog.BENCHMARKS.check(benchmark)
    catalog.METHODS.check(method)
    from unswayed.cli.display import show
    from unswayed.experiment.run import run

    settings = read_settings(config, assignments)
    result = run(
        benchmark, method, data=data, scale=scale, seed=seed, out=out, backbone=backbone,
        epochs=epochs, bias=bias, steps=steps, debias=debias,
        stop_after=stop_after, config=settings, device=device, devices=devices,
    )  # fmt: skip
    if os.environ.get("RANK", "0") == "0":  # under torchrun, once is enough
        show([result], result.report)


def report(
    runs: Annotated[list[Path], arg(metavar="RUN [RUN ...]")], /, out: Path = Path("report.html")
) -> None:
    """Write one self-contained page on runs, with mean and deviation over seeds.

    Args:
        runs: Run folders, or folders of run folders.
        out: The HTML file to write.
    """
    from unswayed.report.page import write_report

    write_report(runs, out)
    print(f"Report: {out}")


def landscape(
    runs: Annotated[list[Path], arg(metavar="RUN [RUN ...]")],
    /,
    data: Path | None = None,
    out: Path = Path("landscape.png"),
    points: int = 21,
    images: int = 1000,
    device: Name = "auto",
) -> None:
    """Draw the loss around each run's final weights, and add it to the runs' reports.

    Args:
        runs: Run folders, or folders of run folders, on one stream.
        data: The folder of the data set that they were trained on.
        out: The figure: a .png, .svg or .pdf file.
        points: How many distances to measure, from -1 to 1.
        images: How many training images of each task to measure on.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.experiment.landscape import landscape

    landscape(runs, data, out, points, images, device)
    print(f"Figure: {out}")
