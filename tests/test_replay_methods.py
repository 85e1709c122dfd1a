"""The memories, DER, DER++, LiDER and HAL against values worked out independently."""

import copy
from dataclasses import replace

import pytest
import torch
from streams import CPU, SIDE, build, hits, stream, train
from torch import nn
from torch.nn import functional as F

from unswayed.catalog import BACKBONES
from unswayed.core import Batch, Classifier, Recipe, Step, Task
from unswayed.core.memory import LogitReservoir, Ring
from unswayed.errors import UnswayedError
from unswayed.methods.der import Der
from unswayed.methods.derpp import DerPlusPlus
from unswayed.methods.hal import Hal
from unswayed.methods.lider import Lider
from unswayed.methods.parts import lipschitz
from unswayed.networks.backbone import Backbone
from unswayed.preprocessing import Preprocessing


def numbered(start, stop):
    """One-pixel images whose value is their label."""
    labels = torch.arange(start, stop)
    return Batch(labels.byte().view(-1, 1, 1, 1).expand(-1, 3, 1, 1), labels)


def stage(index, horizon=None, classes="ab"):
    return Task(index, tuple(classes), None, horizon)


def whole(task):
    return Batch(task.train.images(), task.train.labels)


def mean_loss(method, batch):
    step = Step(CPU.device)
    method.step(batch, step)
    return step.take_mean_losses()["loss"]


def test_logits_stay_with_their_images_and_later_classes_take_the_lowest():
    memory = LogitReservoir(5, (1, 1))
    memory.grow(stage(0))
    for start in range(0, 60, 12):
        batch = numbered(start, start + 12)
        memory.offer(batch, logits=batch.labels[:, None] * torch.tensor([1.0, -2]))
    memory.grow(stage(1, classes="abc"))
    drawn, logits = memory.draw_with_logits(like=numbered(0, 7))
    assert len(drawn.labels.unique()) == 5
    assert torch.equal(logits, drawn.images[:, 0, 0] * torch.tensor([1.0, -2, -2]))


def test_a_ring_keeps_the_last_images_of_each_task():
    ring = Ring(10, (1, 1))
    for index, batches in enumerate([[(0, 2)], [(10, 12), (12, 20)], [(20, 24)]]):
        ring.grow(stage(index, horizon=3))
        for batch in batches:
            ring.offer(numbered(*batch))
    drawn = ring.draw(like=numbered(100, 108))
    assert sorted(drawn.labels.tolist()) == [0, 1, 17, 18, 19, 21, 22, 23]
    assert torch.equal(drawn.images[:, 0, 0, 0].long(), drawn.labels)


