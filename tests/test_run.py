"""`unswayed.run` and the command, as users meet them."""

import errno
import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from streams import assert_same_state
from torch import nn

import unswayed
from unswayed import UnswayedError, storage
from unswayed.benchmarks.biased_mnist import BiasedMnist
from unswayed.catalog import BENCHMARKS, METHODS
from unswayed.cli import main
from unswayed.data.published import mnist_sample
from unswayed.experiment.settings import Settings
from unswayed.training import loop

SMOKE = ["run", "biased-mnist", "--method", "finetune", "--scale", "smoke", "--device", "cpu"]


def smoke(out, method="finetune", **options):
    return unswayed.run(
        "biased-mnist", method, scale="smoke", out=out, device="cpu", quiet=True, **options
    )


def contents(folder):
    return {p.name: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("run"), config={"training": {"precision": "float32"}})


def test_a_run_folder_holds_what_is_documented(finished):
    assert set(contents(finished.folder)) == {
        "config.json", "log.jsonl", "checkpoint.safetensors", "model.json", "weights.safetensors",
        "samples.png", "results.json", "report.html",
    }  # fmt: skip
    assert finished.record["seconds"] > 0
    assert finished.record["versions"]["torch"] == torch.__version__
    log = [json.loads(line) for line in (finished.folder / "log.jsonl").read_text().splitlines()]
    assert [entry["event"] for entry in log] == ["epoch", "evaluation"] * 10


def test_the_saved_model_is_the_one_that_was_scored(finished):
    test = BiasedMnist(BiasedMnist.Config(**finished.record["settings"]["benchmark"]), None).test
    model = unswayed.load_model(finished.folder)
    right = model(test.images()).logits.argmax(1) == test.labels
    assert 100 * right.double().mean() == pytest.approx(finished.metrics["final_accuracy"])
    assert model.classes == tuple("0123456789")


def test_the_same_run_returns_its_result_and_others_are_refused(finished):
    before, same = contents(finished.folder), {"training": {"precision": "float32"}}
    assert smoke(finished.folder, config=same) == finished
    digits = mnist_sample()
    data = [
        list(zip(e[:800].images(), e[:800].labels, strict=True))
        for e in (digits.train, digits.test)
    ]
    for changes, message in [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"bias": 0.5}, "benchmark.bias is 0.85 there and 0.5 here"),
        ({"method": "er"}, "method is 'finetune' there and 'er' here"),
        ({"debias": True}, "debiasing"),
        ({"data": data}, "other images"),
    ]:
        with pytest.raises(UnswayedError, match=message):
            smoke(finished.folder, config=same, **changes)
    assert contents(finished.folder) == before


def test_stopping_early_and_carrying_on_equals_one_run(tmp_path):
    torch.manual_seed(3)
    expected_draw = torch.rand(1)
    torch.manual_seed(3)
    partial = smoke(tmp_path / "parts", "er", stop_after=3)
    assert torch.rand(1) == expected_draw, "the caller's random state was disturbed"
    assert (partial.finished, len(partial.accuracy_matrix)) == (False, 3)
    assert "stopped after 3 of 10" in partial.report.read_text()
    parts, whole = smoke(tmp_path / "parts", "er"), smoke(tmp_path / "whole", "er")
    assert parts.finished
    assert parts.metrics == whole.metrics != smoke(tmp_path / "other", "er", seed=1).metrics
    assert_same_state(*(unswayed.load_model(result.folder) for result in (parts, whole)))


def test_joint_training_is_one_model_for_all_tasks(tmp_path):
    result = smoke(tmp_path, "joint", epochs=4)
    assert (len(result.accuracy_matrix), result.finished) == (1, True)
    assert result.metrics["unbiased_accuracy"] == result.metrics["final_accuracy"] > 50


def test_a_users_own_backbone(tmp_path):
    backbone = nn.Sequential(
        nn.Conv2d(3, 4, 5, 4), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.Linear(144, 8)
    )
    before = {name: tensor.clone() for name, tensor in backbone.state_dict().items()}
    result = smoke(tmp_path, "lwp", backbone=backbone, stop_after=2)
    assert_same_state(backbone, before)
    assert unswayed.load_model(result.folder, backbone)(torch.rand(1, 3, 28, 28)).logits.shape == (
        1,
        10,
    )
    with pytest.raises(UnswayedError, match="backbone=module"):
        unswayed.load_model(result.folder)
    with pytest.raises(UnswayedError, match="must turn N×3×28×28 images"):
        smoke(tmp_path / "unfit", backbone=nn.Conv2d(1, 4, 3))


