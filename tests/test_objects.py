import csv

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from streams import patterns

from unswayed.data.classwise import class_share
from unswayed.data.object_splits import object_share
from unswayed.data.objects import BLOCK, SIGNATURE_SIZE, find_objects, signature


def scene(seed):
    """Smooth random shapes."""
    coarse = np.random.default_rng(seed).integers(200, size=(7, 7, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((96, 96), Image.Resampling.BICUBIC)


def altered(picture):
    return [
        picture,
        picture.rotate(3),
        picture.crop((4, 2, 94, 92)).resize((60, 60)),
        ImageEnhance.Brightness(ImageOps.mirror(picture)).enhance(1.2),
    ]


def signatures(pictures):
    return torch.from_numpy(np.stack([signature(picture) for picture in pictures]))


def agreement(found, truth):
    """Precision and recall over pairs of rows."""
    found, truth = ((x[:, None] == x).triu(1) for x in (found, truth))
    return (found & truth).sum() / found.sum(), (found & truth).sum() / truth.sum()


def test_a_signature_ignores_a_mirror_and_a_blank_picture_has_none():
    own, mirrored, other = signatures([scene(0), ImageOps.mirror(scene(0)), scene(1)]).int()
    assert own.shape == (SIGNATURE_SIZE,)
    assert (own - mirrored).abs().max() <= 1 < (own - other).abs().float().mean()
    assert not signature(Image.new("RGB", (1, 40), "red")).any()


@pytest.mark.parametrize("count", [9, 60])
def test_altered_copies_are_one_object(count):
    truth = torch.arange(4 * count) // 4
    stored = signatures(copy for seed in range(count) for copy in altered(scene(seed)))
    found = find_objects(truth % 3, stored)
    assert min(agreement(found, truth)) > 0.95
    assert torch.equal(found, find_objects(70 - 7 * (truth % 3), stored))


def test_a_videos_frames_are_one_object():
    frames = [scene(n).crop((t // 4, 0, t // 4 + 80, 80)) for n in range(8) for t in range(40)]
    noise = np.random.default_rng(0).integers(9, size=(320, 80, 80, 3), dtype=np.uint8)
    truth = torch.arange(320) // 40
    stored = signatures(map(Image.fromarray, np.stack(frames) + noise))
    assert torch.equal(find_objects(truth % 2, stored), truth)


@pytest.mark.parametrize("each", [4, 10, 60])
def test_look_alikes_stay_single(each):
    labels = torch.arange(4 * each) % 4
    images = patterns(labels)
    stored = signatures(map(Image.fromarray, images.permute(0, 2, 3, 1).numpy()))
    for embeddings in (None, images.flatten(1).half()):
        assert len(find_objects(labels, stored, embeddings).unique()) >= 0.95 * len(labels)


def test_ids_override_and_unknown_signatures_link_to_nothing():
    stored = signatures(map(scene, [0, 0, 1, 0, 0, 0, 0]))
    stored[5:] = 0
    labels, ids = torch.tensor([0, 0, 1, 0, 1, 0, 0]), torch.tensor([9, -4, 9, 0, 0, 0, 0])
    assert find_objects(labels, stored, ids=ids).tolist() == [0, 1, 0, 2, 2, 3, 4]
    assert find_objects(labels, None, ids=ids).tolist() == [0, 1, 0, 2, 3, 4, 5]
    assert find_objects(labels, stored * 0, torch.ones(7, 3)).tolist() == list(range(7))
    assert find_objects(labels[:0], stored[:0]).tolist() == []


@pytest.mark.parametrize(("count", "width"), [(100, 1000), (BLOCK, 64)])
def test_embeddings_of_any_width_and_number_are_searched(count, width):
    generator = torch.Generator().manual_seed(0)
    truth = torch.arange(count).repeat(2)
    embeddings = torch.randn(count, width, generator=generator)[truth]
    embeddings += 0.2 * torch.randn(embeddings.shape, generator=generator)
    assert min(agreement(find_objects(truth * 0, None, embeddings.half()), truth)) > 0.95


def test_real_tiles_are_found(shared):
    root = shared("data/magnetic-tile")
    rows = list(csv.DictReader((root / "labels.csv").read_text().splitlines()))
    rows = [row for row in rows if row["fold"] == "3"]
    labels, tiles = (
        torch.from_numpy(np.unique([row[name] for row in rows], return_inverse=True)[1])
        for name in ("label", "tile")
    )
    found = find_objects(labels, signatures(Image.open(root / row["path"]) for row in rows))
    precision, recall = agreement(found, 6 * tiles + labels)
    assert precision > 0.8  # the column is itself inferred
    assert recall > 0.9


def test_unrelated_photos_stay_single(shared):
    files = sorted(shared("data/pacs/photo").glob("*/*.jpg"))
    files = [file for file in files if file.parent.name != "person"]  # the same people recur
    labels = np.unique([file.parent.name for file in files], return_inverse=True)[1]
    found = find_objects(torch.from_numpy(labels), signatures(map(Image.open, files)))
    assert len(found.unique()) > 0.95 * len(files)


def test_a_share_is_made_of_whole_objects():
    # Ten objects of three photos; two large objects; one object.
    objects = torch.arange(13).repeat_interleave(torch.tensor([3] * 10 + [9, 7, 5]))
    labels = torch.tensor([0] * 30 + [1] * 16 + [2] * 5)
    held = object_share(labels, 0.2, objects)
    assert labels[held].bincount(minlength=3).tolist() == [6, 7, 0]
    assert not torch.isin(objects[held], objects[~held]).any()
    assert torch.equal(object_share(labels, 0.2, torch.arange(51)), class_share(labels, 0.2))


def test_an_object_may_span_classes():
    labels, objects = torch.arange(40) % 2, torch.arange(40) // 4
    held = object_share(labels, 0.2, objects)
    assert labels[held].bincount().tolist() == [4, 4]
    assert len(objects[held].unique()) == 2
