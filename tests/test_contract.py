"""What every method in the table must do. A new method is tested here by being listed there.

Methods run with their own `smoke` settings, and `VARIANTS` adds settings that take other paths.
"""

from collections import Counter
from dataclasses import replace

import pytest
import torch
from streams import CPU, assert_same_state, build, hits, stream, train
from torch import Tensor, nn

from unswayed import storage
from unswayed.catalog import METHODS
from unswayed.core import Hardware, Task
from unswayed.data.examples import Examples
from unswayed.training import loop
from unswayed.training.checkpoint import CheckpointFile

VARIANTS = [
    ("lwp", {"buffer": 10, "generator_replay": True, "split": 0}),
    ("lwp", {"gan": "none", "objective": "moco"}),
    ("lwp", {"gan": "none", "objective": "dino"}),
    ("lwp", {"gan": "none", "objective": "barlow-twins"}),
    ("ccil", {"selection": "herding", "balance_epochs": 2, "exemplars_in_all": 12}),
    ("ccil", {"exemplars": 0}),
    ("mnemonics", {"exemplars_in_all": 12, "nearest_mean": True, "balance_epochs": 1}),
    ("afc", {"debiasing": {}}),
    ("dgr", {"debiasing": {}}),
    ("er", {"debiasing": {"in_replay": True}}),
    ("finetune", {"debiasing": {"styles": "batch", "style_label_share": 0.2}}),
]


class Case:
    def __init__(self, name, changes, kind):
        self.name, self.changes, self.kind = name, changes, kind
        self.method_class = METHODS.load(name)

    def __str__(self):
        return "-".join([self.name, *(f"{k}={v}" for k, v in self.changes.items()), self.kind])

    def build(self, **recipe):
        config = self.method_class.by_scale.get("smoke", {}) | self.changes
        debiasing = config.pop("debiasing", None)
        return build(self.method_class, config, debiasing=debiasing, **recipe)

    def stream(self, per_task=64):
        tasks, test = stream(self.kind, per_task)
        if self.method_class.sees_all_tasks:
            tasks = [Task(0, tasks[-1].classes, Examples.join([task.train for task in tasks]), 1)]
        return tasks, test


def kinds(name):
    return [kind for kind in ("biased", "incremental") if kind not in METHODS.load(name).unsuited]


CASES = [Case(name, {}, kind) for name in METHODS.entries for kind in kinds(name)]
CASES += [Case(name, changes, kinds(name)[-1]) for name, changes in VARIANTS]
every_case = pytest.mark.parametrize("case", CASES, ids=str)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def loose_tensors(value, path, seen):
    """Every tensor reachable from `value` through attributes and containers, with its path."""
    if id(value) in seen or (callable(value) and not isinstance(value, nn.Module)):
        return
    seen.add(id(value))
    if isinstance(value, Tensor):
        yield path, value
    elif isinstance(value, dict | list | tuple | set):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from loose_tensors(item, f"{path}.{key}", seen)
    elif hasattr(value, "__dict__"):
        yield from loose_tensors(vars(value), path, seen)


@every_case
def test_learns_differs_from_finetuning_and_keeps_all_in_its_state(case, tmp_path):
    tasks, test = case.stream()
    method = train(case.build(epochs=6), tasks, tmp_path / "method")
    assert hits(method, test).mean() >= (0.9 if case.kind == "biased" else 0.45)

    if str(case) != f"finetune-{case.kind}":
        plain = Case("finetune", {}, case.kind)
        finetuned = train(plain.build(epochs=6), plain.stream()[0], tmp_path / "finetune")
        images = test.images()
        assert not torch.allclose(method.predict(images), finetuned.predict(images), atol=1e-3)

    state = list(method.state_dict(keep_vars=True).values())
    assert max(Counter(map(id, state)).values()) == 1, "a module is registered twice"
    # Constants may stay out of the state dict, as buffers that a new method has too.
    constants = [b for b in case.build().buffers() if b.dim() and b.any()]
    fixed = [b for b in method.buffers() if any(map(b.equal, constants))]
    known = set(map(id, [*state, *fixed]))
    found = loose_tensors(method, "method", set())
    assert [path for path, tensor in found if id(tensor) not in known] == []


@every_case
@pytest.mark.parametrize("device", DEVICES)
def test_resumes_exactly_from_within_every_phase(case, device, tmp_path, monkeypatch):
    hardware = Hardware.choose(device)
    # A lone image ends each epoch. A GPU gets enough steps to replay graphs.
    tasks, _ = case.stream(per_task=17 if device == "cpu" else 49)
    kept, save = {}, CheckpointFile.save

    def save_and_keep(self, module, position):
        place = position.task, position.phase, min(position.step, 1)
        if place not in kept:
            kept[place] = tmp_path / "-".join(map(str, place))
            save(replace(self, path=kept[place] / self.path.name), module, position)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(CheckpointFile, "save", save_and_keep)
        unbroken = train(case.build(crop_padding=1), tasks, tmp_path / "unbroken", hardware)

    assert {task for task, _, step in kept if step} == {task.index for task in tasks}
    for folder in kept.values():
        assert_same_state(train(case.build(crop_padding=1), tasks, folder, hardware), unbroken)
        saved, _ = storage.read_tensors(folder / "checkpoint.safetensors")
        assert_same_state(saved, {name: t.cpu() for name, t in unbroken.state_dict().items()})


@every_case
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_graphs_change_nothing(case, tmp_path):
    hardware, (tasks, _) = Hardware.choose("cuda"), case.stream(per_task=52)
    options = {"epochs": 4, "schedule": "cosine", "flip": True}
    replayed = train(case.build(**options), tasks, tmp_path / "graphs", hardware)
    eager = train(case.build(**options), tasks, tmp_path / "eager", hardware, graphs=False)
    assert_same_state(replayed, eager)


@pytest.mark.parametrize("name", METHODS.entries)
def test_trains_on_a_task_of_one_image_a_class(name, tmp_path):
    case = Case(name, {}, kinds(name)[-1])
    tasks, test = case.stream(per_task=4 if case.kind == "biased" else 2)
    scores = train(case.build(), tasks, tmp_path, CPU).predict(test.images())
    assert scores.shape == (len(test), len(tasks[-1].classes))
    assert not scores.isnan().any()