@pytest.mark.parametrize("scale", ["smoke", "small", "paper"])
@pytest.mark.parametrize("benchmark", BENCHMARKS.entries)
def test_every_preset_resolves_for_every_method_that_suits_it(benchmark, scale):
    for method in map(METHODS.load, METHODS.entries):
        if BENCHMARKS.load(benchmark).kind in method.unsuited:
            with pytest.raises(UnswayedError, match="cannot run on"):
                Settings.resolve(benchmark, method, scale, 0, {})
        else:
            settings = Settings.resolve(benchmark, method, scale, 0, {})
            assert settings.differences(json.loads(json.dumps(settings.to_json()))) == []


def test_flags_lie_over_set_over_the_file_over_the_preset(tmp_path):
    config = tmp_path / "windows.toml"
    config.write_bytes(
        b"\xef\xbb\xbf[training]\r\nlearning_rate = 2e-3\r\nbatch_size = 8\r\nepochs = 9\r\n"
    )
    sets = ["--set", "training.batch_size=16", "--set", "training.optimiser=sgd"]
    arguments = ["--config", str(config), *sets, "--epochs", "1", "--stop-after", "1"]
    assert main([*SMOKE, "--out", str(tmp_path / "run"), *arguments]) == 0
    training = storage.read_json(tmp_path / "run/results.json")["settings"]["training"]
    names = ("weight_decay", "learning_rate", "batch_size", "optimiser", "epochs")
    assert [training[name] for name in names] == [5e-4, 2e-3, 16, "sgd", 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "lwpp"], "no method 'lwpp'. Did you mean 'lwp'?"),
        (["--backbone", "resnet-18"], "Did you mean 'resnet18'?"),
        (["--scale", "huge"], "no scale 'huge'"),
        (
            ["--bias", "1.5"],
            "benchmark.bias cannot be 1.5. Input should be less than or equal to 1",
        ),
        (["--bias", "nan"], "benchmark.bias cannot be nan"),
        (["--steps", "5"], "no benchmark setting 'steps'"),
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--data", "."], "does not hold a readable copy of MNIST"),
        (["--config", "none.toml"], "Cannot read none.toml"),
        (["--set", "training.epoch=2"], "Did you mean 'epochs'?"),
        (["--set", "trainig.epochs=2"], "Did you mean 'training'?"),
        (["--epochs", "0"], "training.epochs cannot be 0"),
        (["--stop-after", "0"], "--stop-after cannot be 0"),
        (["--device", "tpu"], "no device 'tpu'"),
        (["--method", "lwp", "--set", "method.split=9"], "only at layers 0, 1, 2, 3, 4"),
        (["--method", "ccil"], "cannot run on biased-mnist: it separates new classes"),
        (["--method", "hal", "--set", "method.buffer=5"], "buffer"),
        (["--set", "debiasing.styles=paintings"], "paintings folder go together"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_writes_nothing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    assert main([*SMOKE, *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == []


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(UnswayedError, match="not a run's"):
        smoke(tmp_path)
    assert contents(tmp_path) == {"results.json": b"mine"}


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b""],
    ids=["truncated", "one bit", "empty"],
)
def test_a_damaged_checkpoint_is_named_and_kept(damage, tmp_path):
    smoke(tmp_path, stop_after=1)
    checkpoint = tmp_path / "checkpoint.safetensors"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    before = contents(tmp_path)
    with pytest.raises(UnswayedError, match=r"checkpoint.safetensors is damaged .* delete it"):
        smoke(tmp_path)
    assert contents(tmp_path) == before


def test_files_from_a_later_release_ask_for_an_upgrade(finished, tmp_path):
    shutil.copytree(finished.folder / "model", tmp_path / "model")
    path = tmp_path / "model/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(UnswayedError, match="Upgrade Unswayed"):
        unswayed.load_model(tmp_path)


class Diverging(unswayed.Method):
    def step(self, batch, step):
        poison = torch.nan if self.old_classes and step.epoch else 1
        step.descend(self.optimiser, poison * self.objective(batch))


def test_a_nan_loss_stops_the_run_and_spares_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(UnswayedError, match=r"NaN or infinite in task 2. The last good checkpoint"):
        smoke(tmp_path, Diverging, epochs=2)
    tensors, position = storage.read_tensors(tmp_path / "checkpoint.safetensors")
    assert (position["task"], position["step"]) == (1, 2)
    assert all(tensor.isfinite().all() for tensor in tensors.values())


def test_a_nan_loss_is_named_between_checkpoints(tmp_path):
    with pytest.raises(UnswayedError, match=r"'loss' became nan in task 2. Try a lower"):
        smoke(tmp_path, Diverging, epochs=2)


def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    smoke(tmp_path, stop_after=1)
    before = contents(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(UnswayedError, match="No space left"):
            smoke(tmp_path, stop_after=2)
    assert contents(tmp_path) | {"log.jsonl": b""} == before | {"log.jsonl": b""}


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["run", "--help"]])
def test_help_and_list_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "unswayed", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "tyro" in imported
    assert "torch" not in imported
    assert "method" in done.stdout.lower()
