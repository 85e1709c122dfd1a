"""ImageNet and the published robustness sets, on small trees in their layouts."""

import shutil
from importlib.resources import files

import numpy as np
import pytest
import torch
import trees
from PIL import Image

from unswayed.data.imagenet import IMAGENET_100, read_imagenet
from unswayed.data.robustness import Cifar100C, ImageNetC, read_shifted
from unswayed.errors import UnswayedError

CLASSES = ("n03", "n01", "n02")


def assert_labels_match_colours(examples, classes):
    expected = np.stack([trees.colour_of(classes[label]) for label in examples.labels])
    medians = examples.images().flatten(2).median(2).values.numpy()
    assert np.abs(medians - expected).max() < 12


def synsets(name):
    return set(files("timm").joinpath(f"data/_info/{name}_synsets.txt").read_text().split())


def test_imagenet_100_is_the_published_subset():
    assert len(set(IMAGENET_100) & synsets("imagenet")) == 100
    assert len(set(IMAGENET_100) & synsets("imagenet_r")) == 19
    assert IMAGENET_100[:2] == ("n02129604", "n04517823")


def test_imagenet_100_is_picked_from_a_larger_tree(tmp_path):
    root = trees.imagenet(tmp_path, (*IMAGENET_100, "n01440764"))
    imagenet = read_imagenet(root, 100, size=16)
    assert (imagenet.classes, imagenet.published_order) == (IMAGENET_100, True)
    assert imagenet.train.labels.bincount().tolist() == [2] * 100
    assert imagenet.test.images().shape == (100, 3, 16, 16)
    assert_labels_match_colours(imagenet.train, IMAGENET_100)
    assert_labels_match_colours(imagenet.test, IMAGENET_100)
    with pytest.raises(UnswayedError, match="101 class folders"):
        read_imagenet(root, 1000)


@pytest.mark.parametrize("devkit", [2012, 2017, None])
def test_imagenet_1000_shuffles_the_devkits_order_or_says_that_it_could_not(tmp_path, devkit):
    root = trees.imagenet(tmp_path, trees.THOUSAND, train=1, side=8, devkit=devkit)
    imagenet = read_imagenet(root, 1000, size=8)
    numbered = trees.THOUSAND if devkit else sorted(trees.THOUSAND)
    assert imagenet.classes[:4] == tuple(numbered[i] for i in (54, 7, 894, 512))
    assert imagenet.published_order == bool(devkit)
    assert_labels_match_colours(imagenet.test[::50], imagenet.classes)


def test_imagenet_mistakes_are_explained(tmp_path):
    with pytest.raises(UnswayedError, match="does not hold ImageNet"):
        read_imagenet(tmp_path, 100)
    trees.imagenet(tmp_path, IMAGENET_100[:3], devkit=2012)
    with pytest.raises(UnswayedError, match=r"no folder for n03977966.* and 92 more"):
        read_imagenet(tmp_path, 100)
    with pytest.raises(UnswayedError, match=r"ground_truth\.txt does not number"):
        read_imagenet(tmp_path, 1000)
    shutil.rmtree(tmp_path / "val")
    trees.write(tmp_path / "val/ILSVRC2012_val_00000001.JPEG", trees.jpeg_of("any", 8, 8))
    with pytest.raises(UnswayedError, match=r"not sorted into class folders\. Move each"):
        read_imagenet(tmp_path, 100)


def test_cifar_severities_are_split_in_order_and_relabelled(tmp_path):
    folder = trees.cifar100_c(tmp_path, ["fog"], each=2)
    stacked, ids = np.load(folder / "fog.npy"), np.load(folder / "labels.npy")
    label_of = {68: 0, 56: 1, 0: 2}
    for root in (tmp_path, folder):
        for severity in range(1, 6):
            examples = Cifar100C(root, label_of).examples("fog", severity)
            rows = [r for r in range(200 * severity - 200, 200 * severity) if ids[r] in label_of]
            assert examples.labels.tolist() == [label_of[ids[row]] for row in rows]
            assert np.array_equal(examples.images().permute(0, 2, 3, 1), stacked[rows])


def test_cifar_needs_only_the_corruptions_asked_for(tmp_path):
    folder = trees.cifar100_c(tmp_path)
    (folder / "spatter.npy").write_bytes(b"")
    Cifar100C(folder, {0: 0}).require(trees.CORRUPTIONS)
    (folder / "fog.npy").unlink()
    (folder / "snow.npy").unlink()
    with pytest.raises(UnswayedError, match=r"lacks snow\.npy, fog\.npy\. Unpack"):
        Cifar100C(folder, {0: 0}).require(trees.CORRUPTIONS)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "truncated"),
        (lambda path: np.save(path, np.array([{}])), "not a plain array"),
        (lambda path: np.save(path, np.load(path)[:100]), r"uint8 \(100, 32, 32, 3\)"),
        (lambda path: np.save(path, np.load(path) / 255), "float64"),
        (lambda path: path.with_stem("labels").unlink(), r"labels\.npy: No such file"),
        (lambda path: np.save(path.with_stem("labels"), np.arange(7)), "five severities"),
        (lambda path: np.save(path.with_stem("labels"), np.arange(500) % 10), "class 68"),
    ],
)
def test_wrong_cifar_files_are_refused_up_front(tmp_path, spoil, message):
    spoil(trees.cifar100_c(tmp_path, ["fog"]) / "fog.npy")
    with pytest.raises(UnswayedError, match=message):
        Cifar100C(tmp_path, {68: 0}).require(["fog"])


@pytest.mark.parametrize("categories", [False, True])
def test_imagenet_c_is_read_without_resampling(tmp_path, categories):
    names = ["fog", "contrast"]
    root = trees.imagenet_c(tmp_path, (*CLASSES, "n04"), names, side=224, categories=categories)
    corrupted = ImageNetC(root, CLASSES)
    corrupted.require(names)
    examples = corrupted.examples("fog", 4)
    assert examples.labels.tolist() == [0, 1, 2]
    for image, name in zip(examples.images(), CLASSES, strict=True):
        (path,) = root.glob(f"**/fog/4/{name}/*.JPEG")
        assert np.array_equal(image.permute(1, 2, 0), Image.open(path))


def test_an_incomplete_imagenet_c_is_refused_up_front(tmp_path):
    corrupted = ImageNetC(trees.imagenet_c(tmp_path, CLASSES, ["fog", "snow"]), CLASSES)
    with pytest.raises(UnswayedError, match=r"lacks frost, pixelate\. Unpack"):
        corrupted.require(["fog", "frost", "pixelate"])
    with pytest.raises(UnswayedError, match="no severity 0"):
        corrupted.examples("fog", 0)
    shutil.rmtree(tmp_path / "snow/5/n01")
    with pytest.raises(UnswayedError, match="snow/5 has no folder for n01"):
        corrupted.require(["fog", "snow"])


def test_a_shifted_domain_keeps_the_models_labels(tmp_path):
    folder = trees.imagenet_r(tmp_path)
    for root in (tmp_path, folder):
        examples = read_shifted(root, IMAGENET_100, size=16)
        assert torch.equal(examples.labels, torch.arange(0, 100, 5).repeat_interleave(2))
        assert_labels_match_colours(examples, IMAGENET_100)
    with pytest.raises(UnswayedError, match="none of the classes cat, dog"):
        read_shifted(folder, ("cat", "dog"))
