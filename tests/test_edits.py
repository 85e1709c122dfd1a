"""After any edits, a model answers as one that never saw the mistakes, and keeps no trace."""

import errno
import os
import random
import shutil
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import unswayed
from unswayed import Learner, UnswayedError, UpdateRefused, storage
from unswayed.cli import main
from unswayed.learner import history as histories
from unswayed.learner import transactions
from unswayed.learner.history import History
from unswayed.networks import named

ACTS = ("learn", "learn", "merge", "rename", "images", "class", "update", "rebuild")
KINDS = np.random.default_rng(0).normal(size=(6, 4, 4, 3))


@cache
def picture(number):
    """Of the kind `number` % 6, and hard enough that every training image moves the answers."""
    pixels = KINDS[number % 6] + 1.2 * np.random.default_rng(number).normal(size=(4, 4, 3))
    return Image.fromarray((128 + 25 * pixels).clip(0, 255).astype(np.uint8))


PROBES = torch.from_numpy(np.stack([picture(n) for n in range(9000, 9030)])).permute(0, 3, 1, 2)


def backbone():
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 16))


def new(method=None, **options):
    return Learner(method, backbone(), size=4, quiet=True, device="cpu", **options)


def load(folder):
    return Learner.load(folder, backbone=backbone(), quiet=True, device="cpu")


def kinds(names, count=8, start=0):
    """Image numbers and labels. Kind k is called by the kth letter."""
    return {6 * n + "abcdef".index(c): c for c in names for n in range(start, start + count)}


def write(folder, labels):
    for number, name in labels.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        picture(number).save(folder / name / f"photo-{number:04}.png")
    return folder


def items(labels):
    return [(picture(number), name) for number, name in labels.items()]


def answers(classifier):
    logits = classifier(PROBES).logits.softmax(1)
    return {name: logits[:, label] for label, name in enumerate(classifier.classes)}


def assert_as_if_only(classifier, labels):
    fresh = new()
    fresh.learn(items(labels))
    torch.testing.assert_close(answers(classifier), answers(fresh.classifier), atol=1e-3, rtol=0)


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


@pytest.fixture
def command(monkeypatch):
    """Runs the command line, with this file's backbone as the default one."""
    build = named.build_classifier

    def ours(_, inputs, head):
        return build(backbone(), inputs._replace(size=(4, 4)), head)

    monkeypatch.setattr(named, "build_classifier", ours)
    monkeypatch.setattr("unswayed.networks.saved.build_classifier", ours)
    return lambda *words: main(list(map(str, words)))


@pytest.fixture
def model(tmp_path, command):
    """Update 1 has a and b, and update 2 has c."""
    for name, labels in (("first", kinds("ab")), ("second", kinds("c"))):
        assert command("learn", tmp_path / "model", write(tmp_path / name, labels)) == 0
    return tmp_path / "model"


@pytest.mark.parametrize("seed", range(12))
def test_any_history_equals_learning_what_is_left(seed, tmp_path):
    dice, learner, folder = random.Random(seed), new(), tmp_path / "model"
    learner.learn(write(tmp_path / "start", first := kinds("abc")))
    log, step = {1: dict(first)}, 1  # by update, the labels that it gave

    def truth():
        return {number: name for labels in log.values() for number, name in labels.items()}

    def erase(numbers):
        for labels in log.values():
            for number in numbers:
                labels.pop(number, None)

    for turn in range(9):
        known, act = truth(), dice.choice(ACTS)
        names = sorted(set(known.values()))
        if act in ("learn", "merge"):
            given = {dice.randrange(90): dice.choice("abcde") for _ in range(10)}
            data = write(tmp_path / str(turn), given)
            if act == "merge":
                (site := new()).learn(data)
            update = learner.merge(site) if act == "merge" else learner.learn(data)
            log[step + 1] = {n: name for n, name in given.items() if known.get(n) != name}
            assert update.corrected == len(log[step + 1].keys() & known.keys())
        elif act == "rename":
            old = dice.choice(names)
            learner.rename(old, name := dice.choice([c for c in "abcdef" if c != old]))
            log = {
                u: {n: name if c == old else c for n, c in own.items()} for u, own in log.items()
            }
        elif act == "images":
            learner.forget(list(map(picture, chosen := dice.sample(sorted(known), 2))))
            erase(chosen)
        elif act == "class" and len(names) > 2:
            learner.forget(classes=(name := dice.choice(names)))
            erase([number for number in known if known[number] == name])
            log = {u: {n: c for n, c in own.items() if c != name} for u, own in log.items()}
        elif act == "update" and log[number := dice.choice(list(log))] and number > 1:
            learner.forget(update=number)
            earlier = {n for u, labels in log.items() if u < number for n in labels}
            erase(log.pop(number).keys() - earlier)
        elif act == "rebuild":
            learner.rebuild()
            firsts = {n: u for u, labels in reversed(log.items()) for n in labels}
            log = {u: {n: known[n] for n in known if firsts[n] == u} for u in log}
        else:
            continue
        step += 1
        if dice.random() < 0.5:
            learner.save(folder)
            learner = load(folder)
        assert_as_if_only(learner.classifier, truth())
    learner.save(folder)
    assert_as_if_only(unswayed.load_model(folder, backbone()), truth())


