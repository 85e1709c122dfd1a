import pytest
import torch
from torchvision.datasets import ImageFolder
from trees import jpeg_of, write

import unswayed
from unswayed.benchmarks.folder import Folder
from unswayed.errors import UnswayedError


def fill(root, *folders, each=10):
    for folder in folders:
        for i in range(each):
            write(root / folder / f"{i}.jpg", jpeg_of(folder, 24, 30, seed=i))
    return root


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
    result = unswayed.run(
        "folder", "finetune", data=table, scale="smoke", backbone="pooled-cnn", quiet=True,
        out=tmp_path / "run", config={"benchmark": {"kind": kind}},
    )  # fmt: skip
    assert (result.record["kind"], result.finished) == (kind, True)
    assert "<b>dog" not in result.report.read_text()
