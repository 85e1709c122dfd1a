import itertools
import os
import random
import shutil
import threading

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor, resized_crop
from trees import jpeg_of, write

from unswayed.data import files, parallel, resize_crop
from unswayed.data.examples import Request
from unswayed.data.files import ImageFiles
from unswayed.data.folders import class_folders, find_pictures, index_classes, walk_files
from unswayed.data.pictures import read_picture
from unswayed.data.resize_crop import random_box
from unswayed.errors import UnswayedError
from unswayed.seeds import derive

CPU = torch.device("cpu")
COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def tree(root, *names):
    return [write(root / name, jpeg_of(name, 8, 8)) for name in names]


def noise_files(root, *shapes):
    rng = np.random.default_rng(0)
    paths = [root / f"{i}.png" for i in range(len(shapes))]
    for path, shape in zip(paths, shapes, strict=True):
        Image.fromarray(rng.integers(64, 192, (*shape, 3), np.uint8)).save(path)
    return paths


def batch(source, rows, seed=None):
    (images,) = source.read([Request(torch.tensor(rows, dtype=torch.long), seed)], CPU)
    return images


def decoders():
    return [thread for thread in threading.enumerate() if thread.name.startswith("unswayed-decode")]


@pytest.fixture
def decoded(monkeypatch):
    """The paths that `ImageFiles` has decoded so far."""
    paths = []
    monkeypatch.setattr(
        files, "read_picture", lambda path, side: paths.append(path) or read_picture(path, side)
    )
    return paths


def test_pictures_are_found_at_any_depth_without_junk(tmp_path):
    wanted = tree(tmp_path, "a.JPG", "b/deep/c.jpeg", "b/e.WebP", "d.jpg/f.tiff", "z.png")
    tree(tmp_path, ".ipynb_checkpoints/a.jpg", "__MACOSX/b/e.jpg", "b/._e.jpg", ".DS_Store")
    tree(tmp_path, "Thumbs.db", "README", "b/README.md")
    assert find_pictures(tmp_path) == wanted


def test_links_are_followed_but_not_in_circles(tmp_path):
    tree(tmp_path, "store/cat/1.jpg")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cat").symlink_to(tmp_path / "store/cat")
    (tmp_path / "store/cat/again").symlink_to(tmp_path / "store/cat")
    assert list(index_classes(tmp_path / "data", ["cat"]).files) == [tmp_path / "data/cat/1.jpg"]


def test_a_link_to_itself_is_walked_past(tmp_path):
    tree(tmp_path, "z.jpg")
    (tmp_path / "loop.jpg").symlink_to("loop.jpg")
    assert list(walk_files(tmp_path)) == ["loop.jpg", "z.jpg"]


def test_a_class_has_the_pictures_at_any_depth_of_its_folder(tmp_path):
    paths = tree(tmp_path, "ant/1.jpg", "ant/more/2.jpg", "cat/1.jpg")
    tree(tmp_path, "bee/.DS_Store", ".ipynb_checkpoints/1.jpg", "__MACOSX/ant/1.jpg", "README.txt")
    assert list(class_folders(tmp_path)) == ["ant", "bee", "cat"]
    index = index_classes(tmp_path, ["ant", "cat"])
    assert (list(index.files), index.labels.tolist()) == (paths, [0, 0, 1])


def test_both_unicode_forms_are_one_class(tmp_path):
    tree(tmp_path, f"{COMPOSED}/1.jpg", f"{DECOMPOSED}/2.jpg", "caff/1.jpg", "=1+1/<b>.jpg")
    classes = list(class_folders(tmp_path))
    index = index_classes(tmp_path, classes)
    assert (classes, index.labels.tolist()) == (["=1+1", "caff", COMPOSED], [0, 1, 2, 2])
    assert all(path.is_file() for path in index.files)
    assert index_classes(tmp_path, [DECOMPOSED]).labels.tolist() == [0, 0]


def test_given_classes_are_kept_in_their_order(tmp_path):
    ant, _, cat = tree(tmp_path, "ant/1.jpg", "bee/1.jpg", "cat/1.jpg")
    index = index_classes(tmp_path, ["cat", "ant"])
    assert (list(index.files), index.labels.tolist()) == ([cat, ant], [0, 1])


