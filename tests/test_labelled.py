import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset
from torchvision.datasets import ImageFolder
from trees import jpeg_of, write

from unswayed.data.chained import Chained
from unswayed.data.examples import Pixels, Request
from unswayed.data.labelled import read_labelled, records
from unswayed.errors import UnswayedError
from unswayed.preprocessing import Preprocessing


def tree(root, names):
    for name in names.split("|"):
        write(root / name, b"" if name.endswith(".csv") else jpeg_of(name, 20 + len(name), 24))
    return root


def read(data, **options):
    return read_labelled(data, Preprocessing((8, 8)), **options)


def labels(found):
    return [found.classes[label] for label in found.examples.labels]


def parquet(path, files, column, names=None):
    images = [{"bytes": file.read_bytes(), "path": None} for file in files]
    info = json.dumps({"info": {"features": {"label": {"names": names or []}}}})
    content = pa.table({"image": images, "label": column}, metadata={"huggingface": info})
    pq.write_table(content, write(path, b""))
    return path


@pytest.mark.parametrize(
    ("names", "expected", "held_out"),
    [
        ("b/1.JPG|a/1.jpg|a/._1.jpg|__MACOSX/a/1.jpg|README.md|a/Thumbs.db", "a b", [0, 0]),
        ("Train/b/1.jpg|Valid/a/1.jpg|test/b/1.jpg", "b a b", [0, 1, 1]),
        ("bus/1.jpg|train/1.jpg", "bus train", [0, 0]),
        ("invalid/1.jpg|valid/1.jpg", "invalid valid", [0, 0]),
        ("cafe\u0301/1.jpg|caf\u00e9 /2.jpg", "caf\u00e9 caf\u00e9", [0, 0]),
        ("1/1.jpg|1.0/2.jpg|=1+1/1.jpg", "1 1 =1+1", [0, 0, 0]),
    ],
)
def test_layouts(tmp_path, names, expected, held_out):
    found = read(tree(tmp_path, names))
    assert (labels(found), found.held_out.tolist(), found.notes) == (expected.split(), held_out, ())


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("a/1.jpg|stray.jpg", "outside any class folder: stray.jpg"),
        ("train/a/1.jpg|test/1.jpg", "outside any class folder"),
        ("train/a/1.jpg|b/1.jpg", "split train/ beside b"),
        ("all/a/1.jpg|all/b/1.jpg", "further folders"),
        ("art/a/1.jpg|art/b/1.jpg|photo/a/1.jpg|photo/b/1.jpg", "further folders"),
        ("train/Cat/1.jpg|val/cat/1.jpg", "Spell them alike"),
        ("images/1.jpg|labels.csv", "labels.csv, give that file"),
    ],
)
def test_unclear_layouts_are_refused(tmp_path, names, cause):
    with pytest.raises(UnswayedError, match=cause):
        read(tree(tmp_path, names))


def test_what_is_left_out_is_reported(tmp_path):
    (tree(tmp_path, "a/1.jpg|c/1.jpg|c/2.dcm") / "b").mkdir()
    found = read(tmp_path)
    assert found.classes == ("a", "c")
    assert [note.split(": ")[1] for note in found.notes] == ["b.", "1 .dcm."]


@pytest.mark.parametrize("damage", ["empty", "truncated", "middle"])
def test_damage_is_named_and_skipped_only_on_request(tmp_path, damage):
    whole = jpeg_of("a", 64, 64, noise=60)
    half = len(whole) // 2
    broken = whole[:half] + b"\xff\xc4\x00\x20" + b"\xfe" * 30 + whole[half:]
    write(
        tmp_path / "a/bad.jpg", {"empty": b"", "truncated": whole[:half], "middle": broken}[damage]
    )
    with pytest.raises(UnswayedError, match=r"bad\.jpg"):
        read(tree(tmp_path, "b/1.jpg"))
    found = read(tmp_path, skip_unreadable=True)
    assert (labels(found), found.name(0)) == (["b"], str(tmp_path / "b/1.jpg"))
    assert "bad.jpg" in found.notes[0]