def test_a_ring_without_a_horizon_shares_itself_out_again():
    ring = Ring(6, (1, 1))
    for index, expected in enumerate([[6], [3, 3], [2, 2, 2], [1, 1, 1, 1]]):
        ring.grow(stage(index))
        ring.offer(numbered(10 * index, 10 * index + 10))
        assert (ring.labels[ring.filled()] // 10).bincount().tolist() == expected


def test_a_ring_too_small_for_the_stream_is_refused():
    with pytest.raises(UnswayedError, match=r"method\.buffer to 10"):
        Ring(9, (1, 1)).grow(stage(0, horizon=10))


@pytest.mark.parametrize(("method_class", "extra"), [(Der, {}), (DerPlusPlus, {"beta": 0.7})])
def test_der_matches_the_logits_from_before_the_first_update(method_class, extra):
    tasks, _ = stream("biased", per_task=8)
    first, second = map(whole, tasks)
    method = build(method_class, {"alpha": 2, "buffer": 16} | extra, learning_rate=0.1)
    method.grow(tasks[0])
    stored = method.classifier(first.images).logits.detach()
    assert mean_loss(method, first) == pytest.approx(F.cross_entropy(stored, first.labels).item())

    with torch.no_grad():
        now, current = (method.classifier(batch.images).logits for batch in (first, second))
    expected = F.cross_entropy(current, second.labels) + 2 * (now - stored).square().sum() / 32
    expected += extra.get("beta", 0) * F.cross_entropy(now, first.labels)
    assert mean_loss(method, second) == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(method.memory.logits[:8], stored)
    assert torch.equal(method.memory.images[:8], first.images)


def test_der_keeps_old_classes_as_the_head_grows(tmp_path):
    tasks, test = stream("incremental")
    assert hits(train(build(Der, epochs=12), tasks, tmp_path), test).mean() > 0.9


def test_transmission_pools_and_normalises_in_the_published_order():
    before, after = torch.randn(2, 3, 7, 5), torch.randn(2, 8, 4, 3)
    unit = F.adaptive_avg_pool2d(before / before.norm(dim=1, keepdim=True), (4, 3))
    pooled = torch.stack([after[:, a:b].mean(1) for a, b in ((0, 3), (2, 6), (5, 8))], dim=1)
    expected = torch.einsum("nahw,nbhw->nab", unit, pooled / pooled.norm(dim=1, keepdim=True)) / 12
    torch.testing.assert_close(lipschitz.transmission(before, after), expected)


def test_power_iteration_finds_the_largest_singular_value_and_its_gradient():
    torch.manual_seed(0)
    left, right = torch.linalg.qr(torch.randn(2, 4, 4)).Q
    matrix = (left * torch.tensor([0.5, 0.2, 0.1, 0]) @ right.T).requires_grad_()
    value = lipschitz.largest_singular_value(torch.stack([matrix, 0 * matrix]))
    assert value.tolist() == pytest.approx([0.5, 0], abs=1e-5)
    (gradient,) = torch.autograd.grad(value.sum(), matrix)
    torch.testing.assert_close(gradient, left[:, :1] * right[:, 0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["pooled-cnn", "resnet32"])
def test_lider_sees_each_block_before_its_relu(name):
    classifier = Classifier(BACKBONES.load(name)(), Preprocessing((16, 16))).eval()
    value, *maps = lipschitz.pre_relu_maps(classifier, torch.rand(2, 3, 16, 16))
    for block, unrectified in zip(classifier.backbone.blocks, maps, strict=True):
        value = block(value)
        assert (unrectified < 0).any()
        assert torch.equal(unrectified.relu(), value.relu())


def test_lider_reads_a_flat_sequential_and_refuses_a_backbone_of_vectors():
    def around(*layers):
        classifier = Classifier(
            Backbone.around(nn.Sequential(*layers)), Preprocessing((SIDE, SIDE))
        )
        return Lider(classifier, Recipe(), Lider.Config()).classifier

    flat = around(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True), nn.Flatten())
    images, maps, *_ = lipschitz.pre_relu_maps(flat, torch.rand(2, 3, SIDE, SIDE))
    assert torch.equal(maps, flat.backbone.blocks[0](images))
    with pytest.raises(UnswayedError, match="only vectors"):
        around(nn.Flatten(), nn.Linear(3 * SIDE**2, 4))


def test_lider_adds_both_terms_on_stored_images_against_the_untrained_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(lipschitz, "POWER_ITERATIONS", 200)

    def exact(classifier, images):
        maps = lipschitz.pre_relu_maps(classifier, images)
        matrices = map(lipschitz.transmission, maps, maps[1:])
        return torch.stack([torch.linalg.matrix_norm(m, 2) for m in matrices], dim=1).detach()

    tasks, _ = stream("biased", per_task=16)
    first, second = map(whole, tasks)
    method = build(Lider, {"buffer": 16, "alpha": 0, "beta": 0}, epochs=1)
    budget = exact(method.classifier.eval(), first.images).mean(0)
    train(method, tasks[:1], tmp_path).train()
    torch.testing.assert_close(method.budget, budget, atol=1e-3, rtol=0)

    values = exact(method.classifier, first.images)
    expected = F.cross_entropy(method.classifier(second.images).logits, second.labels)
    expected += 0.3 * values.mean() + 0.5 * (values - budget).abs().mean()
    assert mean_loss(method, second) == pytest.approx(expected.item(), abs=1e-3)


def test_a_hal_step_equals_one_written_with_two_copies_of_the_network():
    tasks, _ = stream("biased", per_task=8)
    method = build(Hal, {"strength": 5})
    for task in tasks:
        method.grow(task)
    batch, anchors = whole(tasks[1]), method.anchors[:4]
    joined = batch.followed_by(batch)  # the memory is empty
    trial, real = copy.deepcopy(method.classifier), copy.deepcopy(method.classifier)

    F.cross_entropy(trial(joined.images).logits, joined.labels).backward()
    torch.optim.Adam(trial.parameters(), 0.02).step()
    features, logits = real(joined.images)
    statistics = copy.deepcopy(list(real.buffers()))
    change = real(anchors).logits - trial(anchors).logits.detach()
    loss = F.cross_entropy(logits, joined.labels) + 5 * change.square().mean()
    loss.backward()

    assert mean_loss(method, batch) == pytest.approx(loss.item(), rel=1e-4)
    torch.optim.Adam(real.parameters(), 0.02).step()
    pairs = zip(method.classifier.parameters(), real.parameters(), strict=True)
    for index, (ours, expected) in enumerate(pairs):
        moment = method.optimiser.get_buffer(f"mean_{index}")
        torch.testing.assert_close(moment, 0.1 * expected.grad, atol=1e-5, rtol=1e-3)
        torch.testing.assert_close(ours, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(list(method.classifier.buffers()), statistics)
    torch.testing.assert_close(method.mean_features, features.mean(0) / 2)


def test_hal_learns_anchors_for_each_task_that_the_tuned_network_forgets(tmp_path):
    tasks, _ = stream("biased", per_task=16)
    tasks = [replace(task, train=task.train[1:], horizon=None) for task in tasks]

    def forgetting(steps):
        method = build(Hal, {"anchor_steps": steps, "gamma": 0, "strength": 0})
        train(method, tasks, tmp_path / str(steps))
        assert len(method.anchors) == 8
        now, later = (
            F.cross_entropy(net(method.anchors[4:]).logits, torch.arange(4), reduction="none")
            for net in (method.classifier, method.hindsight)
        )
        return later - now

    assert (forgetting(30) > forgetting(1)).all()