def test_a_correction_is_said_and_each_after_is_the_next_before(tmp_path):
    learner = new()
    first = learner.learn(items(kinds("abc") | {0: "b", 6: "b"}))
    second = learner.learn(write(tmp_path, {0: "a", 6: "a", 1: "b"}))
    assert (second.corrected, second.images) == (2, 2)
    assert "Corrected the labels of known images (2)" in " ".join(second.notes)
    third = learner.learn(items(kinds("a", start=8)))
    for earlier, later in ((first, second), (second, third)):
        assert [c.after for c in earlier.classes] == [c.before for c in later.classes]


def test_a_class_of_one_image_is_said_to_be_unmeasured():
    assert new().learn(items(kinds("ab") | kinds("c", 1))).unmeasured == ["c"]


def test_an_image_with_two_labels_at_once_takes_neither():
    learner = new()
    update = learner.learn([*items(kinds("ab")), (picture(0), "b")])
    assert "several labels" in " ".join(update.notes)
    assert_as_if_only(learner.classifier, {n: c for n, c in kinds("ab").items() if n})


def traces(folder, number):
    """The files that hold an image's name or embedding."""
    pixels = torch.from_numpy(np.array(picture(number))).permute(2, 0, 1)[None]
    classifier = unswayed.load_model(folder, backbone())
    embedding = classifier(pixels.expand(32, -1, -1, -1)).features[0].detach().half()
    marks = f"photo-{number:04}".encode(), embedding.numpy().tobytes()
    return [mark for mark in marks for content in contents(folder).values() if mark in content]


@pytest.mark.parametrize("how", ["file", "copy", "deleted folder", "class", "update"])
def test_forget_reaches_every_version(model, tmp_path, command, capsys, how):
    config = "--set", "training.precision=float32"
    shutil.rmtree(model)
    for name in ("first", "second"):
        assert command("learn", model, tmp_path / name, *config) == 0
    assert command("learn", model, write(tmp_path / "third", kinds("d"))) == 0
    assert command("rollback", model) == 0
    assert len(traces(model, 2)) == 2
    file = tmp_path / "second/c/photo-0002.png"
    words = {
        "file": [file],
        "copy": [shutil.copy(file, tmp_path / "copy.png")],
        "deleted folder": [tmp_path / "second"],
        "class": ["--class", "c"],
        "update": ["--update", 2],
    }[how]
    if how == "deleted folder":
        shutil.rmtree(tmp_path / "second")
    before = contents(model)
    assert command("forget", model, *words, "--dry-run") == 0
    assert "photo-0002.png" in capsys.readouterr().out.rpartition("Images to forget")[2]
    assert contents(model) == before

    assert command("forget", model, *words) == 0
    assert traces(model, 2) == []
    left = {n: c for n, c in kinds("c").items() if n != 2 and how in ("file", "copy")}
    for version, labels in ((3, kinds("abd") | left), (2, kinds("ab") | left), (1, kinds("ab"))):
        assert command("rollback", model, "--to", version) == 0
        fresh = new(config={"training": {"precision": "float32"}})
        fresh.learn(items(labels))
        ours = answers(unswayed.load_model(model))
        torch.testing.assert_close(ours, answers(fresh.classifier), atol=1e-3, rtol=0)


def test_forgetting_an_abandoned_update_keeps_what_was_learned_again(model, tmp_path, command):
    assert command("rollback", model) == 0
    assert command("learn", model, tmp_path / "second") == 0
    assert command("forget", model, "--update", 2) == 0
    assert unswayed.load_model(model).classes == ("a", "b", "c")


