"""EWC and LfF against values worked out by hand."""

import math

import pytest
import torch
from streams import CPU, build, stream, train
from torch import nn

from unswayed.core import Batch, Classifier, Recipe, Task
from unswayed.data.examples import Examples
from unswayed.methods.ewc import Ewc
from unswayed.methods.lff import Difficulty, LfF
from unswayed.networks.backbone import Backbone
from unswayed.preprocessing import Preprocessing
from unswayed.training import Trainer


def head_fisher(classifier, examples):
    """One example's gradient in the head's weights is (p − onehot)·φᵀ."""
    with torch.no_grad():
        features, logits = classifier(examples.images())
    errors = logits.softmax(1) - torch.eye(logits.shape[1])[examples.labels]
    return errors.square().T @ features.square() / len(examples)


@pytest.mark.parametrize("kind", ["biased", "incremental"])
def test_ewc_pulls_as_one_penalty_for_each_task_would(kind, tmp_path):
    tasks, test = stream(kind, per_task=17)
    method, kept = build(Ewc, {"strength": 3}), []

    def keep(task):
        weight = method.classifier.head.weight.detach().clone()
        kept.append((head_fisher(method.classifier, task.train), weight))
        return {}

    Trainer(method, CPU, tmp_path, quiet=True).train(tasks, keep)
    weight = method.classifier.head.weight
    with torch.no_grad():
        weight += torch.randn_like(weight)
    expected = torch.zeros_like(weight)
    for fisher, optimum in kept:
        expected[: len(optimum)] += 3 * fisher * (weight.detach()[: len(optimum)] - optimum)

    batch = Batch(test.images(), test.labels)
    with torch.no_grad():  # so that only the penalty has a gradient
        output = method.classifier(batch.images)
    (pull,) = torch.autograd.grad(method.loss(batch, output), weight)
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(pull, expected, rtol=1e-3, atol=1e-6)


def task_of(labels, index=0):
    images = torch.zeros(len(labels), 3, 1, 1, dtype=torch.uint8)
    return Task(index, ("a", "b"), Examples.of(images, torch.tensor(labels)))


def test_difficulty_starts_at_the_first_loss_and_is_relative_to_the_class():
    difficulty = Difficulty(task_of([0, 0, 1, 1]), decay=0.7)
    first = difficulty.update(torch.tensor([3, 1, 0]), torch.tensor([[5.0, 5], [4, 1], [2, 2]]))
    torch.testing.assert_close(first, torch.tensor([[1, 1], [1, 0.5], [0.5, 1]]))
    # Image 0 moves to (0.7·2 + 0.3·1, 0.7·2 + 0.3·12) = (1.7, 5). Image 2 is new.
    second = difficulty.update(torch.tensor([0, 2]), torch.tensor([[1.0, 12], [1, 10]]))
    torch.testing.assert_close(second, torch.tensor([[1.7 / 4, 1], [0.2, 1]]))


def test_lff_gradients_match_the_closed_form():
    # The features of a pure red and a pure green pixel pick the head's first and second column.
    inputs = Preprocessing((1, 1), (0, 0, 0), (1, 1, 1))
    method = LfF(Classifier(Backbone([nn.Identity()]), inputs), Recipe(), LfF.Config())
    method.grow(task_of([0, 0]))
    heads, chances = (method.twin.head, method.classifier.head), ((0.9, 0.2), (0.5, 0.6))
    for head, (red, green) in zip(heads, chances, strict=True):
        head.weight.data = torch.tensor([[red, green, 1], [1 - red, 1 - green, 1]]).log()
        head.bias.data.zero_()
    batch = Batch(torch.eye(3)[:2, :, None, None], torch.tensor([0, 0]), torch.tensor([1, 0]))
    loss = method.loss(batch, method.classifier(batch.images))
    biased, debiased = torch.autograd.grad(loss, [head.weight for head in heads])

    easy, hard = math.log(0.9) / math.log(0.2), math.log(0.6) / math.log(0.5)
    weights = easy / (easy + 1), 1 / (1 + hard)
    assert debiased[0, :2].tolist() == pytest.approx([-weights[0] * 0.25, -weights[1] * 0.2])
    assert biased[0, :2].tolist() == pytest.approx(
        [0.7 * p**0.7 * (p - 1) / 2 for p in chances[0]], rel=1e-5
    )


def test_lff_keeps_its_twin_across_tasks_and_forgets_the_difficulties(tmp_path):
    tasks, _ = stream("biased", per_task=16)
    method = build(LfF)
    start = method.twin.backbone.blocks[0][0].weight.detach().clone()
    train(method, tasks[:1], tmp_path)
    learnt = method.twin.backbone.blocks[0][0].weight.detach().clone()
    assert method.difficulty.running.all()
    assert not torch.equal(learnt, start)

    method.grow(tasks[1])
    assert torch.equal(method.twin.backbone.blocks[0][0].weight, learnt)
    assert not method.difficulty.running.any()
