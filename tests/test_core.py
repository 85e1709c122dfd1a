"""Optimisers, schedules, batch order and the reservoir."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from streams import CPU, small_classifier

from unswayed.core import Adam, Batch, Batches, Recipe, Reservoir, Sgd
from unswayed.data.examples import Examples


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            lambda p: Adam(p, 0.01, 0.1, betas=(0.5, 0.9)),
            lambda p: torch.optim.Adam(p, 0.01, (0.5, 0.9), weight_decay=0.1),
        ),
        (
            lambda p: Adam(p, 0.01, 0.1, decoupled=True),
            lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0.1),
        ),
        (lambda p: Sgd(p, 0.01, 0.1), lambda p: torch.optim.SGD(p, 0.01, 0.9, weight_decay=0.1)),
    ],
)
def test_optimisers_match_torch_in_channels_last(ours, theirs):
    torch.manual_seed(0)
    network = small_classifier()
    network.grow("abc")
    twin = copy.deepcopy(network)
    optimiser, reference = ours(network.parameters()), theirs(twin.parameters())
    CPU.place(torch.nn.ModuleList([network, optimiser]))
    for images in torch.rand(4, 8, 3, 8, 8):
        optimiser.descend(network(images).logits.square().mean())
        reference.zero_grad()
        twin(images).logits.square().mean().backward()
        reference.step()
    torch.testing.assert_close(network.state_dict(), twin.state_dict(), atol=2e-4, rtol=0)


@pytest.mark.parametrize(("moves_idle", "expected"), [(False, 1.0), (True, 0.95)])
def test_a_parameter_outside_the_loss_moves_only_if_asked(moves_idle, expected):
    used, idle = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
    Sgd([used, idle], 0.1, weight_decay=0.5, moves_idle=moves_idle).descend(used.sum())
    assert (used.item(), idle.item()) == pytest.approx((0.85, expected))


def test_the_head_can_learn_faster():
    network = small_classifier()
    network.grow("ab")
    before = copy.deepcopy(network)
    optimiser = Recipe(optimiser="sgd", learning_rate=0.01, head_rate_factor=10).optimiser_for(
        network
    )
    optimiser.descend(sum(p.sum() for p in network.parameters()))
    for (name, new), old in zip(network.named_parameters(), before.parameters(), strict=True):
        torch.testing.assert_close(new, old - (0.1 if name.startswith("head") else 0.01))


def test_cosine_schedule_is_torchs_stepped_each_epoch():
    recipe = Recipe(epochs=15, learning_rate=0.1, schedule="cosine")
    optimiser = torch.optim.SGD([torch.zeros(1)], 0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 15, eta_min=1e-4)
    for epoch in range(15):
        assert recipe.rate(epoch + 0.5) == pytest.approx(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()


def test_later_tasks_follow_their_own_schedule():
    recipe = Recipe(
        schedule="steps", learning_rate=0.1, milestones=(30, 60), warmup_epochs=2,
        later_learning_rate=0.01, later_milestones=(25, 35),
    )  # fmt: skip
    epochs = (0.5, 24.9, 25, 30, 35, 60)
    first, later = ([recipe.for_task(task).rate(e) for e in epochs] for task in (0, 3))
    assert first == pytest.approx([0.025, 0.1, 0.1, 0.01, 0.01, 0.001])
    assert later == pytest.approx([0.0025, 0.01, 0.001, 0.001, 0.0001, 0.0001])


def numbered(count):
    """Examples whose label and pixels are their own number."""
    numbers = torch.arange(count)
    return Examples.of(numbers.byte().view(-1, 1, 1, 1).expand(-1, 3, 1, 1), numbers)


def labels_of(batches, start=0):
    return [
        (batch.labels.tolist(), batch.replay and batch.replay.labels.tolist())
        for batch in batches.iterate(5, start, CPU.device)
    ]


@given(st.integers(1, 40), st.integers(2, 9), st.integers(1, 3))
def test_each_epoch_shows_every_image_in_batches_of_at_least_two(count, size, epochs):
    batches = Batches(numbered(count), size, epochs)
    seen = list(batches.iterate(0, 0, CPU.device))
    assert len(seen) == len(batches) == epochs * -(-count // size)
    assert all(
        2 <= len(b.labels) <= size and b.images[:, 0, 0, 0].equal(b.labels.byte()) for b in seen
    )
    for first in range(0, len(seen), batches.steps_per_epoch):
        shown = torch.cat([b.labels for b in seen[first : first + batches.steps_per_epoch]])
        assert sorted(shown[:count].tolist()) == list(range(count))


@given(st.integers(1, 30), st.integers(1, 12), st.booleans(), st.integers(0, 20))
def test_starting_midway_gives_the_same_batches(count, remembered, whole, start):
    batches = Batches(numbered(count), 4, 3, whole, replay=numbered(remembered), replay_size=5)
    everything = labels_of(batches)
    assert len(everything) == len(batches)
    assert {len(replay) for _, replay in everything} == {max(2, min(5, remembered))}
    assert labels_of(batches, min(start, len(batches))) == everything[start:]


def test_epochs_are_shuffled_differently():
    first, second = labels_of(Batches(numbered(30), 30, 2))
    assert first != second


def offer(memory, examples, size):
    for first in range(0, len(examples), size):
        part = examples[first : first + size]
        memory.offer(Batch(part.images(), part.labels))


def test_reservoir_keeps_every_image_equally_often():
    torch.manual_seed(0)
    kept = torch.zeros(24)
    for _ in range(600):
        memory = Reservoir(6, (1, 1))
        offer(memory, numbered(24), 10)
        assert memory.images[:, 0, 0, 0].equal(memory.labels.byte())
        assert len(memory.labels.unique()) == 6
        kept[memory.labels] += 1
    assert (kept / 600 - 0.25).abs().max() < 0.06  # 3.4 deviations


@given(st.integers(1, 12), st.integers(0, 20), st.integers(2, 15))
def test_reservoir_draws_only_stored_images_and_repeats_none_early(capacity, offered, wanted):
    memory = Reservoir(capacity, (1, 1))
    offer(memory, numbered(offered + 1)[1:], 4)
    like = Batch(torch.full((wanted, 3, 1, 1), 99, dtype=torch.uint8), torch.full((wanted,), 99))
    drawn = memory.draw(like)
    assert drawn.images[:, 0, 0, 0].equal(drawn.labels.byte())
    assert set(drawn.labels.tolist()) <= (set(range(1, offered + 1)) or {99})
    assert len(drawn.labels.unique()) == max(1, min(capacity, offered, wanted))