def test_a_class_leaves_no_name_though_an_image_was_corrected_out_of_it(model, tmp_path, command):
    (model / "versions/.notes").mkdir()
    data = write(tmp_path / "third/train", dict.fromkeys(kinds("d"), "SECRET"))
    write(tmp_path / "third/val", {99: "SECRET"})
    for folder in (data.parent, write(tmp_path / "fourth", {3: "a"})):
        assert command("learn", model, folder) == 0
    assert command("forget", model, "--class", "SECRET") == 0
    assert not any(b"SECRET" in content for content in contents(model).values())
    assert_as_if_only(unswayed.load_model(model), kinds("abc") | {3: "a"})


def test_a_classes_held_out_images_go_with_it_even_through_a_link(model, tmp_path, command):
    write(tmp_path / "third/train", kinds("d"))
    write(tmp_path / "third/val", {99: "d"})
    (tmp_path / "link").symlink_to(tmp_path / "third")
    assert command("learn", model, tmp_path / "link") == 0
    (tmp_path / "third/train/d/photo-0003.png").unlink()
    assert command("forget", model, tmp_path / "third/train") == 0
    assert not any(b"link" in content for content in contents(model).values())


def test_forgetting_a_class_spares_one_that_an_undone_join_put_in_it(model, command):
    for words in (("rename", "c", "a"), ("rollback", "--to", 1), ("forget", "--class", "a")):
        assert command(words[0], model, *words[1:]) == 0
    assert command("rollback", model, "--to", 2) == 0
    assert unswayed.load_model(model).classes == ("b", "c")


def test_a_stale_learner_cannot_bring_forgotten_images_back(model, command):
    stale = Learner.load(model, quiet=True)
    assert command("forget", model, "--class", "a") == command("rollback", model) == 0
    stale.rename("b", "z")
    with pytest.raises(UnswayedError, match="has not seen"):
        stale.save(model)


@pytest.mark.parametrize("method", ["finetune", "icarl"])
def test_a_fine_tuned_model_takes_ids_and_corrections_and_then_a_rebuild(method, tmp_path):
    learner, config = new(method), {"epochs": 1}
    first = learner.learn(write(tmp_path / "first", kinds("ab", 25)), **config)
    before = answers(learner.classifier)
    rows = [
        {"image": i, "label": c, "object": n} for n, (i, c) in enumerate(items(kinds("ab", 25)))
    ]
    update = learner.learn(rows, **config)
    assert [c.held_out for c in update.classes] == [c.held_out for c in first.classes] == [5, 5]
    torch.testing.assert_close(answers(learner.classifier), before)
    assert (
        learner.learn(write(tmp_path / "second", kinds("c") | {0: "c", 1: "a"}), **config).corrected
        == 2
    )
    assert learner.rebuild(backbone(), data=tmp_path / "first", **config).total == 58


def test_a_version_with_nothing_left_goes(model, tmp_path, command):
    assert command("forget", model, tmp_path / "first") == 0
    assert [version["number"] for version in History.read(model).versions] == [2, 3]
    assert not (model / "versions/1").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["forget"], "Name what to forget"),
        (["forget", ""], "empty path"),
        (["forget", "nowhere.png"], "holds no image of nowhere.png"),
        (["forget", "--class", "cc"], "Did you mean 'c'"),
        (["forget", "--update", "9"], "update 9"),
        (["forget", "--update", "1", "--class", "c"], "all that the model knows"),
        (["rename", "x", "y"], "no class 'x'"),
        (["rename", "a", "B"], "has the class 'b'"),
        (["rename", "a", " "], "plain text"),
        (["prune", "--keep", "0"], "1 or more"),
        (["rollback", "--to", "7"], "no version 7"),
    ],
)
def test_a_mistaken_edit_changes_nothing(model, command, capsys, words, message):
    before = contents(model)
    assert command(words[0], model, *words[1:]) == 2
    assert message in capsys.readouterr().err
    assert contents(model) == before


def fail_after(monkeypatch, writes, sync=os.fsync):
    room = iter(range(writes))

    def fill_up(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)


