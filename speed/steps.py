"""Times training steps through the real loop, data loading included, and prints ratios.

    python speed/steps.py [--device cpu] [CASE ...]

Run it on an idle machine. "plain" is the same code in float32 and torch's default memory layout,
without CUDA graphs, and with the original AdaIN's architecture for the stylizer.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils.data import TensorDataset

from unswayed.catalog import METHODS
from unswayed.core import Hardware
from unswayed.experiment.experiment import Experiment
from unswayed.experiment.settings import Settings
from unswayed.training import Trainer
from unswayed.transforms.style import Stylizer, vgg_networks

CASES = {
    "finetune": ("biased-mnist", {"benchmark": {"packaged_sample": True}}),
    "lwp": ("biased-mnist", {"benchmark": {"packaged_sample": True}}),
    "ccil": ("cifar100", {}),
    "shape-texture": ("cifar100", {}),
}
WARM_UP_STEPS = 5
SECONDS = {"cpu": 10, "mps": 3, "cuda": 1}


class Timed(Exception):
    pass


class Plain(Hardware):
    def place(self, module):
        module.to(self.device, memory_format=torch.contiguous_format)
        for layer in module.modules():
            if isinstance(layer, torch.nn.Conv2d) and not layer._forward_pre_hooks:
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


def seconds_per_step(name, hardware, plain):
    """In the second task, where replay and distillation run, at the paper's sizes."""
    benchmark, changes = CASES[name]
    images = TensorDataset(torch.randint(256, (5000, 3, 32, 32)).byte(), torch.arange(5000) % 100)
    settings = Settings.resolve(benchmark, METHODS.load(name), "paper", 0, changes)
    stream = settings.read_benchmark((images, images) if benchmark == "cifar100" else None)
    experiment = Experiment(settings, stream, hardware)
    method, (first, second, *_) = experiment.method, experiment.tasks
    method.recipe = method.recipe.model_copy(update={"epochs": 1, "later_epochs": 10**6})
    if plain and method.debiasing:
        method.debiasing.stylizer = Stylizer(*vgg_networks())
    if plain:
        hardware = Plain(**vars(hardware))
    size = method.recipe.batch_size
    whole_batches = second.train[torch.arange(100 * size) % len(second.train)]
    tasks = [replace(first, train=first.train[:size]), replace(second, train=whole_batches)]
    times = []

    def clock(*_):
        if trainer.position.task and trainer.position.step >= WARM_UP_STEPS:
            torch.get_device_module(hardware.device).synchronize()
            times.append(time.perf_counter())
            if times[-1] - times[0] > SECONDS[hardware.device.type]:
                raise Timed

    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Timed):
        trainer = Trainer(method, hardware, Path(folder), graphs=not plain, quiet=True)
        trainer.progress.advance = clock
        trainer.train(tasks)
    return statistics.median(b - a for a, b in itertools.pairwise(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    fastest = Hardware.choose(arguments.device)
    float32 = replace(fastest, bfloat16=False)
    print(fastest.describe())
    print(f"{'ms a step':<15}{'plain':>9}{'float32':>9}{'default':>9}{'ratio':>8}")
    for name in arguments.cases:
        modes = (float32, True), (float32, False), (fastest, False)
        times = [1000 * seconds_per_step(name, *mode) for mode in modes]
        print(
            f"{name:<15}{''.join(f'{t:9.1f}' for t in times)}{times[0] / times[2]:7.1f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
