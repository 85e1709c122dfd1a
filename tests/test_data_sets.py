"""Hugging Face's data sets, by the parts of their interface that are used."""

from types import SimpleNamespace

import pytest
from listed import listed, spelt
from PIL import Image
from torch.utils.data import Subset

from unswayed.data.datasets import read_datasets
from unswayed.data.pictures import read_picture
from unswayed.errors import UnswayedError


class Stream:
    """Item n is a picture of level n."""

    def __init__(self, labels, names=("dog", "cat")):
        self.features = {"img": object(), "labels": SimpleNamespace(names=names)}
        self.items = [
            {"path": "gone.jpg", "img": Image.new("L", (4, 4), n), "labels": label}
            for n, label in enumerate(labels)
        ]

    def __iter__(self):
        return iter(self.items)


class Hub(Stream):
    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


def levels(found):
    return [read_picture(found.content(row)).getpixel((0, 0))[0] for row in range(len(found))]


@pytest.mark.parametrize("kind", [Hub, Stream, lambda labels: Subset(Hub(labels), range(3))])
def test_names_come_from_the_features(kind):
    found = listed(kind([1, -1, 0]))
    assert (spelt(found.labels), levels(found)) == (["cat", "dog"], [0, 2])


@pytest.mark.parametrize("kind", [Hub, Stream])
def test_splits_match_by_name(kind):
    splits = {
        "train": kind([0, 1]),
        "test": kind([-1]),
        "validation": kind([-1, 0], ("cat", "dog")),
    }
    found = listed(splits | {"unlabeled": kind([0])})
    assert (spelt(found.labels), list(found.held_out)) == (["dog", "cat", "cat"], [0, 0, 1])
    assert levels(found) == [0, 1, 1]
    assert found.name(2).endswith(" 1 of the validation split")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"train": Hub([0]), "extra": Hub([0])}, "which split 'extra'"),
        ({"train": Hub([0]), "test": Hub([0], None)}, "Only some of the splits name"),
        (Hub([2]), "Item 0 .* label 2"),
        (Hub([[0, 1]]), "several labels"),
        (1.5, "cannot be a float"),
    ],
)
def test_unclear_data_sets_are_refused(data, cause):
    with pytest.raises(UnswayedError, match=cause):
        listed(data)


def test_they_can_stand_in_for_a_published_set():
    found = read_datasets(Hub([1, 0]), Hub([1]))
    assert (found.classes, found.train.labels.tolist()) == (("dog", "cat"), [1, 0])
    assert found.train.images()[:, 0, 0, 0].tolist() == [0, 1]
