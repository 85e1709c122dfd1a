"""`unswayed.run`: turns a user's arguments into an experiment, and runs it."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from unswayed.benchmarks.benchmark import Data
from unswayed.catalog import BACKBONES, DEFAULT_METHOD
from unswayed.core import Hardware, Method
from unswayed.core.method import method_class
from unswayed.data.datasets import Datasets
from unswayed.data.labelled.listing import TABLE_SUFFIXES
from unswayed.errors import UnswayedError
from unswayed.experiment.experiment import Experiment
from unswayed.experiment.launch import launch
from unswayed.experiment.result import Result
from unswayed.experiment.settings import Settings
from unswayed.networks.named import backbone_name
from unswayed.options import overlay, read_config
from unswayed.storage import Json, StrPath


def run(
    benchmark: str,
    method: str | type[Method] = DEFAULT_METHOD,
    *,
    data: StrPath | Datasets | None = None,
    scale: str | None = None,
    seed: int = 0,
    out: StrPath | None = None,
    backbone: str | nn.Module | None = None,
    epochs: int | None = None,
    bias: float | None = None,
    steps: int | None = None,
    debias: bool = False,
    stop_after: int | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    device: str = "auto",
    devices: int = 1,
    quiet: bool = False,
) -> Result:
    """Train `method` on `benchmark`, or resume that run, or return its finished result.

    Args:
        benchmark: A name from `unswayed list`.
        method: A name from `unswayed list`, or your own subclass of `unswayed.Method`.
        data: A folder of the data set, or a (train, test) pair of torch data sets.
        scale: "smoke", "small" or "paper". The default is "paper" on a CUDA GPU, else "small".
        seed: Decides the initial weights, the order of batches and all noise.
        out: The run folder. The default is under `runs/`, named after the settings.
        backbone: A name from `unswayed list`, or a module that gives vectors or feature maps.
        epochs: Epochs for every task.
        bias: β, the share of each class that carries its aligned bias value.
        steps: T, the number of tasks after the first half of the classes.
        debias: Add shape-texture debiasing to the method.
        stop_after: Stop after this many tasks. A later call without it carries on.
        config: A TOML file, or a mapping of the same form, with any other settings.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        devices: Divide each batch among this many GPUs, or processes on the CPU.
        quiet: Print no progress.
    """
    changes = read_config(config)
    arguments: dict[str, Json] = {
        "benchmark": {"bias": bias, "steps": steps},
        "network": {
            "backbone": backbone_name(backbone) if isinstance(backbone, nn.Module) else backbone
        },
        "training": {"epochs": epochs, "later_epochs": epochs},
    }
    for table, values in arguments.items():
        if given := {name: value for name, value in values.items() if value is not None}:
            changes = overlay(changes, {table: given})
    if debias:
        changes = {"debiasing": {}} | changes
    if stop_after is not None and stop_after < 1:
        raise UnswayedError(f"--stop-after cannot be {stop_after}. Give 1 or more tasks.")

    scale = scale or default_scale(device)
    settings = Settings.resolve(benchmark, method_class(method), scale, seed, changes)
    if not isinstance(backbone, nn.Module):
        BACKBONES.check(settings.network.backbone)
    module = backbone if isinstance(backbone, nn.Module) else None
    folder = _default_folder(settings, changes) if out is None else Path(out).expanduser()
    settings = settings.resuming(folder, changes)
    prepare = partial(_prepare, settings, checked_data(data), module, folder, stop_after, quiet)
    return launch(prepare, device, settings.training.precision, devices)


def _prepare(
    settings: Settings,
    data: Data,
    backbone: nn.Module | None,
    folder: Path,
    stop_after: int | None,
    quiet: bool,
    hardware: Hardware,
) -> Callable[[], Result]:
    experiment = Experiment(settings, settings.read_benchmark(data), hardware, backbone)
    return partial(experiment.run, folder, stop_after, quiet)


def default_scale(device: str) -> str:
    return "paper" if Hardware.choose(device).device.type == "cuda" else "small"


def checked_data(data: StrPath | Datasets | None) -> Data:
    if isinstance(data, str | os.PathLike):
        folder = Path(data).expanduser()
        is_table = folder.is_file() and folder.suffix.lower() in TABLE_SUFFIXES
        if not (folder.is_dir() or is_table):
            problem = "is not a folder" if folder.exists() else "does not exist"
            raise UnswayedError(f"{folder} {problem}. Give --data the folder of the data set.")
        return folder
    if data is not None and not (isinstance(data, tuple | list) and len(data) == 2):
        raise UnswayedError("data must be a folder, or a (train, test) pair of torch data sets.")
    return data


def _default_folder(settings: Settings, changes: Json) -> Path:
    method = re.sub(r"\W+", "-", settings.method_name)
    name = f"{settings.benchmark_name}-{method}-{settings.scale}-seed{settings.seed}"
    if changes:
        text = json.dumps(changes, sort_keys=True, default=str)
        name += f"-{hashlib.sha256(text.encode()).hexdigest()[:6]}"
    return Path("runs", name)