def test_a_spreadsheets_table(tmp_path):
    text = (
        "\ufeffMy photos;;\r\n\r\nPath;LABEL;Group;Split\r\nx\\1.jpg;1.0;in;Train\r\n;;;\r\n"
        "x/cafe\u0301.jpg;1 ;out;validation\r\n./x/1.jpg;1;in;train\r\nx/3.jpg;../x;in;train\r\n"
    )
    found = read(write(tree(tmp_path, "x/1.jpg|x/caf\u00e9.jpg|x/3.jpg") / "t.csv", text.encode()))
    assert (labels(found), found.held_out.tolist()) == (["1", "1", "../x"], [0, 1, 0])
    assert (found.group_names, found.examples.groups.tolist()) == (("in", "out"), [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"1.jpg,a", "no header"),
        (b"path,label\n1.jpg,a\n2.jpg,a.", "Spell them alike"),
        (b"path,label\n1.jpg,a\0", "not plain text"),
        (b"path,label\n1.jpg,a\n1.jpg,b", r"Line 3 .* again"),
        (b"path,label\n1.jpg,", "No image has a label"),
        (b"path,label\n1.jpg,a,b", "more cells"),
        (b'path,label\n1.jpg,"a\n2.jpg,b', "quotes"),
        (b"path,label\n1.jpg,caf\xe9", "UTF-8"),
        (b"path,label\n2.jpg,a", r"2\.jpg: No such file"),
        (b"path,label,split\n1.jpg,a,2", "split '2'"),
        (b"path,label\n" + b"1.jpg,a\n" * 6, "over 5 rows"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(records, "MOST_ROWS", 5)
    with pytest.raises(UnswayedError, match=cause):
        read(write(tree(tmp_path, "1.jpg") / "t.csv", text))


def test_every_form_gives_the_same_images_labels_and_digests(tmp_path):
    root = tree(tmp_path / "tree", "a/1.jpg|a/22.jpg|b/333.jpg")
    files, expected = sorted(root.glob("*/*")), read(root)

    class Stream(IterableDataset):
        def __iter__(self):
            return ((Image.open(io.BytesIO(f.read_bytes())), f.parent.name) for f in files)

    parquet(tmp_path / "hub/data/train-00000-of-00001.parquet", files[:2], [1, 1], ["b", "a"])
    parquet(tmp_path / "hub/data/validation-00000-of-00001.parquet", files[2:], [0], ["b", "a"])
    single = parquet(tmp_path / "one.parquet", files, ["a", "a", "b"])
    for data in (tmp_path / "hub", single, Subset(ImageFolder(root), range(3)), Stream()):
        found = read(data)
        assert labels(found) == ["a", "a", "b"]
        assert found.digests.tolist() == expected.digests.tolist()
        assert torch.equal(found.examples.images(), expected.examples.images())
    assert len(expected.digests.unique()) == 3
    assert read(tmp_path / "hub").held_out.tolist() == [0, 0, 1]
    with pytest.raises(UnswayedError, match=r"Row 0 .* label 1"):
        read(parquet(single, files[:1], [1], ["a"]))


def test_chained_sources_keep_the_order_asked_for(tmp_path):
    files = read(tree(tmp_path, "a/1.jpg|b/1.jpg")).examples
    stored = torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8)
    chained = Chained([Pixels(stored), Pixels(stored[:0]), files.source])
    every = torch.cat([stored, files.images()])
    rows = [torch.tensor(r) for r in ([4, 0, 3, 2], [1], [3], [2, 4, 4])]
    for chosen, batch in zip(
        rows, chained.read(map(Request, rows), torch.device("cpu")), strict=True
    ):
        assert torch.equal(batch, every[chosen])


@pytest.mark.parametrize(
    "names",
    [
        ["Pepper,_bell_healthy", "Pepper,_bell_spotted"],
        ["Apple, fresh", "Apple, rotten", "Pear, fresh", "Pear, rotten"],
        ["(0, 2)", "(4, 6)"],
        ["1", "1/2", "2"],
    ],
)
def test_real_names_are_not_taken_for_several_labels(names):
    assert (
        labels(read([(Image.new("L", (4, 4), 50 * n), name) for n, name in enumerate(names)]))
        == names
    )


def test_patients_folders_count_towards_the_class_above(tmp_path):
    found = read(tree(tmp_path, "ill/p1/1.jpg|ill/p2/1.jpg|well/p3/1.jpg|well/p4/1.jpg"))
    assert labels(found) == ["ill", "ill", "well", "well"]


def test_a_class_is_not_left_out_for_its_name_alone(tmp_path):
    for number, name in enumerate(["invoices", "labels"]):
        scan = Image.new("L", (9, 9), 255)
        scan.putpixel((number, 0), 0)
        scan.save(write(tmp_path / "scans" / name / "0.png", b""))
    assert read(tmp_path / "scans").classes == ("invoices", "labels")
    with pytest.raises(UnswayedError, match="'unsorted', which beside sorted alone"):
        read(tree(tmp_path / "photos", "sorted/1.jpg|unsorted/1.jpg"))
