"""Training steps through the real loop, data loading included.

"Plain" is the same code in float32, with the default memory layout and allocator, without CUDA
graphs, and with the original AdaIN's architecture for the stylizer.
"""

import contextlib
import itertools
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils.data import TensorDataset
from torch.utils.flop_counter import FlopCounterMode

from speed.timing import afresh, head, row
from unswayed.catalog import METHODS
from unswayed.core import Hardware, Step
from unswayed.experiment.experiment import Experiment
from unswayed.experiment.settings import Settings
from unswayed.training import Trainer, loop
from unswayed.transforms.style import Stylizer, vgg_networks

MNIST = "biased-mnist", {"benchmark": {"packaged_sample": True}}
AS_PEERS_TRAIN = "cifar100", {"network": {"head": "linear"}, "training": {"batch_size": 32}}
CASES = {
    **dict.fromkeys(("finetune", "lwp"), MNIST),
    **dict.fromkeys(("ccil", "shape-texture", "unswayed"), ("cifar100", {})),
    **dict.fromkeys(("er", "derpp", "lwf", "ewc", "icarl"), AS_PEERS_TRAIN),
}
# The Fisher of an untrained network is so large that the usual strength would diverge.
CASES["ewc"] = "cifar100", AS_PEERS_TRAIN[1] | {"method": {"strength": 1e-9}}
WARM_UP_STEPS = 5
SECONDS = {"cpu": 5, "mps": 3, "cuda": 1}


class Timed(Exception):
    pass


class Plain(Hardware):
    def place(self, module):
        module.to(self.device, memory_format=torch.contiguous_format)
        for layer in module.modules():
            if isinstance(layer, torch.nn.Conv2d) and not layer._forward_pre_hooks:
                layer.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())


def measure(name, hardware, plain=False):
    """The seconds and operations of a step in the second task, where replay and teachers run."""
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
        loop.keep_freed_memory = lambda: None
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
    phase = method.phases(tasks[1])[trainer.position.phase]
    with FlopCounterMode(display=False) as counter, hardware.autocast():
        counter.mod_tracker.__exit__()  # its hooks refuse a module that is called on a weight
        phase.step(next(phase.batches.iterate(0, 0, hardware.device)), Step(hardware.device))
    return statistics.median(b - a for a, b in itertools.pairwise(times)), counter.get_total_flops()


def ceiling(hardware):
    """Operations a second in a large matrix product."""
    side = 2048 if hardware.device.type == "cpu" else 8192
    kind = torch.bfloat16 if hardware.bfloat16 else torch.float32
    matrix, times = torch.randn(side, side, device=hardware.device, dtype=kind), []
    for _ in range(10):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)


def report(hardware, peers, names=CASES):
    float32, most = replace(hardware, bfloat16=False), ceiling(hardware)
    print(f"\nCeiling: {most / 1e9:,.0f} GFLOP/s, and {ceiling(float32) / 1e9:,.0f} in float32")
    head("Step, ms", "Default", "Float32", "Plain", "Peers", "Ratio", "In float32", "Of ceiling")
    for name in names:
        (ours, operations), (exact, _) = measure(name, hardware), measure(name, float32)
        (plain, _), others = afresh(measure, name, float32, True), peers.seconds(name)
        rival = min(others.values(), default=plain)
        row(
            f"`{name}`",
            *(1000 * seconds for seconds in (ours, exact, plain)),
            ", ".join(f"{peer} {1000 * seconds:,.0f}" for peer, seconds in others.items()),
            f"{rival / ours:.1f}×",
            f"{rival / exact:.1f}×",
            f"{operations / ours / most:.0%}",
        )