@pytest.mark.parametrize(
    "words", [["forget", "--class", "a"], ["rename", "a", "b"], ["prune", "--keep", 1]]
)
def test_a_full_disk_undoes_an_edit(model, command, monkeypatch, words):
    before = contents(model)
    for writes in range(30):
        fail_after(monkeypatch, writes)
        if command(words[0], model, *words[1:]) == 0:
            break
        assert contents(model) == before
    assert 1 < writes < 29
    assert contents(model) != before


def test_a_forget_that_is_killed_after_its_commit_is_finished_by_the_next_writer(model, command):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(History, "settle", lambda _: None)
        patch.setattr(transactions, "_sweep", lambda _: None)
        assert command("forget", model, "--class", "a") == 0
    assert b"photo-0000" in b"".join(contents(model).values())
    assert command("rollback", model, "--to", 1) == 0
    assert unswayed.load_model(model).classes == ("b",)
    assert b"photo-0000" not in b"".join(contents(model).values())


def test_a_stopped_update_resumes_unless_it_is_forgotten(model, tmp_path, command, capsys):
    data = write(tmp_path / "third", kinds("d"))
    for _ in range(2):
        with pytest.MonkeyPatch.context() as patch:
            fail_after(patch, 1)
            assert command("learn", model, data) == 2
    assert "Resuming after 8 images" in capsys.readouterr().err
    assert command("forget", model, data) == 0
    assert not (model / "unfinished").exists()


def test_five_more_images_cost_little_and_pruning_frees_the_rest(model, tmp_path, command):
    def size():
        return sum(map(len, contents(model).values()))

    before = size()
    assert command("learn", model, write(tmp_path / "more", kinds("a", 5, start=8))) == 0
    assert size() - before < 5 * 12_000
    assert command("rollback", model, "--to", 1) == 0
    assert command("prune", model, "--keep", 2) == 0
    assert [version["number"] for version in History.read(model).versions] == [1, 3]
    assert command("prune", model, "--keep", 1) == 0
    assert size() < before
    assert_as_if_only(unswayed.load_model(model), kinds("ab"))


def test_a_large_head_is_fitted_again_on_rollback(model, tmp_path, command, monkeypatch):
    monkeypatch.setattr(transactions, "LARGEST_KEPT_BYTES", 0)
    before, heads = answers(unswayed.load_model(model)), len(list(model.glob("blobs/*")))
    assert command("rename", model, "a", "z") == 0
    assert len(list(model.glob("blobs/*"))) < heads
    assert command("rollback", model) == 0
    torch.testing.assert_close(answers(unswayed.load_model(model)), before)


def test_rebuild_names_what_is_missing_and_finds_what_moved(model, tmp_path, command, capsys):
    (tmp_path / "first").rename(tmp_path / "moved")
    picture(99).save(tmp_path / "second/c/photo-0002.png")
    assert command("rebuild", model, "--data", tmp_path / "moved") == 2
    assert "1 of the model's 24 images are missing or have changed" in (
        said := capsys.readouterr().err
    )
    assert "photo-0002.png" in said
    assert command("rebuild", model, "--data", tmp_path / "moved", "--skip-unreadable") == 0
    assert command("rebuild", model) == 0
    assert_as_if_only(unswayed.load_model(model), {n: c for n, c in kinds("abc").items() if n != 2})


def test_rebuild_takes_another_backbone_and_size(tmp_path):
    def other():
        torch.manual_seed(1)
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 8))

    learner, fresh = new(), Learner(backbone=other(), size=8, quiet=True, device="cpu")
    for each in (learner, fresh):
        each.learn(write(tmp_path, kinds("abc")))
    learner.rebuild(other(), size=8)
    assert learner.predict(PROBES) == fresh.predict(PROBES)
    with pytest.raises(UnswayedError, match="differ in their backbone and size"):
        learner.merge(new())


def test_a_fine_tuned_model_refuses_what_it_cannot_do_and_the_way_it_names_works(tmp_path):
    learner, folder = new("er"), tmp_path / "model"
    learner.learn(write(tmp_path / "data", kinds("abc")))
    before = answers(learner.classifier)
    learner.rename("a", "z")
    learner.save(folder)
    learner = load(folder)
    assert torch.equal(answers(learner.classifier)["z"], before["a"])
    for edit, way in (
        (lambda: learner.forget(classes="b"), "rebuild MODEL --skip-unreadable"),
        (lambda: learner.rename("z", "b"), "learn a new model"),
        (lambda: learner.merge(folder), "Learn the other site's images"),
    ):
        with pytest.raises(UnswayedError, match=way):
            edit()
    assert "rebuild" in learner.learn(items({0: "c"})).notes[-1]
    shutil.rmtree(tmp_path / "data/b")
    learner.rebuild(backbone(), data=[items({0: "c"})], skip_unreadable=True)
    learner.save(folder)
    assert Learner.prune(folder, keep=1) == [1]
    assert set(load(folder).classes) == {"z", "c"}
    assert b"photo-0001" not in b"".join(contents(folder).values())


