import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from trees import jpeg_of, write

import unswayed
from unswayed.benchmarks.folder import Folder
from unswayed.errors import UnswayedError
from unswayed.networks.saved import load_model
from unswayed.preprocessing import FORMAT_1_TONES, WHOLE_PICTURE


def fill(root, *folders, each=10):
    for folder in folders:
        for i in range(each):
            write(root / folder / f"{i}.jpg", jpeg_of(folder, 24, 30, seed=i))
    return root


def shoot(root, *folders, objects=10, first=0):
    """Three photos of each object: one, an exact copy and a turned copy."""
    for place, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(first + 100 * place, first + 100 * place + objects):
            coarse = np.random.default_rng(number).integers(256, size=(7, 7), dtype=np.uint8)
            picture = Image.fromarray(coarse).resize((64, 64))
            for shot, angle in enumerate((0, 0, 2)):
                picture.rotate(angle).save(root / folder / f"object{number}_{shot}.png")
    return root


def shown(*parts):
    """The objects in `parts`, by the files' names."""
    names = (part.source.name(row) for part in parts for row in part.rows.tolist())
    return {name.rpartition("object")[2].partition("_")[0] for name in names}


def run_smoke(data, out, **arguments):
    return unswayed.run(
        "folder", "finetune", data=data, scale="smoke", backbone="pooled-cnn", quiet=True,
        out=out, **arguments,
    )  # fmt: skip


@pytest.fixture
def table(tmp_path):
    cells = [(label, group) for label in ("cat", "<b>dog") for group in ("day", "night")]
    fill(tmp_path, *map(str, range(4)), each=25)
    rows = (f"{n}/{i}.jpg,{c},{g}\n" for n, (c, g) in enumerate(cells) for i in range(25))
    return write(tmp_path / "labels.csv", ("path,label,group\n" + "".join(rows)).encode())


def test_the_users_split_is_kept_and_completed(tmp_path):
    fill(tmp_path, "train/b", "train/c", "train/d", "val/a", "val/c")
    stream = Folder(Folder.Config(size=16), tmp_path)
    classes = stream.tasks[-1].classes
    assert [len(task.classes) for task in stream.tasks] == [1, 2, 3]
    tested = dict(zip(classes, stream.test.labels.bincount().tolist(), strict=True))
    assert tested == {"b": 2, "c": 10, "d": 2}
    assert "left out: a." in " ".join(stream.notes)
    train = stream.merged().train
    for row, label in zip(train.rows.tolist(), train.labels.tolist(), strict=True):
        assert f"train/{classes[label]}/" in train.source.name(row)


def test_each_biased_task_ties_classes_to_the_next_group(table):
    stream = Folder(Folder.Config(size=16, kind="biased", bias=0.75), table)
    counts = [(2 * t.train.labels + t.train.groups).bincount().tolist() for t in stream.tasks]
    assert counts == [[12, 4, 4, 12], [4, 12, 12, 4]]
    parts = [stream.test, stream.merged().train, *(bias.validation for bias in stream.biases)]
    assert sorted(torch.cat([part.rows for part in parts]).tolist()) == list(range(100))


def test_a_pair_of_data_sets(tmp_path):
    pair = [ImageFolder(fill(tmp_path / str(n), "a", "b", each=n)) for n in (4, 3)]
    stream = Folder(Folder.Config(size=16), pair)
    assert (len(stream.merged().train), len(stream.test)) == (8, 6)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(UnswayedError, match="column called group"):
        Folder(Folder.Config(kind="biased"), fill(tmp_path, "a", "b"))
    with pytest.raises(UnswayedError, match=r"bias needs benchmark\.kind=biased"):
        Folder.Config.parse({"bias": 0.9}, "benchmark")


@pytest.mark.parametrize("kind", ["incremental", "biased"])
def test_both_kinds_run_and_report(table, tmp_path, kind):
    result = run_smoke(table, tmp_path / "run", config={"benchmark": {"kind": kind}})
    assert (result.record["kind"], result.finished) == (kind, True)
    assert "<b>dog" not in result.report.read_text()


@pytest.mark.parametrize("validation", [False, True])
def test_an_objects_photos_stay_on_one_side(tmp_path, validation):
    config = Folder.Config(size=16, by_object=True, validation=validation)
    stream = Folder(config, shoot(tmp_path, "a", "b"))
    assert "The 60 images show 20 objects" in " ".join(stream.notes)
    assert len(stream.test) == (6 if validation else 12)
    assert not shown(stream.test) & shown(stream.merged().train)


