"""Class-incremental streams, their metrics and their robustness tests."""

import json

import pytest
import torch
import trees
from hypothesis import given
from hypothesis import strategies as st
from streams import CPU
from torch.nn import functional as F
from torch.utils.data import TensorDataset

import unswayed
from unswayed import UnswayedError
from unswayed.benchmarks.cifar100 import Cifar100
from unswayed.benchmarks.incremental import task_sizes
from unswayed.benchmarks.pacs import Pacs
from unswayed.cli import main
from unswayed.data.classwise import class_order, class_share
from unswayed.data.examples import Examples
from unswayed.evaluation import robustness
from unswayed.evaluation.landscape import direction, losses_along
from unswayed.evaluation.predictor import Predictor


def test_the_published_class_order():
    order = class_order(100, 1993)
    assert order[:10] == [68, 56, 78, 8, 23, 84, 90, 65, 74, 76]
    assert order[50:55] == [37, 95, 14, 71, 96]


@pytest.mark.parametrize(
    ("classes", "steps", "sizes"),
    [
        (100, 5, [50] + [10] * 5),
        (1000, 10, [500] + [50] * 10),
        (7, 2, [3, 2, 2]),
        (10, 3, [5, 2, 2, 1]),
    ],
)
def test_half_the_classes_come_first(classes, steps, sizes):
    assert task_sizes(classes, Cifar100.Config(steps=steps)) == sizes


