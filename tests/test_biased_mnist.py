"""The stream, and its metrics on models whose behaviour is known."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from streams import CPU
from torch.nn import functional as F

import unswayed
from unswayed.benchmarks.biased_mnist import COLOURS, BiasedMnist
from unswayed.benchmarks.planting import plant_bias
from unswayed.evaluation.metrics import benign_forgetting, group_counts, worst_group_accuracy
from unswayed.evaluation.predictor import Predictor

PALETTE = torch.tensor(list(COLOURS.values()), dtype=torch.uint8)


def packaged(**config):
    return BiasedMnist(BiasedMnist.Config(packaged_sample=True, **config), None)


def background(images):
    return (images[:, None, :, :, :].flatten(3).amin(3) == PALETTE).all(2).byte().argmax(1)


@given(st.integers(1, 300), st.integers(0, 100), st.integers(0, 9))
def test_bias_is_planted_as_published(count, percent, offset):
    labels, aligned = torch.arange(10).repeat(count), (torch.arange(10) + offset) % 10
    values = plant_bias(
        labels, aligned, percent / 100, 10, torch.Generator().manual_seed(0), chunked=True
    )
    own = count * percent // 100
    chunk = -(-(count - own) // 9)
    others = [max(0, min(chunk, count - own - i * chunk)) for i in range(9)]
    for row, value in zip(group_counts(labels, values, (10, 10)).tolist(), aligned, strict=True):
        assert row.pop(value) == own
        assert sorted(row, reverse=True) == others


def test_the_published_stream(shared):
    stream = BiasedMnist(BiasedMnist.Config(), shared("data/mnist"))
    assert [len(task.train) for task in stream.tasks] == [5000] * 10
    assert [len(bias.validation) for bias in stream.biases] == [1000] * 10
    rows = [task.train.rows for task in stream.tasks] + [b.validation.rows for b in stream.biases]
    assert len(torch.cat(rows).unique()) == 60_000
    for number, task in enumerate(stream.tasks, 1):
        colours = background(task.train.images())
        share = (colours == (task.train.labels + number) % 10).float().mean()
        assert 0.848 < share <= 0.85
    counts = group_counts(stream.test.labels, background(stream.test.images()), (10, 10))
    assert counts.sum() == 10_000
    assert (counts / counts.sum(1, keepdim=True) - 0.1).abs().max() < 0.01
    for examples in (stream.tasks[0].train, stream.biases[0].shape_absent):
        white = (examples.images() == 255).all(1).float().mean()
        assert white == pytest.approx(0.1912, abs=0.002)


def test_the_slide_of_the_papers_figure_is_an_option():
    third = packaged(bias=1, first_offset=0, direction=-1, images_per_task=60).tasks[2].train
    assert background(third.images()).equal((third.labels - 2) % 10)


def summary_of(stream, model_after):
    scores = [
        stream.score(Predictor(model_after(t), CPU), range(t, t + 1)) | {"learned": t + 1}
        for t in range(10)
    ]
    return stream.summarise(scores, None)[0]


def test_a_model_that_reads_only_the_current_colour():
    def model_after(task):
        return lambda images: F.one_hot((background(images) - task - 1) % 10, 10)

    metrics = summary_of(packaged(bias=0.85), model_after)
    assert metrics["benign_forgetting_rate"] == pytest.approx(1.111, abs=0.01)
    assert metrics["unbiased_accuracy"] == pytest.approx(10, abs=0.01)
    assert metrics["average_accuracy"] == pytest.approx(10, abs=0.3)
    assert metrics["forgetting"] == pytest.approx(85 - 15 / 9, abs=1.5)
    assert (metrics["aligned_accuracy"], metrics["conflicting_accuracy"]) == (100, 0)
    assert metrics["worst_group_accuracy"] == 0


def test_benign_forgetting_is_undefined_for_a_model_that_ignores_colour():
    def model_after(task):  # the digit 5 is MNIST's rarest
        return lambda images: F.one_hot(torch.full((len(images),), 5), 10)

    assert summary_of(packaged(), model_after)["benign_forgetting_rate"] is None


def test_benign_forgetting_drops_terms_at_chance_and_is_never_clipped():
    assert benign_forgetting([90, 11, 30], [50, 0, 0], 10) == ((0.5 + 1.5) / 2, 2)
    assert benign_forgetting([20], [40], 10) == (-2, 1)


def test_worst_group_ignores_empty_groups():
    assert (
        worst_group_accuracy(torch.tensor([[3, 0], [1, 2]]), torch.tensor([[4, 0], [2, 2]])) == 50
    )


def test_real_digits_are_learned_and_the_shortcut_shows(tmp_path):
    metrics = unswayed.run(
        "biased-mnist", "finetune", scale="demo", out=tmp_path, quiet=True
    ).metrics
    assert metrics["unbiased_accuracy"] > 70
    assert metrics["final_accuracy"] > 80
    assert metrics["aligned_accuracy"] > metrics["conflicting_accuracy"] + 10
    assert metrics["validation_accuracy"] == pytest.approx(metrics["unbiased_accuracy"], abs=4)
