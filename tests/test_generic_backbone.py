"""An imported classifier that is blind to the new classes, with a generic backbone beside it."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.testing import assert_close

import unswayed
from unswayed import Learner, UnswayedError
from unswayed.core import Classifier
from unswayed.networks.backbone import Backbone
from unswayed.networks.saved import save_model
from unswayed.networks.zoo import Timm
from unswayed.preprocessing import Preprocessing

CLASSES = ("old0", "old1", "old2", "new0", "new1")
CENTRES = np.random.default_rng(0).normal(size=(5, 4, 4, 3))
CENTRES[3:, ..., 0] = CENTRES[:2, ..., 0]  # in red, each new class is an old one


@pytest.fixture(autouse=True)
def tiny_generic_backbone(monkeypatch):
    monkeypatch.setattr(Timm, "trained", Timm.untrained)
    monkeypatch.setattr("unswayed.learner.choices.GENERIC_BACKBONE", "timm/test_vit")
    monkeypatch.setitem(unswayed.networks.named.SIDES, "timm/test_vit", 32)


def picture(number):
    pixels = CENTRES[number % 5] + 0.4 * np.random.default_rng(number).normal(size=(4, 4, 3))
    return Image.fromarray((128 + 40 * pixels).clip(0, 255).astype(np.uint8))


def items(classes, count, start=0):
    return [(picture(5 * n + c), CLASSES[c]) for c in classes for n in range(start, start + count)]


def red():
    layer = nn.Conv2d(3, 1, 1, bias=False)
    layer.weight.data = torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)
    return nn.Sequential(layer, nn.Flatten())


def imported(tmp_path, head="linear", **options):
    classifier = Classifier(Backbone.around(red()), Preprocessing((4, 4)), head)
    classifier.grow(CLASSES[:3])
    classifier.head.weight.data = torch.from_numpy(CENTRES[:3, ..., 0]).flatten(1).float()
    save_model(tmp_path / "imported", classifier, "custom:red")
    return Learner(weights=tmp_path / "imported", backbone=red(), quiet=True, **options)


def accuracy(learner, classes):
    images, labels = zip(*items(classes, 40, 500), strict=True)
    return np.mean([p.label == y for p, y in zip(learner.predict(images), labels, strict=True)])


def everyday(folder):
    """A tenth are of the new classes."""
    folder.mkdir()
    for number, (image, _) in enumerate(items(range(3), 30, 100) + items((3, 4), 5, 100)):
        image.save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("head", ["linear", "cosine", "nearest-mean"])
def test_with_unlabelled_images_old_and_new_classes_are_both_right(tmp_path, head):
    learner = imported(tmp_path, head)
    assert accuracy(learner, range(3)) > 0.95
    update = learner.learn(items((3, 4), 40), unlabelled=everyday(tmp_path / "everyday"))
    assert (update.images, update.unmeasured) == (80, list(CLASSES[:3]))
    assert min(accuracy(learner, range(3)), accuracy(learner, (3, 4))) > 0.95
    learner.save(tmp_path / "model")
    images = torch.randint(256, (9, 3, 4, 4), dtype=torch.uint8)
    opened = unswayed.load_model(tmp_path / "model", red())
    assert_close(opened(images).logits, learner.classifier(images).logits)
    assert np.mean([p.unknown for p in learner.predict(images)]) > 0.7


def test_without_any_old_image_the_generic_backbone_still_parts_them(tmp_path):
    def total(learner):
        learner.learn(items((3, 4), 40))
        return (accuracy(learner, range(3)) + accuracy(learner, (3, 4))) / 2

    assert total(imported(tmp_path, generic_backbone="none")) < 0.75
    beside = imported(tmp_path)
    assert total(beside) > 0.85
    assert beside.predict(picture(0))[0].unknown is None
    beside.export(tmp_path / "model.onnx")


def test_unlabelled_images_are_rows_like_others(tmp_path):
    learner, folder = imported(tmp_path), everyday(tmp_path / "everyday")
    learner.learn(new := items((3, 4), 25))
    assert learner.learn(new, unlabelled=folder).total == 150
    assert not learner.learn(new, unlabelled=folder).classes
    before = learner.predict(folder, exact=True)
    learner.rebuild(data=[new])
    assert learner.predict(folder, exact=True) == before

    update = learner.learn([(Image.open(folder / "99.png"), "new1")])
    assert (update.images, update.corrected, update.total) == (1, 0, 150)
    assert learner.forget(folder).removed == 100


def test_an_old_class_that_only_strays_were_given_to_has_no_row_and_nothing_is_marked(tmp_path):
    (folder := tmp_path / "everyday").mkdir()
    for number, (image, _) in enumerate(items((0, 2), 20, 100) + items([4], 2, 100)):
        image.save(folder / f"{number}.png")
    learner = imported(tmp_path)
    learner.learn(items((3, 4), 40), unlabelled=folder)
    assert min(accuracy(learner, (0, 2)), accuracy(learner, (3, 4))) > 0.95
    assert learner.predict(picture(1))[0].unknown is None


def test_an_adapter_never_goes_into_the_imported_network(tmp_path):
    with pytest.raises(UnswayedError, match="would change the imported classifier"):
        imported(tmp_path, generic_backbone="none", adapt=True)


def test_unlabelled_is_refused_where_it_cannot_work(tmp_path):
    new, folder = items((3, 4), 5), everyday(tmp_path / "everyday")
    with pytest.raises(UnswayedError, match="Give --from too"):
        Learner(backbone=red(), size=4).learn(new, unlabelled=folder)
    with pytest.raises(UnswayedError, match="Give --from too"):
        Learner(backbone=red(), size=4, generic_backbone="timm/test_vit")
    with pytest.raises(UnswayedError, match="not a folder with images"):
        imported(tmp_path).learn(new, unlabelled=tmp_path / "missing")
    for path in sorted(folder.iterdir())[5:]:
        path.unlink()
    with pytest.raises(UnswayedError, match="needs 20 images or more"):
        imported(tmp_path).learn(new, unlabelled=folder)