@pytest.mark.parametrize(
    ("folder", "classes", "message"),
    [
        ("absent", ["ant"], "Cannot list .*absent: No such file"),
        ("ant/1.jpg", ["ant"], "Cannot list .*Not a directory"),
        ("ant", ["ant"], "no class folders"),
        ("bee", ["notes"], "no images for notes"),
        (".", ["ant", "dog", "../x"], r"no folder for dog, \.\./x"),
        (".", ["ant", "bee"], "no images for bee"),
    ],
)
def test_a_wrong_folder_is_explained(tmp_path, folder, classes, message):
    tree(tmp_path, "ant/1.jpg")
    write(tmp_path / "bee/notes/1.txt", b"Words.")
    with pytest.raises(UnswayedError, match=message):
        index_classes(tmp_path / folder, classes)


def test_test_framing_is_torchvisions(tmp_path):
    paths = noise_files(tmp_path, (375, 500), (500, 333), (256, 256), (40, 301), (1, 1))
    framing = transforms.Compose(
        [transforms.Resize(256, Image.BICUBIC), transforms.CenterCrop(224)]
    )
    expected = torch.stack([pil_to_tensor(framing(Image.open(path))) for path in paths])
    images = batch(ImageFiles(paths, 224), range(5))
    assert images.dtype == torch.uint8
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert (images.int() - expected).abs().max() <= 1


def test_a_large_jpeg_decoded_small_stays_close_to_torchvisions(tmp_path):
    (small,) = noise_files(tmp_path, (30, 40))
    Image.open(small).resize((1600, 1200), Image.Resampling.BICUBIC).save(tmp_path / "large.jpg")
    framing = transforms.Compose([transforms.Resize(64, Image.BICUBIC), transforms.CenterCrop(56)])
    expected = pil_to_tensor(framing(Image.open(tmp_path / "large.jpg")))
    difference = batch(ImageFiles([tmp_path / "large.jpg"], 56), [0])[0].float() - expected
    assert difference.abs().mean() < 2


def test_files_of_the_right_size_can_pass_untouched(tmp_path):
    (path,) = noise_files(tmp_path, (24, 40))
    source = ImageFiles([path], (24, 40), crop_pct=1.0)
    assert torch.equal(batch(source, [0])[0], pil_to_tensor(Image.open(path)))
    assert batch(source, [0], seed=1).shape == (1, 3, 24, 40)
    assert batch(source, []).shape == (0, 3, 24, 40)