@given(st.lists(st.integers(0, 40), min_size=1, max_size=5).filter(any))
def test_a_share_of_each_class_is_held_out(counts):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    labels = labels[torch.randperm(len(labels))]
    held = labels[class_share(labels, 0.3)].bincount(minlength=len(counts))
    assert held.tolist() == [-(-3 * count // 10) for count in counts]


def labelled_by_pixels(counts, side=8):
    """Class c's images are flat at level 20c."""
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return TensorDataset((20 * labels).byte().view(-1, 1, 1, 1).expand(-1, 3, side, side), labels)


def test_uneven_tasks_give_the_matrix_worked_out_by_hand():
    order = class_order(10, 1993)
    test_counts = [3 if order.index(c) == 0 else 1 for c in range(10)]
    data = labelled_by_pixels([2] * 10), labelled_by_pixels(test_counts)
    stream = Cifar100(Cifar100.Config(split=(6, 3, 1), corruption_images=0), data)
    assert stream.tasks[2].classes == tuple(map(str, order))

    def right_on(*labels):
        def predict(images):
            truth = torch.tensor(order).argsort()[images[:, 0, 0, 0].long() // 20]
            return F.one_hot(
                torch.where(torch.isin(truth, torch.tensor(labels)), truth, truth + 1), 11
            )

        return Predictor(predict, CPU)

    models = [right_on(0, 1, 2, 3), right_on(1, 2, 6, 7, 8), right_on(0, 9)]
    scores = [stream.score(m, range(t, t + 1)) | {"learned": t + 1} for t, m in enumerate(models)]
    assert [s["by_task"] for s in scores] == [[75, None, None], [25, 100, None], [37.5, 0, 100]]
    assert stream.summarise(scores, models[-1])[0] == pytest.approx(
        {
            "average_accuracy": (75 + 500 / 11 + 400 / 12) / 3,
            "final_accuracy": 400 / 12,
            "forgetting": 37.5,
            "old_class_accuracy": 300 / 11,
            "new_class_accuracy": 100,
        }
    )


def test_validation_uses_no_test_image_and_none_that_is_trained_on():
    data = labelled_by_pixels([20] * 4), labelled_by_pixels([1] * 4)
    stream = Cifar100(Cifar100.Config(steps=2, validation=True), data)
    train = stream.merged().train
    assert stream.test.source is train.source
    assert (len(train), len(stream.test)) == (72, 8)
    assert len(torch.cat([train.rows, stream.test.rows]).unique()) == 80


def test_pacs_trains_on_photos_and_holds_out_30_percent(shared):
    stream = Pacs(Pacs.Config(steps=2, size=32), shared("data/pacs"))
    assert [len(task.train) for task in stream.tasks] == [210, 140, 140]
    files = stream.test.source.files
    for examples in (stream.merged().train, stream.test):
        for row, label in zip(examples.rows.tolist(), examples.labels.tolist(), strict=True):
            assert files[row].parts[-3:-1] == ("photo", stream.tasks[-1].classes[label])
    shifted = {name: len(examples) for name, examples in stream.robustness.shifted.items()}
    assert shifted == {"art_painting": 210, "cartoon": 210, "sketch": 198}


def test_plain_and_normalised_corruption_error():
    errors = {"fog": [10, 20, 30, 40, 50], "snow": [60] * 5}
    assert robustness.mean_error(errors) == 45
    assert robustness.normalised_error(errors, {"fog": [60], "snow": [40]}) == 100
    assert robustness.normalised_error(errors, {"fog": [0], "snow": [40]}) is None
    assert robustness.mean_error(robustness.ALEXNET) == pytest.approx(78.8993, abs=1e-4)


def test_generated_errors_are_counted_by_corruption_and_severity(monkeypatch):
    monkeypatch.setattr(robustness, "PIXELS_AT_ONCE", 3 * 32 * 32)
    images = torch.tensor([100, 100, 100, 0]).byte().view(4, 1, 1, 1).expand(4, 3, 32, 32)
    brighter_than_130 = Predictor(
        lambda x: F.one_hot((x.float().mean((1, 2, 3)) > 130).long(), 2), CPU
    )
    errors = robustness.generated_errors(
        brighter_than_130, Examples.of(images, torch.zeros(4).long())
    )
    assert errors["brightness"] == [0, 0, 75, 75, 75]  # it adds 13, 26, 38, 51 and 77 levels
    assert errors["contrast"] == [0] * 5


def test_masking_chooses_among_the_shifted_sets_classes():
    shifted = Examples.of(torch.zeros(2, 3, 1, 1).byte(), torch.tensor([0, 2]))
    model = Predictor(lambda images: torch.tensor([[1.0, 3, 2]]).expand(len(images), 3), CPU)
    free, masked = robustness.shifted_hits(model, shifted)
    assert (free.tolist(), masked.tolist()) == ([False, False], [False, True])


def test_landscape_directions_match_each_filters_norm_and_leave_the_weights_as_found():
    layer = torch.nn.Conv2d(3, 4, 2)
    step = direction(layer.weight, torch.Generator())
    torch.testing.assert_close(step.flatten(1).norm(dim=1), layer.weight.flatten(1).norm(dim=1))
    assert not direction(layer.bias, torch.Generator()).any()

    examples = Examples.of(torch.randint(256, (6, 3, 2, 2)).byte(), torch.arange(6) % 4)
    model = Predictor(lambda images: layer(images / 255).flatten(1), CPU)
    at_rest = F.cross_entropy(model.predict(examples.images()), examples.labels).item()
    losses = losses_along(layer, model, examples, [-1, 0, 1], seed=0)
    assert losses[1] == pytest.approx(at_rest)
    assert len(set(losses)) == 3
    assert F.cross_entropy(model.predict(examples.images()), examples.labels) == at_rest


def test_imagenet100_end_to_end_with_its_published_robustness_sets(tmp_path):
    root, classes = trees.imagenet(tmp_path / "imagenet"), trees.IMAGENET_100[:8]
    benchmark = {
        "split": [4, 2, 2],
        "corruptions": trees.imagenet_c(tmp_path / "c", classes),
        "shifted": trees.imagenet_r(tmp_path),
    }
    config = {
        "benchmark": benchmark,
        "training": {"batch_size": 8, "optimiser": "adam", "learning_rate": 0.02},
    }
    result = unswayed.run(
        "imagenet100", "ccil", data=root, scale="smoke", backbone="pooled-cnn", epochs=25,
        config=config, out=tmp_path / "run", quiet=True,
    )  # fmt: skip
    assert result.accuracy_matrix[0][0] == 100
    assert result.metrics["masked_shift_accuracy"] >= result.metrics["shift_accuracy"]
    assert result.record["details"]["shift"]["ImageNet-R"]["images"] == 4
    assert "<b>published</b>" in result.report.read_text()

    figure = tmp_path / "figure.png"
    assert (
        main(
            [
                "landscape",
                str(result.folder),
                "--data",
                str(root),
                "--points",
                "5",
                "--out",
                str(figure),
            ]
        )
        == 0
    )
    first, last = json.loads((result.folder / "landscape.json").read_text())["tasks"]
    assert (first["task"], last["task"]) == (1, 3)
    assert first["losses"][2] < min(first["losses"][0], first["losses"][4])
    assert figure.read_bytes().startswith(b"\x89PNG")
    assert "Loss landscape" in result.report.read_text()


@pytest.mark.parametrize(
    ("benchmark", "classes", "backbone"),
    [("imagenet100", trees.IMAGENET_100, None), ("imagenet1000", trees.THOUSAND, "pooled-cnn")],
    ids=["100", "1000"],
)
def test_imagenet_runs_whole_and_says_that_it_generated_the_corruptions(
    benchmark, classes, backbone, tmp_path
):
    root = trees.imagenet(tmp_path / "imagenet", classes, train=1)
    result = unswayed.run(
        benchmark,
        "shape-texture",
        data=root,
        scale="smoke",
        backbone=backbone,
        out=tmp_path / "run",
        quiet=True,
    )
    assert result.record["details"]["task_sizes"] == [len(classes) // 2] + [len(classes) // 10] * 5
    page = result.report.read_text()
    assert "<b>generated</b> from 10" in page
    assert ("not in the published order" in page) == (benchmark == "imagenet1000")


def test_a_truncated_image_is_named_before_training(tmp_path):
    root = trees.imagenet(tmp_path / "imagenet", train=1)
    damaged = next(root.glob("train/n02490219/*"))
    damaged.write_bytes(damaged.read_bytes()[:300])
    with pytest.raises(UnswayedError, match=damaged.name):
        unswayed.run("imagenet100", "ccil", data=root, scale="smoke", out=tmp_path / "run")
    assert not (tmp_path / "run" / "config.json").exists()


def test_cifar100_c_and_a_run_as_the_reference(tmp_path):
    images = torch.stack([torch.from_numpy(trees.pixels_of(c, 32, 32)) for c in range(100)])
    dataset = TensorDataset(images.permute(0, 3, 1, 2), torch.arange(100))
    published = {"split": [6, 2], "corruptions": trees.cifar100_c(tmp_path)}

    def run(name, **benchmark):
        return unswayed.run(
            "cifar100", "finetune", data=(dataset, dataset), scale="smoke", backbone="pooled-cnn",
            config={"benchmark": benchmark}, out=tmp_path / name, quiet=True,
        )  # fmt: skip

    first = run("first", **published)
    assert len(first.record["details"]["corruptions"]["errors"]) == 15
    again = run("again", **published, reference=str(first.folder))
    assert again.metrics["normalised_corruption_error"] == pytest.approx(100)
    assert "finetune on cifar100" in again.report.read_text()
    with pytest.raises(UnswayedError, match="no errors on generated corruptions"):
        run("mixed", reference=str(first.folder))
