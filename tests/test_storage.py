"""Stored files that are damaged, or that an earlier release wrote."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import pytest
from streams import CPU, assert_same_state, build, stream, train

from unswayed import UnswayedError, storage
from unswayed.catalog import METHODS
from unswayed.cli import main
from unswayed.migrations import migrate_tensors
from unswayed.training import Trainer

RUN = "run biased-mnist --method er --scale smoke --set method.buffer=8 --device cpu --out run"
REPORT = "report run --out report.html"


@pytest.mark.parametrize(
    ("file", "key", "command"),
    [
        ("model/history.json", "versions.0.images", "history model"),
        ("model/history.json", "versions.0.number", "rollback model"),
        ("run/model/model.json", "classes", "predict run run/samples.png"),
        ("run/model/model.json", "mean", "predict run run/samples.png"),
        ("run/config.json", "data", RUN),
        ("run/config.json", "settings.run.method", RUN),
        ("run/results.json", "metrics", REPORT),
        ("run/results.json", "settings.benchmark", REPORT),
        ("run/results.json", "curves.0.task", REPORT),
        ("run/results.json", "hardware.name", REPORT),
        ("run/results.json", "details", REPORT),
    ],
)
def test_a_missing_key_names_its_file(file, key, command, tmp_path, monkeypatch, capsys):
    stored = Path(__file__).with_name("stored") / "format-1"
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "stored"))
    *parents, last = key.split(".")
    content = place = json.loads(Path(file).read_text())
    for parent in parents:
        place = place[int(parent) if parent.isdigit() else parent]
    del place[last]
    Path(file).write_text(json.dumps(content))

    assert main(command.split()) == 2
    assert f"unswayed: {Path(file)} is damaged: it lacks {last!r}. " in capsys.readouterr().err


def test_what_was_read_still_acts_as_a_dict_and_survives_copying(tmp_path):
    storage.write_json(tmp_path / "a.json", {"a": [{"b": 1}]})
    read = storage.read_json(tmp_path / "a.json")
    for content in (read, copy.deepcopy(read), pickle.loads(pickle.dumps(read))):
        assert content == {"a": [{"b": 1}]}
        assert content.get("c") is None
        with pytest.raises(UnswayedError, match=r"a\.json is damaged: it lacks 'c'"):
            content["a"][0]["c"]


@pytest.mark.parametrize(
    ("name", "old_names"),
    [("ewc", {"fisher": "stiffness", "anchor": "rest"}), ("unswayed", {"cue_shifted": "fickle"})],
)
def test_a_checkpoint_with_the_keys_of_format_1_resumes_exactly(name, old_names, tmp_path):
    def method():
        method_class = METHODS.load(name)
        return build(method_class, method_class.by_scale.get("smoke"), epochs=1)

    tasks, path = stream("biased", per_task=16)[0], tmp_path / "checkpoint.safetensors"
    Trainer(method(), CPU, tmp_path, quiet=True).train(tasks, stop_after=1)
    tensors, notes = storage.read_tensors(path)
    for new, old in old_names.items():
        assert any(key.endswith(f".{new}") for key in tensors)
        tensors = {key.replace(f".{new}", f".{old}"): t for key, t in tensors.items()}
    storage.write_tensors(path, tensors, notes)
    assert_same_state(train(method(), tasks, tmp_path), train(method(), tasks, tmp_path / "whole"))


def test_migration_reaches_a_models_state_spares_a_backbone_and_is_idempotent():
    spared = {"classifier.backbone.springs.0.rest": 1, "springs.0.rest_of": 2}
    today = spared | {"method.springs.12.anchor": 3}
    assert migrate_tensors(spared | {"method.springs.12.rest": 3}) == today
    assert migrate_tensors(today) == today
