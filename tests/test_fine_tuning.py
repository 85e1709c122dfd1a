"""The recipe by which `learn` trains a backbone."""

import signal
from collections import Counter
from pathlib import Path

import pytest
import torch
from streams import CLASSES, CPU, assert_same_state, build, patterns, small_classifier
from torch.utils.data import TensorDataset

from unswayed import Learner, Method, UnswayedError
from unswayed.core import Recipe, Task
from unswayed.data.examples import Examples
from unswayed.errors import Interrupted
from unswayed.learner.choices import Choices
from unswayed.learner.recipe import FineTuning, budgeted, default_recipe, linear_probe
from unswayed.methods.icarl import Icarl
from unswayed.methods.lwf import LwF
from unswayed.training import Trainer


class Watched(Method):
    """Notes each batch's labels, and learns only BatchNorm's statistics."""

    seen: list

    def step(self, batch, step):
        self.classifier(batch.images)
        Watched.seen.append(batch.labels.tolist())


def backbone():
    torch.manual_seed(0)
    return small_classifier().backbone.blocks


def watched(**training):
    Watched.seen = []
    config = {"training": training}
    return Learner(Watched, backbone(), size=8, config=config, quiet=True, device="cpu")


def data(*counts, seed=0):
    labels = torch.repeat_interleave(torch.tensor(counts))
    return TensorDataset(patterns(labels, seed=seed), labels)


def task_of(labels, index=0):
    return Task(index, CLASSES[: int(labels.max()) + 1], Examples.of(patterns(labels), labels))


def blank_task(images, classes=2):
    examples = Examples.of(torch.zeros(images, 3, 0, 0, dtype=torch.uint8), torch.zeros(images))
    return Task(0, CLASSES[:classes], examples)


def by_default(method=Method, pretrained=True):
    return method(small_classifier(), Recipe(**default_recipe(pretrained)), method.Config())


@pytest.mark.parametrize(
    ("images", "pretrained", "batch", "epochs"),
    [
        (6, True, 16, 150), (160, True, 16, 15), (480, True, 32, 10), (64_000, True, 32, 5),
        (10**6, True, 32, 3), (64, False, 32, 75), (10**6, False, 32, 30),
    ],
)  # fmt: skip
def test_an_update_is_budgeted_in_steps(images, pretrained, batch, epochs):
    recipe = budgeted(by_default(pretrained=pretrained), blank_task(images), pretrained, None)
    assert (recipe.batch_size, recipe.epochs) == (batch, epochs)


def test_exemplars_count_as_steps_and_known_classes_get_no_floor():
    method = by_default(Icarl)
    method.grow(task_of(torch.arange(2)))
    method.exemplars.rows.zero_()
    assert budgeted(method, blank_task(8, classes=3), True, None).epochs == 150 / (48 / 16)
    assert budgeted(method, blank_task(8), True, None).epochs == 10


@pytest.mark.parametrize(("scale", "rate"), [(0.01, 2e-4), (0.1, 5e-4), (1, 1e-3)])
def test_the_rate_follows_the_weights_until_there_is_something_to_forget(scale, rate):
    method, task = by_default(), blank_task(8)
    for weight in method.classifier.backbone.parameters():
        weight.detach().fill_(scale)
    assert budgeted(method, task, True, None).learning_rate == pytest.approx(rate)
    method.classifier.grow(task.classes)
    assert budgeted(method, task, True, None).learning_rate == 2e-4


def test_the_budget_outlives_saving_and_epochs_override_it(tmp_path):
    learner, first = watched(), data(4, 4)
    learner.learn(first, epochs=2)
    assert len(Watched.seen) == 2
    learner.save(tmp_path)
    learner = Learner.load(tmp_path, method=Watched, backbone=backbone(), quiet=True)
    for epochs, steps in ((None, 150), (170, 170)):
        Watched.seen = []
        learner.rebuild(backbone(), data=first, epochs=epochs)
        assert len(Watched.seen) == steps
    with pytest.raises(UnswayedError, match="other settings"):
        Choices(config={"training": {"epochs": 1}}).require_match(learner._state, Path())


def test_stated_settings_hold_and_classes_are_drawn_equally_often():
    watched(epochs=3, batch_size=2).learn(data(4, 1, 1))
    assert len(Watched.seen) == 9
    assert Counter(label for batch in Watched.seen for label in batch) == {0: 6, 1: 6, 2: 6}


def test_the_head_classifies_before_any_step():
    def tinted(seed):  # which, unlike a pattern of single pixels, survives a random crop
        return torch.cat([patterns(torch.full((20,), 3), tint, seed + tint) for tint in range(3)])

    learner, labels = watched(epochs=10), torch.arange(60) // 20
    learner.learn(TensorDataset(tinted(0), labels))
    found = learner.classifier(tinted(5)).logits.argmax(1)
    assert (found == labels).float().mean() > 0.9


def test_new_rows_leave_the_old_ones_and_the_teacher_alone():
    method, task = build(LwF), task_of(torch.arange(40) % 2 + 2, index=1)
    method.classifier.grow(CLASSES[:2])
    method.classifier.head.weight.detach().add_(5)  # which changes no probability
    images = task.train.images()
    before = method.classifier.eval()(images).logits
    FineTuning(method, linear_probe(method.classifier, task, CPU)).grow(task)
    torch.testing.assert_close(method.classifier(images).logits[:, :2], before)
    torch.testing.assert_close(method.teacher(images).logits, before)
    old, new = method.classifier.train()(images).logits.split(2, dim=1)
    torch.testing.assert_close(new.mean(1), old.mean(1), atol=0.25, rtol=0)
    assert (new.argmax(1) + 2).equal(task.train.labels)


def test_a_stopped_update_resumes_to_the_bit(tmp_path):
    class Stopping(Method):
        steps_left = -1

        def step(self, batch, step):
            super().step(batch, step)
            self.steps_left -= 1
            if not self.steps_left:
                signal.raise_signal(signal.SIGINT)

    def trained(folder, steps=-1):
        method, task = build(Stopping), task_of(torch.arange(40) % 5 // 2)
        method.steps_left = steps
        tuning = FineTuning(method, linear_probe(method.classifier, task, CPU))
        Trainer(tuning, CPU, tmp_path / folder, quiet=True).train([task])
        return method

    with pytest.raises(Interrupted):
        trained("broken", steps=4)
    resumed = trained("broken")
    assert resumed.steps_left == -3
    assert_same_state(resumed, trained("unbroken"))
