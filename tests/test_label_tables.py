"""How the cells of CSV, JSON Lines and Parquet tables are read."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from listed import listed, rows, save, spelt

from unswayed.errors import UnswayedError


@pytest.fixture(params=["csv", "jsonl", "parquet", "embedded", "items"])
def table(request, tmp_path):
    """Makes the same columns in each form. Row n shows `n.jpg`."""

    def make(**columns):
        names = [f"{n}.jpg" for n in range(len(next(iter(columns.values()))))]
        save(tmp_path, "|".join(names))
        embedded = request.param in ("embedded", "items")
        columns["image"] = [(tmp_path / n).read_bytes() for n in names] if embedded else names
        records = pa.table(columns).to_pylist()
        path = tmp_path / f"t.{'parquet' if embedded else request.param}"
        if request.param == "items":
            return records
        if path.suffix == ".parquet":
            pq.write_table(pa.table(columns), path)
        elif path.suffix == ".jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        else:
            lines = [columns, *(record.values() for record in records)]
            path.write_text("\n".join(",".join(f'"{cell}"' for cell in line) for line in lines))
        return path

    return make


def csv(root, text, name="t.csv"):
    (root / name).write_text(text)
    return root / name


def test_marks_for_no_label_are_left_out(table):
    marks = ["", " ", None, "nan", "NaN", "#N/A", "n/a", "<NA>", "NA", "null", "NULL", "None"]
    marks += ["-1", "-1.0", "-999", "?", "-", "[]", "#REF!", "Unlabeled", "no_label", "TBD"]
    found = listed(table(label=["dog", *marks, "cat"]))
    assert spelt(found.labels) == ["dog", "cat"]
    assert any(name in found.name(1) for name in ("23.jpg", "row 23", "item 23"))
    assert found.notes[0].startswith("Left out as unlabelled (22, marked ")


@pytest.mark.parametrize(
    "labels", [[1, -1], ["EU", "NA"], ["Fe", "Na"], ["Mild", "None"], ["a", "?"]]
)
def test_a_mark_that_could_be_a_class_is_refused(table, labels):
    with pytest.raises(UnswayedError, match=f"which beside {labels[0]} could be a class"):
        listed(table(label=labels))


def test_a_held_out_minus_one_is_no_class(table):
    found = listed(table(label=[0, 1, -1], split=["train", "val", "test"]))
    assert (spelt(found.labels), list(found.held_out)) == (["0", "1"], [0, 1])


@pytest.mark.parametrize(
    "labels",
    [
        ["none", "unknown", "other", "background"],
        ["hot dog", "dog", "prairie dog"],
        ["red car", "red bus", "blue car", "blue bus"],
        ["maillot", "maillot, tank suit", "T-shirt/top", "top"],
        ["(0, 10]", "[10, 20)", "[blank]", "(empty)"],
    ],
)
def test_real_names_are_kept(table, labels):
    assert spelt(listed(table(label=labels)).labels) == labels


@pytest.mark.parametrize(
    "labels",
    [
        *(["dog", "cat", f"dog{joint}cat"] for joint in (" ", ", ", "/", " + ", " and ", "\n")),
        *(["dog", f"dog{joint}cat"] for joint in "|;,"),
        ["0", "2", "0 2"],
        ["clear primary", "clear water", "primary water"],
        ["dog", "['dog' 'cat']"],
        ["1", "[1, 2]"],
        [["dog"], ["dog", "cat"]],
    ],
)
def test_several_labels_are_refused(table, labels):
    with pytest.raises(UnswayedError, match="has several labels"):
        listed(table(labels=labels))


def test_a_list_of_one_is_a_label(table):
    assert spelt(listed(table(labels=[["hot dog"], [], ["cat"]])).labels) == ["hot dog", "cat"]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("is_valid", [False, True, False]),
        ("isTest", ["no", "YES", ""]),
        ("is_training_image", [1.0, 0.0, 1.0]),
    ],
)
def test_a_flag_holds_rows_out(table, heading, cells):
    assert list(listed(table(label=list("aab"), **{heading: cells})).held_out) == [0, 1, 0]


@pytest.mark.parametrize(
    ("heading", "cells", "held_out"),
    [
        ("Usage", "Training PublicTest Training", [0, 1, 0]),
        ("validation", "0 1 0", [0, 1, 0]),
        ("train", "True False True", [0, 1, 0]),
        ("status", "valid valid valid", [0, 0, 0]),
        ("test", "PCR PCR smear", [0, 0, 0]),
    ],
)
def test_a_split_is_known_by_its_values(tmp_path, heading, cells, held_out):
    lines = (f"{n}.jpg,a,{cell}" for n, cell in enumerate(cells.split()))
    found = listed(csv(tmp_path, "\n".join([f"path,label,{heading}", *lines])))
    assert list(found.held_out) == held_out


def test_one_hot_columns(tmp_path):
    text = "filename, bus, train, van, Unlabeled\n1.jpg,1,0,0,0\n2.jpg,0,1.0,0,0\n3.jpg,0,0,0,1\n"
    found = listed(csv(tmp_path, text))
    assert rows(found, tmp_path) == "1.jpg=bus 2.jpg=train"
    assert found.labels.others(["bus", "train"]) == ["van"]
    with pytest.raises(UnswayedError, match=r"Line 5 .* several labels: bus, van"):
        listed(csv(tmp_path, text + "4.jpg,1,0,1,0"))
    with pytest.raises(UnswayedError, match=r"Line 5 .* '#REF!' under bus"):
        listed(csv(tmp_path, text + "4.jpg,#REF!,0,0,0"))


def test_headings_can_be_chosen(table):
    data = table(
        label=list("xx"), Breed=list("ab"), site=list("pq"), use=["train", "val"], tile=[7, 7]
    )
    found = listed(data, path="image", label="breed", group="site", split="use", object="tile")
    said = [spelt(names) for names in (found.labels, found.groups, found.objects)]
    assert (said, list(found.held_out)) == ([["a", "b"], ["p", "q"], ["7", "7"]], [0, 1])
    assert not len(listed(data).objects)
    with pytest.raises(UnswayedError, match=r"called 'bred'.* Choose from: label, Breed"):
        listed(data, label="bred")
    with pytest.raises(UnswayedError, match=r"no column role 'lable'. Did you mean 'label'"):
        listed(data, lable="Breed")


def test_objects(table):
    patients = ["p1", "P1", "", "p1", "", "nan", "nan"]
    found = listed(table(label=["a"] * 7, lesion_id=list("abcdefg"), patient_id=patients))
    objects = spelt(found.objects)
    assert (objects[0], objects[1], objects[3], len(set(objects))) == ("p1", "P1", "p1", 6)


def test_only_files_have_paths(table, tmp_path):
    data = table(label=["", "cat"])
    own_file = getattr(data, "suffix", "") in (".csv", ".jsonl") or (
        not isinstance(data, list) and pq.read_schema(data).field("image").type == pa.string()
    )
    assert listed(data).path(0) == (tmp_path / "1.jpg" if own_file else None)


@pytest.mark.parametrize(
    ("files", "cell", "expected"),
    [
        ("train/7.jpg|test/7.jpg", "7", "train/7.jpg"),
        ("train_images/c0/7.png", "7.png", "train_images/c0/7.png"),
        ("upload/1/7.jpg|upload/2/7.jpg", "/data/upload/2/7.jpg", "upload/2/7.jpg"),
        ("photos/a b.jpg", "/data/upload/2/0a1b2c3d-a%20b.jpg", "photos/a b.jpg"),
        ("7.jpg", "/data/local-files/?d=7.jpg", "7.jpg"),
        ("cat/7.jpg|dog/7.jpg", r"C:\Users\me\dog\7.jpg", "dog/7.jpg"),
        ("cat/7.jpg|dog/8.jpg", "old/dog/7.jpg", "old/dog/7.jpg"),
    ],
)
def test_files_are_found_by_name(tmp_path, files, cell, expected):
    found = listed(csv(save(tmp_path, files), f"id,choice\n{cell},a", "train.csv"))
    assert rows(found, tmp_path) == f"{expected}=a"


def test_an_id_means_the_photo_and_not_its_mask(tmp_path):
    save(save(tmp_path, "train/7.jpg"), "train_masks/7.png", np.zeros((16, 16), np.uint8))
    assert rows(listed(csv(tmp_path, "id,label\n7,a")), tmp_path) == "train/7.jpg=a"


def test_a_missing_file_is_not_replaced_by_a_namesake(tmp_path):
    path = csv(save(tmp_path, "1.jpg|old/2.jpg"), "path,label\n1.jpg,a\n2.jpg,b")
    assert rows(listed(path), tmp_path) == "1.jpg=a 2.jpg=b"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", 'path,label\n1.jpg,"a\n2.jpg,b\n3.jpg,a"', "Line 2 .* opens a quote"),
        ("t.csv", 'id,label,size\n1,a,4\n2,a,"5\n3,b,6"', "Line 3 .* opens a quote"),
        ("t.csv", 'path,label\nx/1.jpg,a\ny/1.jpg,a"', "Line 3 .* Spell them alike"),
        ("t.csv", "id,label\n1,a", "could be x/1.jpg, y/1.jpg"),
        ("t.csv", "id,breed\n1,a", "--column label=HEADING"),
        ("t.csv", "photo,label\n1,a", "--column path=HEADING"),
        ("t.csv", "photo,breed\n1,a", "--column ROLE=HEADING"),
        ("t.csv", "path,class,category\n1,a,b", "--column label=HEADING"),
        ("t.csv", "path,label,is_valid\nx/1.jpg,a,maybe", "'maybe' under is_valid"),
        ("t.jsonl", '{"path": "1.jpg", "label": "a"}\n\n{"path"', "Line 3 .* not a JSON object"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, name, text, cause):
    with pytest.raises(UnswayedError, match=cause):
        listed(csv(save(tmp_path, "x/1.jpg|y/1.jpg"), text, name))


def test_a_remark_may_span_lines(tmp_path):
    text = 'path,label,remark\n1.jpg,a,"Blurred.\nRetake, later, please"\n2.jpg,b,'
    assert rows(listed(csv(tmp_path, text)), tmp_path) == "1.jpg=a 2.jpg=b"


def test_a_parquet_test_split_without_labels_is_left_out(tmp_path):
    image = {"bytes": (save(tmp_path, "x/1.jpg") / "x/1.jpg").read_bytes(), "path": None}
    about = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["NA", "EU"]}}}})}
    (folder := tmp_path / "hub").mkdir()
    for split, labels in (("train", [1, -1, 0]), ("test", [-1, -1, -1])):
        content = pa.table({"image": [image] * 3, "label": labels}, metadata=about)
        pq.write_table(content, folder / f"{split}-00000-of-00001.parquet")
    found = listed(folder)
    assert (spelt(found.labels), list(found.held_out)) == (["EU", "NA"], [0, 0])
    assert found.name(1).startswith("row 2 of")
    assert found.content(1).read() == image["bytes"]
