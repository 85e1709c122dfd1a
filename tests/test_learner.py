"""`unswayed.Learner`, and the commands that keep a model folder."""

import errno
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from PIL import Image
from streams import CLASSES, assert_same_state, patterns
from torch import nn

import unswayed
from unswayed import Learner, UnswayedError, UpdateRefused, storage
from unswayed.catalog import METHODS
from unswayed.cli import main
from unswayed.learner.history import History

ROWS, COLUMNS, CHEQUERS, PLAIN = CLASSES
TRAINED = {"training": {"epochs": 8, "batch_size": 16, "learning_rate": 0.02}}
PROBES = patterns(torch.arange(40) % 4, seed=99)


def write(folder, counts, seed=0, first=0):
    """Class folders. An image depends only on its class, the seed and its number."""
    for name, count in counts.items():
        label = CLASSES.index(name)
        images = patterns(torch.full((100,), label), seed=10 * seed + label)
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + count):
            Image.fromarray(images[number].permute(1, 2, 0).numpy()).save(
                folder / name / f"{number}.png"
            )
    return folder


def backbone():
    torch.manual_seed(0)
    blocks = [
        nn.Sequential(nn.Conv2d(n, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        for n in (3, 16, 16)
    ]
    return nn.Sequential(*blocks)


def new_learner(method=None, config=TRAINED, **options):
    return Learner(method, backbone(), size=8, config=config, quiet=True, device="cpu", **options)


def by_name(learner):
    """Its probabilities, with the classes in one order."""
    order = sorted(range(len(learner.classes)), key=learner.classes.__getitem__)
    return learner.classifier(PROBES).logits.softmax(1)[:, order]


def accuracy(learner, names=CLASSES):
    truth = [CLASSES[i % 4] for i in range(len(PROBES))]
    hits = [p.label == t for p, t in zip(learner.predict(PROBES), truth, strict=True) if t in names]
    return sum(hits) / len(hits)


def test_updates_in_any_order_and_in_parts_equal_one_update(tmp_path):
    at_once, in_steps = new_learner(), new_learner()
    at_once.learn(write(tmp_path / "all", {ROWS: 70, COLUMNS: 12, CHEQUERS: 30, PLAIN: 2}))
    in_steps.learn(write(tmp_path / "a", {PLAIN: 2, ROWS: 3}))
    in_steps.learn(write(tmp_path / "b", {COLUMNS: 12, CHEQUERS: 30}))
    in_steps.save(tmp_path / "model")
    in_steps = Learner.load(tmp_path / "model", backbone=backbone(), quiet=True, device="cpu")
    update = in_steps.learn(write(tmp_path / "c", {ROWS: 67}, first=3))
    assert in_steps.classes == (PLAIN, ROWS, CHEQUERS, COLUMNS)
    assert [(c.new, c.images, c.held_out) for c in update.classes] == [
        (False, 0, 2), (False, 67, 70), (False, 0, 30), (False, 0, 12),
    ]  # fmt: skip
    torch.testing.assert_close(by_name(in_steps), by_name(at_once), atol=1e-3, rtol=0)
    assert accuracy(in_steps) > 0.8
    assert not in_steps.holds_images


@pytest.mark.parametrize("method", ["analytic", "er"])
def test_the_same_images_are_not_counted_twice(method, tmp_path):
    learner, data = new_learner(method), write(tmp_path / "data", {ROWS: 20, COLUMNS: 20})
    shutil.copy(data / ROWS / "0.png", data / ROWS / "copy.png")
    assert "again: 1." in learner.learn(data).notes[0]
    before = by_name(learner)
    update = learner.learn(data.rename(tmp_path / "renamed"))
    assert (update.images, update.notes) == (
        0,
        ("Repeated images, which were not counted again: 41.",),
    )
    assert by_name(learner).equal(before)
    assert learner.learn(write(tmp_path / "more", {ROWS: 23})).images in (2, 3)


def test_the_users_own_split_is_measured_on_and_never_learned(tmp_path):
    plain, split = new_learner(), new_learner()
    plain.learn(write(tmp_path / "data/train", {ROWS: 20, COLUMNS: 20}))
    write(tmp_path / "data/val", {ROWS: 7, PLAIN: 2}, seed=1)
    shutil.move(
        write(tmp_path / "wrong", {COLUMNS: 1}, seed=2) / COLUMNS / "0.png",
        tmp_path / "data/val/rows/x.png",
    )
    shutil.copy(tmp_path / "data/train/rows/0.png", tmp_path / "data/val/rows/leak.png")
    update = split.learn(tmp_path / "data")
    rows = update.classes[split.classes.index(ROWS)]
    assert (rows.images, rows.held_out, rows.after) == (20, 8, 87.5)
    assert "training images too: 1." in update.notes[-3]
    assert update.notes[-2].endswith("only held-out images: plain.")
    assert update.notes[-1].startswith("Altered views")
    assert by_name(split).argmax(1).equal(by_name(plain).argmax(1))


def test_an_update_that_forgets_too_much_changes_nothing(tmp_path):
    learner = new_learner("finetune")
    learner.learn(write(tmp_path / "old", {ROWS: 40, COLUMNS: 40}))
    before, new = by_name(learner), write(tmp_path / "new", {CHEQUERS: 40, PLAIN: 40})
    with pytest.raises(UpdateRefused, match="the limit is 5") as refusal:
        learner.learn(new, max_forgetting=5)
    assert [change.before for change in refusal.value.update.classes] == [100, 100, None, None]
    assert by_name(learner).equal(before)
    assert learner.learn(new).forgetting == refusal.value.update.forgetting > 50
    assert learner.holds_images


@pytest.mark.parametrize("name", [name for name in METHODS.entries if name != "joint"])
def test_every_method_carries_on_from_its_folder_as_from_memory(name, tmp_path):
    config = {
        "method": METHODS.load(name).by_scale.get("smoke", {}),
        "training": {"epochs": 1, "batch_size": 8},
    }
    first = write(tmp_path / "first", {ROWS: 10, COLUMNS: 10})
    second = write(tmp_path / "second", {CHEQUERS: 10, PLAIN: 10})
    kept = new_learner(name, config)
    kept.learn(first)
    kept.save(tmp_path / "model")
    shutil.rmtree(first)
    loaded = Learner.load(tmp_path / "model", backbone=backbone(), quiet=True, device="cpu")
    assert loaded.learn(second) == kept.learn(second)
    assert_same_state(loaded.classifier, kept.classifier)
    loaded.save(tmp_path / "model")
    served = unswayed.load_model(tmp_path / "model", backbone())
    torch.testing.assert_close(
        served(PROBES).logits, kept.classifier(PROBES).logits, atol=1e-3, rtol=1e-3
    )


def test_exemplars_outlive_the_folders_that_they_came_from(tmp_path):
    learner = new_learner("icarl")
    for names in ((ROWS, COLUMNS), (CHEQUERS,), (PLAIN,)):
        learner.learn(write(tmp_path / "data", dict.fromkeys(names, 30)))
        shutil.rmtree(tmp_path / "data")
    assert accuracy(learner) > 0.9
    with pytest.raises(
        UnswayedError, match="learns only new classes, and the model already has rows"
    ):
        learner.learn(write(tmp_path / "data", {ROWS: 5}, seed=1))


def test_imported_weights_teach_from_the_first_step_and_what_is_unmeasured_is_said(tmp_path):
    # A backbone that is trained hard on two patterns maps the plain one onto them.
    gently = TRAINED["training"] | {"learning_rate": 2e-4, "head_rate_factor": 300}
    deployed = new_learner("finetune", {"training": gently})
    deployed.learn(write(tmp_path / "old", {ROWS: 40, COLUMNS: 40}))
    deployed.save(tmp_path / "deployed")
    new, results = write(tmp_path / "new", {CHEQUERS: 20, PLAIN: 20}), {}
    for method in ("finetune", "lwf", "analytic"):
        learner = new_learner(method, weights=tmp_path / "deployed")
        with pytest.raises(UpdateRefused, match="no held-out images of columns, rows"):
            learner.learn(new, max_forgetting=5)
        update = learner.learn(new, epochs=1)
        assert (update.unmeasured, update.forgetting) == ([COLUMNS, ROWS], None)
        results[method] = by_name(learner)
    assert not torch.allclose(results["lwf"], results["finetune"], atol=1e-3)
    assert accuracy(learner, (ROWS, COLUMNS)) > 0.9
    assert accuracy(learner, (CHEQUERS, PLAIN)) > 0.7


def test_a_class_in_another_unicode_form_is_the_same_and_a_near_miss_is_refused(tmp_path):
    def update(name, seed):
        data = write(tmp_path / str(seed), {ROWS: 3, COLUMNS: 3}, seed)
        (data / ROWS).rename(data / name)
        return learner.learn(data)

    learner = new_learner()
    update("caf\u00e9", seed=0)
    assert [(c.new, c.images) for c in update("cafe\u0301", seed=1).classes] == [(False, 3)] * 2
    with pytest.raises(UnswayedError, match="has the class 'café', and the data has 'Café'"):
        update("Café", seed=2)


def test_saving_never_drops_anothers_update(tmp_path):
    learner, model = new_learner(), tmp_path / "model"
    learner.learn(write(tmp_path / "a", {ROWS: 5, COLUMNS: 5}))
    learner.save(model)
    learner.save(model)
    rival = Learner.load(model, backbone=backbone(), quiet=True)
    for each, name in ((rival, PLAIN), (learner, CHEQUERS)):
        each.learn(write(tmp_path / name, {name: 5}))
    rival.save(model)
    with pytest.raises(UnswayedError, match="saving would drop it"):
        learner.save(model)
    assert len(History.read(model).versions) == 2
    assert len(list(model.glob("backbones/*"))) == 1


SCRATCH = ["--method", "er", "--backbone", "pooled-cnn", "--size", "16", "--device", "cpu"]


def learn(model, data, *options):
    return main(["learn", str(model), str(data), *SCRATCH, "--epochs", "1", *options])


def files(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock" and "unfinished" not in path.parts
    }


@pytest.fixture
def model(tmp_path):
    assert learn(tmp_path / "model", write(tmp_path / "first", {ROWS: 10, COLUMNS: 10})) == 0
    write(tmp_path / "second", {CHEQUERS: 10})
    write(tmp_path / "third", {PLAIN: 10})
    return tmp_path / "model"


def test_history_and_rollback(model, tmp_path, capsys):
    first = unswayed.load_model(model)
    (tmp_path / "second" / CHEQUERS).rename(tmp_path / "second" / "[bold]é:smile:")
    assert learn(model, tmp_path / "second") == 0
    shown = capsys.readouterr().out
    assert "[bold]é:smile:" in shown
    assert "version 2. This folder holds some of your images" in shown
    assert main(["rollback", str(model)]) == 0
    assert_same_state(unswayed.load_model(model), first)
    assert main(["rollback", str(model)]) == 2
    assert learn(model, tmp_path / "third") == 0
    assert unswayed.load_model(model).classes == (COLUMNS, ROWS, PLAIN)
    assert main(["rollback", str(model), "--to", "2"]) == 0
    capsys.readouterr()
    assert main(["history", str(model)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()[2:5]]
    assert [line[:2] for line in lines] == [["1", "–"], ["2", "(current)"], ["3", "1"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "lwf"], "was made with --method er"),
        (["--size", "32", "--seed", "4"], "--size 16 and --seed 0"),
        (["--set", "method.buffer=7"], "other settings"),
        (["--max-forgetting", "-1"], "at least 0"),
    ],
)
def test_a_mistake_leaves_the_model_as_it_was(model, options, message, tmp_path, capsys):
    before = files(model)
    assert learn(model, tmp_path / "second", *options) == 2
    assert message in capsys.readouterr().err
    assert files(model) == before


def test_a_model_from_before_a_setting_existed_still_learns(model, tmp_path):
    manifest = storage.read_json(path := model / "versions/1/manifest.json")
    del manifest["spec"]["settings"]["training"]["perturb"]
    storage.write_json(path, manifest)
    assert learn(model, tmp_path / "second") == 0


def test_bad_input_creates_nothing_and_other_folders_are_left_alone(tmp_path, capsys):
    data = write(tmp_path / "data", {ROWS: 3, COLUMNS: 3})
    (data / ROWS / "1.png").write_bytes(b"")
    assert learn(tmp_path / "model", data) == 2
    assert "1.png" in capsys.readouterr().err
    assert main(["rollback", str(tmp_path / "model")]) == 2
    assert not (tmp_path / "model").exists()
    assert learn(data, data) == 2
    assert "is not a model folder" in capsys.readouterr().err
    assert learn(tmp_path / "model", data, "--skip-unreadable") == 0


def test_a_full_disk_at_any_write_leaves_the_previous_version_whole(
    model, tmp_path, monkeypatch, capsys
):
    before, sync = files(model), os.fsync
    for writes in range(20):
        room = iter(range(writes))

        def fill_up(descriptor, room=room):
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", fill_up)
        if learn(model, tmp_path / "second") == 0:
            break
        assert files(model) == before
        assert learn(model, tmp_path / "second", "--max-forgetting", "-1") == 2
    assert writes > 4
    assert capsys.readouterr().err.count("Resuming") == writes - 1  # once there is a checkpoint
    assert History.read(model).current_number == 2


LAUNCH = """
import os, signal, sys, unswayed.cli, unswayed.storage as storage
write = storage.write_bytes
def write_unless_killed(path, content):
    if path.name == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)
    write(path, content)
storage.write_bytes = write_unless_killed
sys.exit(unswayed.cli.main(sys.argv[2:]))
"""


def launch(model, data, killed_at="never"):
    command = [sys.executable, "-c", LAUNCH, killed_at, "learn", model, data, "--epochs", "1"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_kill_leaves_the_previous_version_and_the_same_command_resumes(model, tmp_path, capsys):
    first, twin = unswayed.load_model(model), shutil.copytree(model, tmp_path / "twin")
    process = launch(model, tmp_path / "second", killed_at="history.json")
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert_same_state(unswayed.load_model(model), first)
    for folder in (model, twin):
        assert learn(folder, tmp_path / "second") == 0
    assert capsys.readouterr().err.count("Resuming") == 1
    assert_same_state(unswayed.load_model(model), unswayed.load_model(twin))
    assert not (model / "unfinished").exists()


def test_two_updates_at_once_lose_nothing(model, tmp_path):
    with History.locked(model):  # so that both have read version 1
        processes = [launch(model, tmp_path / name) for name in ("second", "third")]
        assert all("Waiting for another update" in p.stderr.readline() for p in processes)
    for process in processes:
        process.communicate()
        assert process.returncode == 0
    assert set(unswayed.load_model(model).classes) == set(CLASSES)
    assert [v["parent"] for v in storage.read_json(model / "history.json")["versions"]] == [
        None,
        1,
        2,
    ]
