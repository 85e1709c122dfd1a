"""What earlier releases stored still opens whole. Never regenerate a folder of stored/: add one.

Release 0.1.0 wrote format-1/. `run` is ER on Biased MNIST, stopped after two tasks. `model` learned
`digits(0, 1)` and then `digits(2)`. answers.json has each one's logits for `IMAGES` at the time.

Release 0.2.0 wrote format-1-timm/, with its random layer narrowed to 128 to keep the files small.
`model` imported a timm `test_vit` of 0 and 1, and `fine-tuned` is iCaRL. Both learned `wide(0, 1)`
and then `wide(2)`. `run` is `analytic` on Biased MNIST, stopped after one task.

format-2-plain/ has format-1/'s `model`, from before embeddings had inner layers or views.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

import unswayed
from unswayed.cli import main
from unswayed.data.published import mnist_sample

STORED = Path(__file__).with_name("stored")
RUN = "run biased-mnist --method er --scale smoke --set method.buffer=8 --device cpu".split()  # noqa: SIM905
FLOAT32 = {"training": {"precision": "float32"}}
IMAGES = mnist_sample().test[:12].images().expand(-1, 3, -1, -1)


def backbone():
    """A narrow one, as the default method's statistics grow with the square of its width."""
    return nn.Sequential(nn.Conv2d(3, 2, 7, stride=7), nn.Flatten(), nn.Linear(32, 6))


def digits(*classes):
    train = mnist_sample().train
    chosen = train[torch.isin(train.labels, torch.tensor(classes))][: 40 * len(classes)]
    # Format 1 took every image for an object of its own.
    rows = zip(chosen.images(), chosen.labels, chosen.rows.tolist(), strict=True)
    return [{"image": image, "label": label, "object": row} for image, label, row in rows]


@pytest.fixture(params=["format-1", "format-2-plain"])
def stored(request, tmp_path):
    return Path(shutil.copytree(STORED / request.param, tmp_path / "stored"))


@pytest.fixture
def timm_stored(tmp_path):
    return Path(shutil.copytree(STORED / "format-1-timm", tmp_path / "stored"))


def widened(images):
    return [Image.fromarray(np.pad(image[0].numpy(), ((0, 0), (0, 12)))) for image in images]


def wide(*classes):
    train = mnist_sample().train
    return [(p, str(c)) for c in classes for p in widened(train[train.labels == c][:60].images())]


