"""What a folder's pictures are labelled with, and which are left out."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from listed import listed, rows, save, spelt

from unswayed.data.labelled import read_labelled
from unswayed.errors import UnswayedError
from unswayed.preprocessing import Preprocessing

BINARY = np.tri(16, dtype=np.uint8) * 255
MASKS = {
    "binary": BINARY,
    "empty": BINARY * 0,
    "indices": BINARY // 255 + 1,
    "deep": BINARY.astype(np.uint16) * 257,
    "coloured": np.dstack([BINARY // 2, BINARY * 0, BINARY // 3]),
}


@pytest.mark.parametrize("look", MASKS)
@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("a/Imgs/x.jpg", "a/Imgs/x.png"),
        ("a/x.png", "a/x.tif"),
        ("a/x (1).png", "a/x (1)_mask_2.png"),
        ("a/img_7.jpg", "a/mask_7.png"),
        ("a/x.jpg", "a/x.jpg.seg.png"),
        ("a/images/x.jpg", "a/masks/x.png"),
        ("a/x.jpg", "a/GT/x.png"),
        ("a/x.jpg", "ground_truth/a/x_mask.png"),
    ],
)
def test_masks_are_left_out_and_named(tmp_path, photo, mask, look):
    found = listed(save(save(tmp_path, f"{photo}|b/y.jpg"), mask, MASKS[look]))
    assert rows(found, tmp_path) == f"{photo}=a b/y.jpg=b"
    assert f"Left out as masks (1): {mask}." in found.notes


def test_a_soft_mask_needs_a_name_that_says_so(tmp_path):
    soft = np.maximum(np.arange(-512, 256, 3), 0).astype(np.uint8).reshape(16, 16)
    save(save(tmp_path, "a/x.jpg|a/y.jpg"), "a/x_mask.png|a/y.png", soft)
    assert rows(listed(tmp_path), tmp_path) == "a/x.jpg=a a/y.jpg=a a/y.png=a"


@pytest.mark.parametrize(
    ("photos", "drawings"),
    [
        ("a/x.jpg|a/x.png|a/x_mask.jpg", "b/x.png"),
        ("mask/1.jpg|bare/1.jpg", "b/x.png|b/x.bmp"),
        ("beta/1.png", "alpha/1.png|with_mask/1.png|b/2_mask.png"),
    ],
)
def test_pictures_that_only_resemble_masks_are_kept(tmp_path, photos, drawings):
    found = listed(save(save(tmp_path, photos), drawings, BINARY))
    assert (len(found), found.notes) == (len(f"{photos}|{drawings}".split("|")), [])


@pytest.mark.parametrize(
    ("names", "expected", "said"),
    [
        ("a/1.jpg|_unlabeled/1.jpg", "a/1.jpg=a", "unlabelled (1, marked '_unlabeled')"),
        ("a/1.jpg|Not labelled/x/1.jpg|Not labelled/y/1.jpg", "a/1.jpg=a", "unlabelled (2"),
        ("train/a/1.jpg|test/unlabelled/1.jpg|unlabeled/1.jpg", "train/a/1.jpg=a", "unlabelled (2"),
        ("a/1.jpg|nan/1.jpg|-1/1.jpg", "a/1.jpg=a", "marked '-1', 'nan'"),
        ("a/1.jpg|.NET/1.jpg|.git/1.jpg", "a/1.jpg=a", "left out: .NET."),
        ("a/1.jpg|cover.png", "a/1.jpg=a", "illustrations of the data set: cover.png"),
        (
            "a/1.jpg|a/more/2.jpg|b/1.jpg",
            "a/1.jpg=a a/more/2.jpg=a b/1.jpg=b",
            "above them: a/more",
        ),
        ("a/a/1.jpg|b/b/1.jpg", "a/a/1.jpg=a b/b/1.jpg=b", "above them: a/a, b/b"),
    ],
)
def test_what_is_not_a_class_is_named(tmp_path, names, expected, said):
    found = listed(save(tmp_path, names))
    assert rows(found, tmp_path) == expected
    assert said in " ".join(found.notes)


@pytest.mark.parametrize(
    "classes",
    [".22|9mm", "none|other|unknown", "bullet train|test tube", "cat|cat dog|dog", "-5|0|5"],
)
def test_unusual_classes_are_learned(tmp_path, classes):
    found = listed(save(tmp_path, classes.replace("|", "/1|") + "/1"))
    assert (spelt(found.labels), found.notes) == (classes.split("|"), [])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("siteA/ok/1.jpg|siteB/dog/1.jpg|siteB/cat/1.jpg", "further folders"),
        ("siteA/ok/1.jpg|siteB/bad/1.jpg", "further folders"),
        ("siteA/images/ok/1.jpg|siteB/images/bad/1.jpg", "further folders"),
        ("train/A/ok/1.jpg|train/B/ok/1.jpg|train/B/bad/1.jpg", "further folders"),
        ("dog/1.jpg|cat/1.jpg|more/dog/1.jpg", "further folders"),
        ("train_2024/a/1.jpg|val_2024/a/1.jpg", "look like splits"),
        ("Train2023/1.jpg|Test2024/1.jpg", "look like splits"),
        ("-1/1.jpg|1/1.jpg", "could be a class"),
        ("a/1.jpg|dataset.png|sample_1.jpg", "outside any class folder: sample_1.jpg"),
        ("unlabelled/1.jpg", "No image has a label"),
    ],
)
def test_unclear_layouts_are_refused(tmp_path, names, cause):
    with pytest.raises(UnswayedError, match=cause):
        listed(save(tmp_path, names))


def test_the_readmes_figure_is_no_stray_photo(tmp_path):
    with pytest.raises(UnswayedError, match="outside any class folder"):
        listed(save(tmp_path, "a/1.jpg|tiles.jpg|tiles.png"))
    (tmp_path / "README.md").write_text("![The six classes](./tiles.jpg)")
    assert listed(tmp_path).notes[0].endswith("data set: tiles.jpg, tiles.png.")


def test_links_to_themselves_are_named(tmp_path):
    for name in ("a/loop.jpg", "b"):
        (save(tmp_path, "a/1.jpg") / name).symlink_to(tmp_path / name)
    assert listed(tmp_path).notes == [f"These links lead nowhere: {tmp_path / 'b'}."]
    with pytest.raises(UnswayedError, match=r"Cannot read .*loop\.jpg"):
        read_labelled(tmp_path, Preprocessing((8, 8)))
    with pytest.raises(UnswayedError, match="b is a link that leads nowhere"):
        listed(tmp_path / "b")


def metadata(path, labels, heading="label"):
    records = [{"file_name": name, heading: label} for name, label in labels.items()]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    else:
        path.write_text("\n".join(map(",".join, [("file_name", heading), *labels.items()])))


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "metadata.parquet"])
@pytest.mark.parametrize("outer", ["", "data/"])
@pytest.mark.parametrize("per_split", [False, True])
def test_metadata_labels_its_folder(tmp_path, name, outer, per_split):
    labels = {f"{outer}test/1.jpg": "a", f"{outer}train/1.jpg": "b"}
    save(tmp_path, "|".join([*labels, f"{outer}train/2.jpg"]))
    for file, label in labels.items() if per_split else ():
        metadata((tmp_path / file).with_name(name), {"1.jpg": label})
    if not per_split:
        metadata(tmp_path / name, labels)
    found = listed(tmp_path)
    assert rows(found, tmp_path) == f"{outer}test/1.jpg=a* {outer}train/1.jpg=b"
    assert found.notes == [
        f"Left out because no table lists them (1): {tmp_path}/{outer}train/2.jpg."
    ]


BATCHES = {"x/1.jpg": "a", "x/2.jpg": "b", "y/3.jpg": "a"}


def test_batches_are_never_learned_in_place_of_a_tables_labels(tmp_path):
    metadata(table := save(tmp_path, "|".join(BATCHES)) / "metadata.jsonl", BATCHES, "breed")
    with pytest.raises(UnswayedError, match=r"file_name, breed. Choose one with --column label="):
        listed(tmp_path)
    assert spelt(listed(tmp_path, label="breed").labels) == ["a", "b", "a"]
    table.unlink()
    metadata(tmp_path / "mine.csv", BATCHES)
    with pytest.raises(UnswayedError, match=r"other classes .*mine\.csv, give that file"):
        listed(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", "file_name,text\nx/1.jpg,A dog\nx/2.jpg,A cat\ny/3.jpg,A hen"),
        ("metadata.csv", "id,class\n0,x\n1x,y"),
        ("predictions.csv", "path,label\nx/1.jpg,x\nx/2.jpg,y"),
    ],
)
def test_other_tables_leave_the_folders_as_classes(tmp_path, name, text):
    (save(tmp_path, "x/a.jpg|x/1.jpg|x/2.jpg|y/3.jpg") / name).write_text(text)
    found = listed(tmp_path)
    assert (spelt(found.labels), found.notes) == (
        list("xxxy"),
        [f"These tables are not used: {name}."],
    )


def test_a_split_beside_a_batch_is_refused(tmp_path):
    metadata(save(tmp_path, "test/1.jpg|x/1.jpg") / "metadata.csv", {"test/1.jpg": "a"})
    with pytest.raises(UnswayedError, match="split test/ beside x"):
        listed(tmp_path)


def test_class_folders_have_no_columns(tmp_path):
    with pytest.raises(UnswayedError, match="is a folder"):
        listed(save(tmp_path, "a/1.jpg"), label="breed")
