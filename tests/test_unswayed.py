"""The project's own method, and its parts."""

import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from streams import CLASSES, CPU, assert_same_state, build, hits, patterns, stream, train
from torch import nn
from torch.testing import assert_close

import unswayed
from unswayed.core import Batch, Batches, Output, Recipe, Task
from unswayed.core.muon import QUINTIC, Muon, orthogonalised
from unswayed.data.examples import Examples
from unswayed.methods.parts.probe import Probe, texture_statistics
from unswayed.methods.parts.shortcut import FLOOR, Shortcut, Verdict
from unswayed.methods.unswayed import Unswayed
from unswayed.training import Trainer, loop
from unswayed.transforms.perturb import filtered, perturb, warped
from unswayed.transforms.recolour import palette_transfer

TINTS = torch.tensor([[90, 0, 0], [0, 90, 0], [0, 0, 90], [60, 60, 0]])
LABELS = torch.arange(200) % 4


@pytest.fixture
def small_trials(monkeypatch):
    monkeypatch.setattr("unswayed.methods.parts.shortcut.LEAST_HELD_OUT", 4)


def tinted(tints, seed=0):
    """Noise, in which the tint is all there is to see."""
    noise = torch.randint(120, (len(tints), 3, 8, 8), generator=torch.Generator().manual_seed(seed))
    return (noise + TINTS[tints][:, :, None, None]).byte()


def examined(*streams):
    torch.manual_seed(0)
    shortcut = Shortcut()
    for index, images in enumerate(streams):
        task = Task(index, CLASSES, Examples.of(images, LABELS))
        shortcut.grow(task)
        shortcut.examine(task.train)
    return shortcut, task.train


@given(st.integers(1, 12), st.integers(1, 12))
def test_orthogonalising_applies_the_quintic_to_each_singular_value(rows, columns):
    matrix = torch.randn(rows, columns, generator=torch.Generator().manual_seed(rows)).double()
    left, values, right = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(3):
        values = sum(c * values**power for c, power in zip(QUINTIC, (1, 3, 5), strict=True))
    assert_close(orthogonalised(matrix[None])[0], left * values @ right)


def test_muon_turns_a_matrix_by_its_rate_and_leaves_vectors_to_adam():
    weight, bias = nn.Parameter(torch.tensor([[3.0, 0]])), nn.Parameter(torch.zeros(1))
    Muon([bias, weight], rate=0.1).descend(7 * weight[0, 1] + 5 * bias.sum())
    angle = math.atan(0.1)
    assert_close(weight.detach(), 3 * torch.tensor([[math.cos(angle), -math.sin(angle)]]))
    assert bias.item() == pytest.approx(-0.01)


def test_the_linear_schedule():
    recipe = Recipe(epochs=4, learning_rate=1, schedule="linear", warmup_epochs=1)
    assert [recipe.rate(epoch) for epoch in (0, 0.5, 1, 3.5)] == [0, 0.4375, 0.75, 0.125]


@given(st.lists(st.integers(0, 9), min_size=2, max_size=40).filter(any), st.integers(0, 99))
def test_a_weighted_epoch_draws_each_image_within_one_of_its_share(weights, seed):
    weights, count = torch.tensor(weights).float(), len(weights)
    examples = Examples.of(torch.zeros(count, 3, 1, 1).byte(), torch.zeros(count).long())
    (batch,) = Batches(examples, count, 1, weights=weights).iterate(seed, 0, CPU.device)
    drawn = batch.positions.bincount(minlength=count)
    assert ((drawn - count * weights / weights.sum()).abs() < 1).all()


def test_perturbation_keeps_what_it_should():
    torch.manual_seed(0)
    flat, images = torch.rand(6, 3, 1, 1).expand(-1, -1, 8, 8), torch.rand(40, 3, 8, 8)
    assert_close(filtered(flat), flat)
    assert_close(warped(flat), flat)
    assert_close(warped(images, amount=0), images)
    changed = perturb(images, 0.25)
    assert 10 <= (changed != images).flatten(1).any(1).sum() <= 20
    assert 0 <= changed.min() < changed.max() <= 1 + 1e-6


def test_recolouring_puts_a_shape_in_its_donors_two_colours():
    def painted(mask, ink, paper):
        ink, paper = (torch.tensor(colour).view(1, 3, 1, 1) for colour in (ink, paper))
        return torch.where(mask, ink, paper)

    stripes = (torch.arange(8) % 2 == 0).expand(8, 8)
    colours = [0.9, 0.8, 0.7], [0.0, 0.1, 0.6]
    image, donor = painted(stripes, [1.0, 1, 1], [0.8, 0, 0]), painted(stripes.T, *colours)
    assert_close(palette_transfer(image, donor), painted(stripes, *colours), atol=2e-3, rtol=0)


