"""What earlier releases stored still opens whole. Never regenerate a folder of stored/: add one.

Release 0.1.0 wrote format-1/. `run` is ER on Biased MNIST, stopped after two tasks. `model` learned
`digits(0, 1)` and then `digits(2)`. answers.json has each one's logits for `IMAGES` at the time.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

import unswayed
from unswayed import storage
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
    return TensorDataset(chosen.images(), chosen.labels)


@pytest.fixture(params=range(1, storage.FORMAT + 1))
def stored(request, tmp_path):
    return Path(shutil.copytree(STORED / f"format-{request.param}", tmp_path / "stored"))


def assert_answers(classifier, stored, name):
    expected = json.loads((stored / "answers.json").read_text())[name]
    assert_close(classifier(IMAGES).logits, torch.tensor(expected), atol=1e-3, rtol=1e-3)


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


def test_a_stored_model_goes_on_as_if_made_today(stored):
    learner = unswayed.Learner.load(stored / "model", backbone=backbone(), quiet=True)
    assert learner.learn(digits(2)).images == 0
    update = learner.learn(digits(3))
    assert [change.before is not None for change in update.classes] == [True] * 3 + [False]
    learner.save(stored / "model")

    module = nn.Sequential(*unswayed.load_model(stored / "model", backbone()).backbone.blocks)
    today = unswayed.Learner(backbone=module, size=28, config=FLOAT32, quiet=True)
    for classes in ((0, 1), (2,), (3,)):
        today.learn(digits(*classes))
    logits = (each.classifier(IMAGES).logits for each in (learner, today))
    assert_close(*logits, atol=1e-2, rtol=1e-2)
