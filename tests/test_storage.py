"""Stored files that are damaged, or that an earlier release wrote."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import pytest

from unswayed import UnswayedError, storage
from unswayed.cli import main

RUN = "run biased-mnist --method er --scale smoke --set method.buffer=8 --device cpu --out run"
REPORT = "report run --out report.html"


@pytest.mark.parametrize(
    ("file", "key", "command"),
    [
        ("model/history.json", "current", "history model"),
        ("model/history.json", "versions.0.number", "rollback model"),
        ("run/model/model.json", "classes", "predict run run/samples.png"),
        ("run/model/model.json", "mean", "predict run run/samples.png"),
        ("run/config.json", "data", RUN),
        ("run/config.json", "settings.run.method", RUN),
        ("run/results.json", "metrics", REPORT),
        ("run/results.json", "settings.benchmark", REPORT),
        ("run/results.json", "curves.0.task", REPORT),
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