def test_the_probe_sees_colour_and_is_blind_to_position():
    images = tinted(LABELS)
    statistics, probe = texture_statistics(Examples.of(images, LABELS), CPU.device), Probe()
    probe.grow_to(5)
    probe.fit(statistics[:100], LABELS[:100])
    assert (probe(statistics[100:]).argmax(1) == LABELS[100:]).sum() > 95
    assert (probe(statistics).softmax(1)[:, 4] == 0).all()

    blots = torch.zeros(2, 3, 32, 32, dtype=torch.uint8)
    blots[0, :, 4:8, 4:8] = blots[1, :, 20:24, 12:16] = 255
    assert_close(*texture_statistics(Examples.of(blots, LABELS[:2]), CPU.device))


def test_there_is_no_trial_with_too_few_images_to_judge_it():
    assert examined(tinted(LABELS))[0].verdict is Verdict.HARMLESS


def test_verdicts(small_trials):
    unrelated = torch.randint(4, (200,), generator=torch.Generator().manual_seed(1))
    own, again, moved = tinted(LABELS), tinted(LABELS, seed=1), tinted((LABELS + 1) % 4, seed=1)
    assert examined(tinted(unrelated))[0].verdict is Verdict.HARMLESS
    assert examined(own)[0].verdict is Verdict.SUSPECTED
    assert examined(own, again)[0].verdict is Verdict.SUSPECTED
    assert examined(own, moved)[0].verdict is Verdict.PROVEN
    assert examined(own, moved, moved)[0].verdict is Verdict.PROVEN


def test_images_that_contradict_the_probe_weigh_more_and_a_trial_spares_its_judges(small_trials):
    contrary = torch.arange(200) < 16
    shortcut, examples = examined(tinted((LABELS + contrary * (1 + torch.arange(200) // 6)) % 4))
    weights = shortcut.weights(examples, exponent=1)
    assert (weights == 0).sum() == 20
    drawn = weights > 0
    assert weights[drawn & contrary].median() > 4 * weights[drawn & ~contrary].median()
    assert weights.max() <= 1 / FLOOR + 1e-5


def test_the_loss_adds_each_classs_share_and_the_probes_guess():
    method = build(Unswayed, {"correction": 0.5})
    labels = torch.tensor([0, 0, 0, 1])
    task = Task(0, CLASSES[:2], Examples.of(patterns(labels), labels))
    method.grow(task)
    method.prepare(task)
    batch = Batch(torch.zeros(1, 3, 8, 8), labels[3:], torch.tensor([3]))
    output = Output(torch.zeros(1, 16), torch.zeros(1, 2))
    assert method.loss(batch, output).item() == pytest.approx(math.log(4))

    shortcut = method.shortcut
    shortcut.finding.fill_(Verdict.PROVEN)
    shortcut.probe.known.fill_(True)
    shortcut.guesses[3], shortcut.odds[3] = torch.tensor([0, 1]), torch.tensor([1.8, 0.2])
    odds = 3 * math.sqrt((1.8 + FLOOR) / (0.2 + FLOOR))
    assert method.loss(batch, output).item() == pytest.approx(math.log(1 + odds))


def phases_run(folder):
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return [line["phase"] for line in lines if "phase" in line]


def test_where_colour_is_the_class_the_trial_fails_and_accuracy_stays(small_trials, tmp_path):
    both = Examples.of(tinted(LABELS.repeat(2)), LABELS.repeat(2))
    tasks = [Task(0, CLASSES, both[:200]), Task(1, CLASSES, both[200:])]
    method = train(build(Unswayed, {"recolouring": 1}, epochs=8), tasks, tmp_path)
    assert method.shortcut.verdict is Verdict.STILL_NEEDED
    assert phases_run(tmp_path) == ["debias"] * 3 + ["train"] * 16
    assert hits(method, Examples.of(tinted(LABELS, seed=5), LABELS)).mean() > 0.98


@pytest.mark.parametrize("debiasing", [None, {}])
def test_resumes_exactly_before_and_after_a_trial(small_trials, debiasing, tmp_path, monkeypatch):
    tasks, _ = stream("biased", per_task=40)
    unbroken = train(build(Unswayed, debiasing=debiasing), tasks, tmp_path / "unbroken")
    assert "debias" in phases_run(tmp_path / "unbroken")

    save, stops = Trainer._save, []

    def save_and_stop(trainer):
        save(trainer)
        if (place := (trainer.position.task, trainer.position.phase)) not in stops:
            stops.append(place)
            raise InterruptedError

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(Trainer, "_save", save_and_stop)
    while True:
        try:
            resumed = train(build(Unswayed, debiasing=debiasing), tasks, tmp_path / "broken")
            break
        except InterruptedError:
            pass
    assert len(stops) >= 8
    assert_same_state(resumed, unbroken)


def test_it_is_the_default_and_unlearns_the_colour_of_real_digits(tmp_path):
    options = {"scale": "demo", "bias": 0.99, "stop_after": 3, "epochs": 4, "quiet": True}
    ours = unswayed.run("biased-mnist", out=tmp_path / "ours", **options)
    blind = unswayed.run(
        "biased-mnist", out=tmp_path / "blind", config={"method": {"probe": False}}, **options
    )
    assert ours.record["method"] == "unswayed"
    assert ours.metrics["final_accuracy"] > 85
    assert blind.metrics["final_accuracy"] < 60