def test_a_biased_stream_validates_on_other_objects(tmp_path):
    shoot(tmp_path, "cat/day", "cat/night", "dog/day", "dog/night", objects=11)
    files = sorted(file.relative_to(tmp_path) for file in tmp_path.rglob("*.png"))
    rows = "".join(f"{file},{file.parts[0]},{file.parts[1]}\n" for file in files)
    table = write(tmp_path / "labels.csv", f"path,label,group\n{rows}".encode())
    stream = Folder(Folder.Config(size=16, kind="biased", by_object=True), table)
    validation = shown(*(bias.validation for bias in stream.biases))
    sides = [shown(stream.test), validation, shown(stream.merged().train)]
    assert list(map(len, sides)) == [8, 8, 28]
    assert len(set.union(*sides)) == 44


def test_test_images_of_trained_objects_are_left_out(tmp_path):
    shoot(tmp_path, "train/a", "train/b")
    shoot(tmp_path, "test/a", "test/b", objects=3, first=9)
    stream = Folder(Folder.Config(size=16, by_object=True), tmp_path)
    assert shown(stream.test) == {"10", "11", "110", "111"}
    assert len(stream.merged().train) == 60
    assert "are left out (6)" in " ".join(stream.notes)


def test_named_columns_give_the_objects_and_copies_join_them(tmp_path):
    shoot(tmp_path, "a", "b", objects=5)
    files = sorted(file.relative_to(tmp_path) for file in tmp_path.rglob("*.png"))
    rows = [{"path": str(file), "kind": file.parts[0], "item": file.stem} for file in files]
    table = write(tmp_path / "labels.jsonl", "\n".join(map(json.dumps, rows)).encode())
    config = {"benchmark": {"columns": {"label": "kind", "object": "item"}}}
    result = run_smoke(table, tmp_path / "run", config=config)
    assert "The 30 images show 20 objects" in " ".join(result.record["notes"])


def test_a_class_of_one_object_is_refused(tmp_path):
    shoot(tmp_path, "a")
    for copy in range(5):
        write(tmp_path / f"b/{copy}.jpg", jpeg_of("b", 24, 24))
    with pytest.raises(UnswayedError, match="'b' shows too few objects"):
        Folder(Folder.Config(size=16, by_object=True), tmp_path)


def test_the_saved_model_frames_and_windows_as_the_run_did(tmp_path):
    for number in range(12):
        levels = np.random.default_rng(number).integers(4096, size=(20, 40), dtype=np.uint16)
        Image.fromarray(levels).save(write(tmp_path / f"in/{number % 2}/{number}.png", b""))
    inputs = load_model(run_smoke(tmp_path / "in", tmp_path / "run").folder / "model").inputs
    assert inputs.crop_mode == WHOLE_PICTURE
    assert inputs.tones.integer_window[1] == pytest.approx(4095, rel=0.1)


def test_a_run_that_lacks_the_newer_settings_resumes_as_it_began(tmp_path):
    data, out = tmp_path / "in", tmp_path / "run"
    for n in range(40):
        pixels = np.arange(24 * 30 * 3).reshape(24, 30, 3) * (n // 8 + 1 + 5 * (n % 4)) % 251
        Image.fromarray(pixels.astype(np.uint8)).save(write(data / "abcd"[n % 4] / f"{n}.png", b""))
    earlier = {"by_object": False, "whole_picture": False, "plain_decoding": True, "columns": {}}
    run_smoke(data, out, stop_after=1, config={"benchmark": earlier})
    stored = json.loads((out / "config.json").read_text())
    for name in earlier:
        del stored["settings"]["benchmark"][name]
    (out / "config.json").write_text(json.dumps(stored))

    with pytest.raises(UnswayedError, match="by_object is False there and True here"):
        run_smoke(data, out, config={"benchmark": {"by_object": True}})
    result = run_smoke(data, out)
    assert result.finished
    inputs = load_model(out / "model").inputs
    assert (inputs.crop_mode, inputs.tones) == ("center", FORMAT_1_TONES)
    # The fingerprint and the test rows that 0.2.0 gave.
    assert result.record["data"] == "8fa1bc9d732b28c7"
    stream = Folder(Folder.Config(**stored["settings"]["benchmark"]), data)
    assert stream.test.rows.tolist() == [7, 8, 16, 18, 23, 25, 33, 37]