@pytest.mark.parametrize("method", ["analytic", "lwf"])
def test_from_takes_a_default_models_folder(model, tmp_path, command, method):
    third, before = write(tmp_path / "third", kinds("d")), contents(model)
    for _ in range(2):
        assert (
            command("learn", tmp_path / "branch", third, "--from", model, "--method", method) == 0
        )
    assert contents(model) == before
    if method == "analytic":
        assert_as_if_only(unswayed.load_model(tmp_path / "branch"), kinds("abcd"))
    start = new(method, weights=model).predict([picture(number) for number in kinds("abc")])
    assert np.mean([p.label == c for p, c in zip(start, kinds("abc").values(), strict=True)]) > 0.9


def test_the_guard_refuses_what_it_could_not_measure():
    learner = new()
    learner.learn(items(kinds("abcd", 4)))
    with pytest.raises(UpdateRefused, match=r"cannot be checked, .* of b, c, d"):
        learner.learn(items(kinds("a", 100, start=4)), max_forgetting=100)
    measuring = [
        {"image": i, "label": c, "split": "val"} for i, c in items(kinds("bcd", 20, start=4))
    ]
    learner.learn(measuring)
    assert learner.learn(items(kinds("a", 100, start=4)), max_forgetting=20).images == 100


@pytest.mark.parametrize("start", [0, 30])
def test_the_guard_sees_a_class_return_under_another_name(start):
    learner = new()
    learner.learn(items(kinds("ab", 30)))
    with pytest.raises(UpdateRefused, match="the limit is 10"):
        learner.learn(items(dict.fromkeys(kinds("a", 30, start), "twin")), max_forgetting=10)


def test_object_ids_override_the_search():
    rows = [
        {"image": i, "label": c, "object": n // 4} for n, (i, c) in enumerate(items(kinds("ab")))
    ]
    assert (new().learn(items(kinds("ab"))).objects, new().learn(rows).objects) == (16, 4)


def test_an_older_history_loses_no_version(model, tmp_path, command, capsys):
    older = (model / "history.json").read_bytes()
    assert command("learn", model, write(tmp_path / "third", kinds("d"))) == 0
    (model / "history.json").write_bytes(older)
    assert command("learn", model, write(tmp_path / "fourth", kinds("e"))) == 0
    assert "Recovered versions that history.json lacked: 3" in capsys.readouterr().err
    assert_as_if_only(unswayed.load_model(model), kinds("abcde"))


@pytest.mark.parametrize("content", [None, b"", b'{"format": 2}'])
def test_a_lost_history_comes_back_from_the_versions(model, tmp_path, command, capsys, content):
    assert command("rollback", model) == 0
    path = model / "history.json"
    path.unlink() if content is None else path.write_bytes(content)
    assert unswayed.load_model(model).classes == ("a", "b")
    (model / histories.SPARE).unlink()
    assert command("learn", model, tmp_path / "second") == 2
    assert "rollback MODEL --to" in capsys.readouterr().err
    assert command("rollback", model, "--to", 2) == 0
    assert [version["number"] for version in storage.read_json(path)["versions"]] == [1, 2]


def test_rollback_checks_its_target(model, command, capsys):
    head = storage.read_json(model / "versions/1/manifest.json")["derived"]["head"]
    (model / head).write_bytes(b"")
    assert command("rollback", model) == 2
    assert "damaged" in capsys.readouterr().err
    assert History.read(model).current_number == 2


def test_rollback_does_not_undo_an_update_that_landed_while_it_waited(model, monkeypatch):
    locked = History.locked

    def after_another_writer(folder):
        monkeypatch.setattr(History, "locked", locked)
        with Learner.editing(folder) as learner:
            learner.rename("a", "z")
        return locked(folder)

    monkeypatch.setattr(History, "locked", after_another_writer)
    with pytest.raises(UnswayedError, match="went to version 3 while this rollback waited"):
        Learner.rollback(model)
    assert History.read(model).current_number == 3
