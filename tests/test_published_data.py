"""MNIST and CIFAR from torchvision's files, a download and Parquet; users' torch data sets."""

import io
import json
import urllib.error
import urllib.request

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from trees import write

from unswayed import UnswayedError
from unswayed.data import published
from unswayed.data.datasets import read_datasets
from unswayed.data.held import read_parquet


def png(level, mode="RGB", side=4):
    content = io.BytesIO()
    Image.new("L", (side, side), level).convert(mode).save(content, "PNG")
    return content.getvalue()


def write_shard(path, labels, images=None, names=("a", "b", "c")):
    images = images or [png(10 * label) for label in labels]
    table = pa.table({"image": [{"bytes": b, "path": None} for b in images], "label": labels})
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), path)


@pytest.fixture
def clone(tmp_path):
    write_shard(tmp_path / "data/train-00000-of-00002.parquet", [2, 0])
    write_shard(tmp_path / "data/train-00001-of-00002.parquet", [1], [png(10, "L")])
    write_shard(tmp_path / "data/test-00000-of-00001.parquet", [1, 2])
    return tmp_path


def test_parquet_shards_are_read_in_order(clone):
    found = read_parquet(clone)
    assert found.classes == ("a", "b", "c")
    assert (found.train.labels.tolist(), found.test.labels.tolist()) == ([2, 0, 1], [1, 2])
    assert found.train.images()[:, :, 0, 0].tolist() == [[20] * 3, [0] * 3, [10] * 3]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "1 train files, but their names say there are 2"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), "not a whole Parquet file"),
        (lambda path: write_shard(path, [0, -1], [png(0)] * 2), "Row 1 .* label -1"),
        (lambda path: write_shard(path, [0, 1], [png(0), b"?"]), "Cannot read row 1 .* damaged"),
        (lambda path: write_shard(path, [0], [png(0, side=5)]), "one size"),
        (lambda path: write_shard(path, [0], names=("c", "b", "a")), "different classes"),
        (lambda path: pq.write_table(pa.table({"text": ["x"]}), path), "needs one image column"),
    ],
)
def test_bad_parquet_is_named(clone, damage, message):
    damage(clone / "data/train-00000-of-00002.parquet")
    with pytest.raises(UnswayedError, match=message):
        read_parquet(clone)


def test_another_data_set_is_refused(clone):
    with pytest.raises(UnswayedError, match="is not CIFAR-100: it has 3 classes of 4×4"):
        published.CIFAR100.read(clone)


@pytest.mark.parametrize("name", ["MNIST", "CIFAR10", "CIFAR100"])
def test_a_failed_download_says_how_to_supply_the_files(name, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(urllib.request, "urlopen", offline)
    monkeypatch.setattr(published, "user_cache_path", lambda _: tmp_path)
    with pytest.raises(
        UnswayedError, match=r"Could not download .* Give --data a folder that holds"
    ):
        getattr(published, name).read(None)


def test_the_cache_is_read_without_downloading_again(shared, tmp_path, monkeypatch):
    (tmp_path / "MNIST").symlink_to(shared("data/mnist/MNIST"))
    monkeypatch.setattr(urllib.request, "urlopen", None)
    monkeypatch.setattr(published, "user_cache_path", lambda _: tmp_path)
    whole, sample = published.MNIST.read(None), published.mnist_sample()
    assert whole.classes == sample.classes
    assert whole.train.labels[:5].tolist() == [5, 0, 4, 1, 9]
    for ours, theirs in ((sample.train, whole.train), (sample.test, whole.test)):
        assert ours.labels.equal(theirs.labels[: len(ours)])
        assert (ours.images() > 0).equal(theirs[: len(ours)].images() > 0)


def test_cifar_in_torchvisions_layout(tmp_path, monkeypatch):
    import pickle

    from torchvision.datasets import cifar

    monkeypatch.setattr(cifar, "check_integrity", lambda *_: True)
    planes = np.arange(3, dtype=np.uint8).repeat(1024)[None]
    (folder := tmp_path / "cifar-100-python").mkdir()
    for split in ("train", "test"):
        (folder / split).write_bytes(pickle.dumps({"data": planes, "fine_labels": [1]}))
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": ["apple", "baby"]}))
    found = published.CIFAR100.read(tmp_path)
    assert (found.classes, found.test.labels.tolist()) == (("apple", "baby"), [1])
    assert found.train.images()[0, :, 7, 9].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("name", "spell"),
    [("CIFAR10", "{name}"), ("CIFAR100", "{name}"), ("CIFAR100", "{number}"), ("MNIST", "{name}")],
)
def test_class_folders_have_the_official_numbers(tmp_path, name, spell):
    wanted = getattr(published, name)
    for number, title in enumerate(wanted.classes):
        folder = spell.format(name=title.replace("_", " ").title(), number=number)
        for split, level in (("train", number), ("testing", 100 + number)):
            write(tmp_path / split / folder / "1.png", png(level, side=wanted.side))
    found = wanted.read(tmp_path)
    assert found.classes[3] == {"CIFAR10": "cat", "CIFAR100": "bear", "MNIST": "3"}[name]
    assert found.train.images()[:, 0, 0, 0].tolist() == found.train.labels.tolist()
    assert (found.test.images()[:, 0, 0, 0] - 100).tolist() == list(range(len(found.classes)))
    assert found.test.labels.equal(found.train.labels)


@pytest.mark.parametrize(
    ("last", "message"), [("lorry", "has lorry"), ("0", "lacks truck"), ("truck", "not CIFAR-10")]
)
def test_other_class_folders_are_refused(tmp_path, last, message):
    for name in (*published.CIFAR10.classes[:9], last):
        for split in ("train", "test"):
            write(tmp_path / split / name / "1.png", png(0))
    with pytest.raises(UnswayedError, match=message):
        published.CIFAR10.read(tmp_path)


def test_the_official_names_are_those_of_the_real_files(shared):
    for wanted, folder in ((published.CIFAR10, "cifar10-20k"), (published.CIFAR100, "cifar100")):
        about = pq.read_schema(next(shared(f"data/{folder}").glob("test*"))).metadata
        assert json.dumps(wanted.classes) in about[b"huggingface"].decode()


def test_real_cifar10_has_its_published_channel_means(shared):
    test = published.CIFAR10.read(shared("data/cifar10-20k")).test
    assert test.labels.bincount().tolist() == [1000] * 10
    means = test.images().float().mean((0, 2, 3)) / 255
    assert means.tolist() == pytest.approx([0.4942, 0.4851, 0.4504], abs=1e-3)


def test_torch_data_sets_in_any_image_form():
    forms = [
        Image.new("L", (2, 2), 51),
        torch.full((1, 2, 2), 0.2),
        torch.full((3, 2, 2), 51).byte(),
    ]
    items = list(zip(forms, [0, torch.tensor(1), np.int64(2)], strict=True))
    found = read_datasets(items, items)
    assert (found.train.images() == 51).all()
    assert found.classes == ("0", "1", "2")
    with pytest.raises(UnswayedError, match=r"Item 0 of the test set .* leave out normalisation"):
        read_datasets(items, [(torch.full((3, 2, 2), -1.0), 0)])
