"""LwP's parts against values worked out by hand, and LwF's loss."""

import math

import pytest
import torch
from streams import CPU, build, stream
from torch import nn

from unswayed.core import Batch, Step
from unswayed.core.losses import distillation
from unswayed.methods.lwp import LwP
from unswayed.methods.parts.self_supervision import BarlowTwins, Byol, Dino, Moco
from unswayed.methods.parts.wgan import Size, Wgan

EAST, NORTH = torch.eye(2)[:, None]
IDENTITY = nn.Identity()


def test_byol_sums_both_directions():
    byol = Byol(IDENTITY, 2, needs_projector=False)
    byol.predictor = IDENTITY
    assert byol.loss(IDENTITY, (EAST, 3 * EAST)) == pytest.approx(0, abs=1e-6)
    assert byol.loss(IDENTITY, (EAST, EAST + NORTH)) == pytest.approx(2 * (2 - math.sqrt(2)))


@pytest.mark.parametrize(("progress", "tau"), [(0, 0.996), (0.5, 0.998), (1, 1)])
def test_target_follows_with_the_cosine_schedule(progress, tau):
    encoder = nn.Linear(1, 1, bias=False)
    nn.init.ones_(encoder.weight)
    byol = Byol(encoder, 2, needs_projector=False)
    nn.init.zeros_(encoder.weight)
    byol.follow(encoder, torch.tensor(progress))
    assert next(byol.target.parameters()).item() == pytest.approx(tau)


def test_moco_contrasts_with_the_queue_and_enqueues_afterwards():
    moco = Moco(IDENTITY, 2, needs_projector=False)
    moco.queue[:] = NORTH
    expected = math.log(1 + 4096 * math.exp(-1 / 0.07))
    assert moco.loss(IDENTITY, (2 * EAST, EAST)) == pytest.approx(expected, rel=0.02)
    assert moco.queue[:2].tolist() == [[1, 0], [0, 1]]


def test_dino_matches_the_other_views_centred_distribution():
    dino = Dino(IDENTITY, 2, needs_projector=False)
    dino.projector = dino.target = IDENTITY
    dino.centre = torch.tensor([0.04, 0])
    # Teachers: softmax([0, 0]) and softmax([-1, 1]). Students: softmax([0, .4]) and ([.4, 0]).
    high, low = math.log(1 + math.exp(-0.4)), math.log(1 + math.exp(0.4))
    share = 1 / (1 + math.exp(2))
    expected = ((high + low) / 2 + share * high + (1 - share) * low) / 2
    assert dino.loss(IDENTITY, (0.04 * EAST, 0.04 * NORTH)) == pytest.approx(expected)
    assert dino.centre.tolist() == pytest.approx([0.038, 0.002])


def test_barlow_twins_penalises_off_the_identity():
    twins = BarlowTwins(IDENTITY, 2, needs_projector=False)
    view = torch.tensor([[5.0, 1], [5, -1], [3, 1], [3, -1]])
    assert twins.loss(IDENTITY, (view, view)) == pytest.approx(0, abs=1e-6)
    assert twins.loss(IDENTITY, (view, view.flip(1))) == pytest.approx(2 + 2 * 0.0051, rel=1e-4)


class SummingCritic(nn.Module):
    def forward(self, maps):
        return maps.sum((1, 2, 3))

    def input_gradient(self, maps):
        return torch.ones_like(maps)


@pytest.mark.parametrize(("norm", "length"), [("channels", 2), ("sample", 6)])
def test_critic_loss_with_either_penalty_norm(norm, length):
    gan = Wgan((4, 3, 3), Size(2, 2, 2), norm)
    gan.critic = SummingCritic()
    loss = gan.critic_loss(torch.ones(2, 4, 3, 3), torch.zeros(2, 4, 3, 3))
    assert loss == pytest.approx(-36 + 10 * (length - 1) ** 2)


def test_views_add_noise_then_drop_whole_channels():
    view = build(LwP, {"gan": "none"}).view(torch.ones(100, 50, 4, 4)).flatten(2)
    dropped = (view == 0).all(2)
    assert (view == 0).any(2).equal(dropped)
    assert dropped.float().mean() == pytest.approx(0.2, abs=0.02)
    assert view[~dropped].mean() == pytest.approx(1.25, abs=1e-3)
    assert view[~dropped].std() == pytest.approx(1.25 * 0.005, rel=0.03)


class Watching(Step):
    """Records each descent's name and the parameters that it moved."""

    def __init__(self, method):
        super().__init__(CPU.device)
        self.method, self.moves = method, []

    def descend(self, optimiser, loss, name="loss"):
        before = {key: p.clone() for key, p in self.method.named_parameters()}
        super().descend(optimiser, loss, name)
        moved = [key for key, p in self.method.named_parameters() if not p.equal(before[key])]
        self.moves.append((name, " ".join(moved)))


def one_step(**config):
    method, (tasks, _) = build(LwP, config, weight_decay=0.1), stream("biased")
    method.grow(tasks[0])
    step, examples = Watching(method), tasks[0].train[:8]
    method.step(Batch(examples.images(), examples.labels), step)
    return step.moves


def test_a_step_follows_algorithm_1():
    names = [name for name, _ in one_step(gan="tiny", buffer=4)]
    assert names == [*["critic"] * 5, "generator", "byol real", "byol fake", "buffer", "loss"]
    assert [name for name, _ in one_step(gan="none")] == ["byol real", "loss"]


def test_only_cross_entropy_reaches_the_layers_before_the_split():
    for name, moved in one_step(gan="tiny", split=2, moves_idle=False):
        assert ("classifier.backbone.blocks.1" in moved) == (name == "loss")
        assert ("classifier.backbone.blocks.2" in moved) == (name not in ("critic", "generator"))
        assert ("gan.generator" in moved) == (name == "generator")
    assert "classifier.backbone.blocks.1" in dict(one_step(gan="none"))["byol real"]


def test_tau_counts_epochs_across_the_stream():
    method, (tasks, _) = build(LwP, {"gan": "none"}, epochs=5, later_epochs=3), stream("biased")
    for task in tasks:
        method.grow(task)
    assert (method.epochs_before, method.epochs_in_all) == (5, 8)


def test_distillation_is_kl_from_the_teacher_over_its_classes():
    teacher = 2 * torch.tensor([[0.75, 0.25]]).log().expand(3, 2)
    student = torch.tensor([[1.0, 1, 50]]).expand(3, 3)
    expected = 0.75 * math.log(1.5) + 0.25 * math.log(0.5)
    assert distillation(student, teacher, temperature=2) == pytest.approx(expected)