def assert_answers(classifier, stored, name):
    expected = json.loads((stored / "answers.json").read_text())[name]
    assert_close(classifier(IMAGES).logits, torch.tensor(expected), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("stored", ["format-1"], indirect=True)
def test_a_stored_run_predicts_reports_and_resumes(stored, capsys):
    run = stored / "run"
    before = unswayed.Result.read(run)
    assert_answers(unswayed.load_model(run), stored, "run")
    assert main(["report", str(run), "--out", str(stored / "again.html")]) == 0
    assert f"{before.metrics['unbiased_accuracy']:.2f}" in (stored / "again.html").read_text()

    assert main([*RUN, "--out", str(run)]) == 0
    assert "Resuming in task 2." in capsys.readouterr().err
    after = unswayed.Result.read(run)
    assert after.finished
    assert after.accuracy_matrix[:2] == before.accuracy_matrix


def test_a_stored_model_predicts_at_every_version(stored, capsys):
    model = stored / "model"
    assert_answers(unswayed.load_model(model, backbone()), stored, "version 2")
    assert main(["history", str(model)]) == 0
    assert "2 (current)" in capsys.readouterr().out
    assert main(["rollback", str(model)]) == 0
    assert_answers(unswayed.load_model(model, backbone()), stored, "version 1")


def test_a_stored_model_goes_on_as_if_it_had_kept_every_embedding(stored):
    learner = unswayed.Learner.load(stored / "model", backbone=backbone(), quiet=True)
    assert learner.learn(digits(2)).images == 0
    update = learner.learn(digits(3))
    assert [change.before is not None for change in update.classes] == [True] * 3 + [False]
    learner.save(stored / "model")

    module = nn.Sequential(*unswayed.load_model(stored / "model", backbone()).backbone.blocks)
    today = unswayed.Learner(backbone=module, size=28, config=FLOAT32, quiet=True)
    # Until a rebuild, it keeps its plain embedding and its random layer.
    fixed = today._state.fixed | {"expansion": learner._state.fixed["expansion"]}
    today._state = replace(
        today._state, spec=replace(today._state.spec, embedding=None), fixed=fixed
    )
    for classes in ((0, 1), (2,), (3,)):
        today.learn(digits(*classes))
    logits = (each.classifier(IMAGES).logits for each in (learner, today))
    assert_close(*logits, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize("name", ["model", "fine-tuned"])
def test_a_model_of_release_0_2_answers_as_it_did_learns_and_rolls_back(timm_stored, name):
    def assert_answers_of(version):
        expected = json.loads((timm_stored / "answers.json").read_text())[f"{name} {version}"]
        found = unswayed.Learner.load(model).predict(widened(IMAGES), exact=True)
        assert [p.label for p in found] == [label for label, _ in expected]
        assert [p.confidence for p in found] == pytest.approx([c for _, c in expected], abs=1e-3)

    model = timm_stored / name
    assert_answers_of(2)
    with unswayed.Learner.editing(model, quiet=True) as learner:
        assert learner.learn(wide(0, 2)).images == 0
        assert all(change.before is not None for change in learner.learn(wide(3)).classes[:3])
        learner.rename("0", "zero")
    assert unswayed.load_model(model).classes == ("zero", "1", "2", "3")
    (model / "history.json").unlink()
    for version in (2, 1):
        assert main(["rollback", str(model)]) == 0
        assert_answers_of(version)


def test_format_1s_sums_take_corrections_and_the_way_to_forget_works(timm_stored):
    def logits():
        return learner.classifier(IMAGES[..., :24, :24].repeat(1, 1, 2, 2)[..., :32, :32]).logits

    model, (image, _) = timm_stored / "model", wide(2)[0]
    learner = unswayed.Learner.load(model, quiet=True)
    assert learner.learn([(p, "two") for p, _ in wide(2)]).corrected == 60
    assert learner.classes == ("0", "1", "two")
    renamed = logits()
    learner = unswayed.Learner.load(model, quiet=True)
    learner.rename("2", "two")
    assert (renamed.argmax(1) == logits().argmax(1)).float().mean() > 0.8

    learner.learn(wide(3))
    assert learner.forget(classes="3").removed == 60
    for request in ({"images": image}, {"classes": "two"}, {"update": 2}):
        with pytest.raises(unswayed.UnswayedError, match="rebuild MODEL --data"):
            learner.forget(**request)
    learner.rebuild(data=[wide(0, 1, 2)])
    learner.save(model)
    learner.prune(model, keep=1)
    assert learner.forget(image).removed == 1
    assert not learner.classifier.inputs.tones.plain_decoding
    learner.save(model)
    assert not list(model.glob("versions/*/*.safetensors"))


def test_a_lost_history_of_format_1_is_recovered(timm_stored, capsys):
    model = timm_stored / "model"
    expected = unswayed.load_model(model).state_dict()
    (model / "history.json").unlink()
    assert main(["history", str(model)]) == 2
    assert "rollback MODEL --to" in capsys.readouterr().err
    assert main(["rollback", str(model), "--to", "2"]) == 0
    assert_close(unswayed.load_model(model).state_dict(), expected)


def test_an_analytic_run_of_release_0_2_resumes_from_its_sums(timm_stored):
    before = unswayed.Result.read(timm_stored / "run")
    options = {"scale": "smoke", "backbone": "pooled-cnn", "config": FLOAT32, "quiet": True}
    for stop in (2, None):
        after = unswayed.run(
            "biased-mnist", "analytic", out=before.folder, stop_after=stop, **options
        )
    assert after.finished
    assert after.accuracy_matrix[0] == before.accuracy_matrix[0]
    assert after.accuracy_matrix[1][0] > before.accuracy_matrix[0][0] / 2
