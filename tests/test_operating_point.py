"""Unknown inputs, ranked answers, priors and a recall to hold, on Gaussian classes."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_analytic import SIDE, blobs
from test_edits import command, kinds, write  # noqa: F401
from torch import nn

from unswayed import Learner, UnswayedError
from unswayed.analytic.novelty import conformal_threshold
from unswayed.analytic.operating_point import OperatingPoint


def items(examples):
    """Each image is an object of its own."""
    rows = zip(examples.images(), examples.labels.tolist(), strict=True)
    return [{"image": x, "label": f"c{y}", "object": str(x.sum()) + str(x[0])} for x, y in rows]


def taught(counts, noise, seed=1):
    learner = Learner(backbone=nn.Flatten(), size=SIDE, quiet=True, device="cpu")
    learner.learn(items(blobs(counts, noise, seed)))
    return learner


def shares(learner, counts, noise, what, seed=7):
    found = learner.predict(blobs(counts, noise, seed).images())
    return np.mean([what(p) for p in found])


def test_the_conformal_threshold_by_hand():
    values = torch.arange(39.0)
    assert [conformal_threshold(values, torch.ones(39), s) for s in (0.1, 0.05, 0.001)] == [
        35,
        37,
        38,
    ]
    weights = torch.cat([torch.ones(37), torch.tensor([0.1, 0.1])])
    assert conformal_threshold(values, weights, 0.05) == 36


@given(st.lists(st.floats(0.01, 0.3), min_size=1, max_size=3), st.integers(1, 4))
def test_priors_keep_what_was_stated_and_add_up_to_one(stated, others):
    classes = [str(number) for number in range(len(stated) + others)]
    found = OperatingPoint(dict(zip(classes, stated, strict=False))).shares(classes)
    assert found.tolist() == pytest.approx(stated + others * [(1 - sum(stated)) / others])


def test_an_extreme_prior_is_kept_and_a_later_class_gets_the_least():
    assert OperatingPoint({"a": 0.99}).shares("ab").tolist() == pytest.approx([0.99, 0.01])
    whole = OperatingPoint({"a": 0.66, "b": 0.33}).checked("ab", OperatingPoint())
    assert whole.checked("abc", whole).shares("abc").tolist() == pytest.approx([0.5, 0.25, 0.25])


@pytest.mark.parametrize("counts", [[200] * 3, [400]], ids=["three classes", "one class"])
def test_a_twentieth_of_known_images_are_marked_and_most_of_another_class(counts):
    known, marked = [1200 // len(counts)] * len(counts), []
    for seed in range(9 // len(counts)):  # one threshold alone is a point out
        learner = taught(counts, 1, seed)
        marked.append(shares(learner, known, 1, lambda p: p.unknown, 7 + seed))
    assert np.mean(marked) == pytest.approx(0.05, abs=0.02)
    assert shares(learner, [0] * 5 + [40] * 5, 1, lambda p: p.unknown) > 0.8
    learner.calibrate(unknown_rate=0.3)
    assert shares(learner, known, 1, lambda p: p.unknown) == pytest.approx(0.3, abs=0.06)


def test_a_model_that_cannot_tell_says_so():
    learner = taught([1, 1], 1)
    assert {p.unknown for p in learner.predict(blobs([2]).images())} == {None}
    with pytest.raises(UnswayedError, match="cannot tell unknown"):
        learner.calibrate(unknown_rate=0.1)
    tuned = Learner("finetune", nn.Flatten(), size=SIDE, quiet=True)
    tuned.learn(items(blobs([3, 3])), epochs=1)
    with pytest.raises(UnswayedError, match="no cross-validated scores"):
        tuned.calibrate(recall={"c0": 0.5})


def test_a_recall_is_held_through_updates_and_renaming_and_in_the_export(tmp_path):
    def recall(name):
        return shares(learner, [1500], 4, lambda p: p.label == name)

    learner = taught([200] * 3, 4)
    assert recall("c0") < 0.84  # outside the band below
    assert learner.calibrate(recall={"c0": 0.9}).classes[0].after == pytest.approx(90, abs=1)
    assert recall("c0") == pytest.approx(0.9, abs=0.06)  # three deviations, for 200 images
    learner.rename("c0", "good")
    learner.learn(items(blobs([0, 0, 0, 200], 4, seed=3)))
    learner.save(tmp_path)
    learner = Learner.load(tmp_path, backbone=nn.Flatten())
    assert recall("good") == pytest.approx(0.9, abs=0.06)
    learner.export(tmp_path / "model.onnx")
    images = blobs([50] * 4, 4, seed=8).images()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    labels = session.run(["logits"], {"images": images.numpy()})[0].argmax(1)
    assert [learner.classes[label] for label in labels] == [
        p.label for p in learner.predict(images)
    ]

    learner.forget(classes="good")
    learner.save(tmp_path)
    assert not [path for path in tmp_path.rglob("*.json") if "good" in path.read_text()]


def test_true_priors_raise_accuracy_and_keep_confidence_honest():
    def figures():
        found = learner.predict(test.images())
        hits = [p.label == f"c{label}" for p, label in zip(found, test.labels, strict=True)]
        return np.mean(hits), np.mean([p.confidence for p in found])

    learner, test = taught([200] * 3, 4), blobs([1600, 200, 200], 4, seed=7)
    before, _ = figures()
    learner.calibrate(priors={"c0": 0.8})
    accuracy, confidence = figures()
    assert accuracy > max(before, 0.8) + 0.04
    assert confidence == pytest.approx(accuracy, abs=0.04)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"priors": {"c9": 0.5}}, "c9"),
        ({"priors": {"c0": 0.6, "c1": 0.4}}, "leave something for c2"),
        ({"priors": {"c0": 0.2, "c1": 0.2, "c2": 0.2}}, "add up to 1"),
        ({"recall": {"c0": 95}}, "such as 0.95"),
        ({"unknown_rate": float("nan")}, "such as 0.95"),
        ({"recall": {"c0": 0.5, "c1": 0.5}}, "Only one"),
        ({"recall": {"c0": 0.95}}, "takes 19 measured images of c0, and there are 8"),
    ],
)
def test_what_cannot_be_set_is_refused(point, message):
    with pytest.raises(UnswayedError, match=message):
        taught([8] * 3, 1).calibrate(**point)


def test_the_commands(command, tmp_path, capsys):  # noqa: F811
    def printed(*words):
        assert command(*words) == 0
        return capsys.readouterr().out

    model, data = tmp_path / "model", write(tmp_path / "data", kinds("abc", 20))
    image = next(data.glob("a/*"))
    printed("learn", model, data)
    plain = json.loads(printed("predict", model, image, "--json"))
    assert (plain["unknown"], "top" in plain) == (False, False)
    top = json.loads(printed("predict", model, image, "--json", "--top", 9))["top"]
    assert top[0] == {"label": "a", "confidence": plain["confidence"]}
    assert sum(entry["confidence"] for entry in top) == pytest.approx(1, abs=1e-5)
    cells = printed("predict", model, image, "--top", 2).rstrip().split("\t")
    assert [cells[1], cells[3], cells[4], len(cells)] == ["a", "known", top[1]["label"], 6]
    printed("calibrate", model, "--prior", "a=0.001", "--unknown-rate", 0.2)
    assert (
        json.loads(printed("predict", model, image, "--json"))["confidence"] < plain["confidence"]
    )
    printed("calibrate", model, "--reset")
    assert json.loads(printed("predict", model, image, "--json")) == plain