@pytest.mark.parametrize(("width", "height", "least"), [(500, 375, 0.08), (300, 500, 0.5)])
def test_crops_are_distributed_as_torchvisions(width, height, least):
    dice, image = random.Random(0), torch.empty(3, height, width)
    ours = np.array([random_box(width, height, least, dice) for _ in range(3000)])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        draw = transforms.RandomResizedCrop.get_params
        theirs = [draw(image, (least, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    top, left, down, across = np.array(theirs).T
    ours[:, 2:] -= ours[:, :2]
    for mine, reference in zip(ours.T, (left, top, across, down), strict=True):
        edges = np.arange(501)
        below = [np.searchsorted(np.sort(values), edges) / 3000 for values in (mine, reference)]
        assert np.abs(below[0] - below[1]).max() < 0.05  # Kolmogorov-Smirnov, at p = 0.001


def test_a_very_oblong_picture_gives_its_middle():
    assert random_box(1000, 30, 0.5, random.Random(0)) == (480, 0, 520, 30)


def test_a_crop_depends_only_on_the_seed_and_the_position(tmp_path, monkeypatch):
    paths = noise_files(tmp_path, (40, 50), (60, 30))
    source = ImageFiles(paths, 16, least_area=0.3)
    states = random.getstate(), torch.get_rng_state()
    first = batch(source, [0, 0, 1], seed=7)
    assert states[0] == random.getstate()
    assert torch.equal(states[1], torch.get_rng_state())
    assert not torch.equal(first[0], first[1])
    assert not torch.equal(first, batch(source, [0, 0, 1], seed=8))
    monkeypatch.setattr(parallel, "THREADS", 5)
    assert torch.equal(first[1], batch(source, [1, 0], seed=7)[1])
    left, top, right, bottom = random_box(30, 60, 0.3, random.Random(derive(7, 2)))
    expected = resized_crop(Image.open(paths[1]), top, left, bottom - top, right - left, [16, 16])
    assert torch.equal(first[2], pil_to_tensor(expected))


def test_two_reads_can_be_active_at_once(tmp_path):
    source = ImageFiles(noise_files(tmp_path, *[(20, 30)] * 6), 8)
    new = [Request(torch.tensor([i, 5 - i]), i) for i in range(6)]
    replay = [Request(torch.tensor([i])) for i in range(6)]
    together = zip(source.read(new, CPU), source.read(replay, CPU), strict=True)
    for i, (new_images, replayed) in enumerate(together):
        assert torch.equal(new_images, batch(source, [i, 5 - i], i))
        assert torch.equal(replayed, batch(source, [i]))


def test_reading_ahead_is_bounded_and_closing_drops_it(tmp_path, monkeypatch):
    quick, slow = noise_files(tmp_path, (8, 8), (8, 8))
    release, begun = threading.Event(), []

    def held_up(path, side):
        if path == slow:
            begun.append(path)
            release.wait(30)
        return read_picture(path, side)

    monkeypatch.setattr(files, "read_picture", held_up)
    numbers = itertools.count()
    endless = (Request(torch.full((100,), min(number, 1))) for number in numbers)
    batches = ImageFiles([quick, slow], 8).read(endless, CPU)
    next(batches)
    assert next(numbers) == 1 + resize_crop.BATCHES_AHEAD
    batches.close()
    release.set()
    for thread in decoders():
        thread.join(30)
    assert not decoders()
    assert len(begun) <= parallel.THREADS


@pytest.mark.parametrize(("cache_bytes", "decodes"), [(resize_crop.CACHE_BYTES, 2), (4000, 6)])
def test_only_a_small_set_is_decoded_once(tmp_path, monkeypatch, decoded, cache_bytes, decodes):
    monkeypatch.setattr(resize_crop, "CACHE_BYTES", cache_bytes)
    source = ImageFiles(noise_files(tmp_path, (24, 24), (24, 24)), 8)
    epochs = [batch(source, [0, 1], seed=0) for _ in range(3)]
    assert len(decoded) == decodes
    assert torch.equal(epochs[0], epochs[2])


def test_damaged_files_are_named_before_and_during_reading(tmp_path):
    paths = tree(tmp_path, *[f"{i:03}.jpg" for i in range(130)])
    paths[3].write_bytes(b"")
    paths[64].unlink()
    paths[129].write_bytes(jpeg_of("cat", 64, 64, noise=50)[:-200])
    source = ImageFiles(paths, 8)
    damaged = source.damaged()
    assert list(damaged) == [3, 64, 129]
    assert all(str(paths[row]) in message for row, message in damaged.items())
    with pytest.raises(UnswayedError, match=r"129\.jpg"):
        batch(source, [0, 129])


def test_the_fingerprint_follows_the_images_and_not_their_place(tmp_path):
    def fingerprint(root):
        listed, indexed = find_pictures(root), index_classes(root, list(class_folders(root))).files
        assert ImageFiles(listed, 8).fingerprint() == ImageFiles(indexed, 8).fingerprint()
        return ImageFiles(indexed, 8).fingerprint()

    ant, _ = tree(tmp_path / "here", "ant/1.jpg", "bee/1.jpg")
    original = fingerprint(tmp_path / "here")
    os.utime(ant, (0, 0))
    there = shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert fingerprint(there) == original
    (there / "bee").rename(there / "cat")
    ant.write_bytes(jpeg_of("ant/1.jpg", 8, 8, seed=1))
    assert len({original, fingerprint(there), fingerprint(tmp_path / "here")}) == 3


def test_a_fraction_out_of_range_is_refused():
    with pytest.raises(UnswayedError, match="least_area is 8"):
        ImageFiles([], 8, least_area=8)
