import json
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import unswayed
from unswayed.core import Hardware
from unswayed.errors import UnswayedError
from unswayed.model import TorchModel
from unswayed.networks.backbone import Backbone
from unswayed.networks.branches import Branched
from unswayed.networks.classifier import HEADS, Classifier
from unswayed.preprocessing import Preprocessing, Tones
from unswayed.serving import export as exporting
from unswayed.serving.export import export
from unswayed.serving.framing import framing
from unswayed.serving.images import ImageIterator
from unswayed.serving.predict import predict

onnxruntime = pytest.importorskip("onnxruntime")

CLASSES = ("café", 'say "<b>"', "=1+1", "grey")
TINTS = torch.tensor([[120, 0, 0], [0, 120, 0], [0, 0, 120], [120, 120, 120]]).byte()
INPUTS = Preprocessing((12, 16), (0.4, 0.5, 0.6), (0.2, 0.3, 0.4), 0.8)


def layers():
    torch.manual_seed(0)
    return [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 6, 3)]


def model(head="linear", *more):
    backbone = Backbone([*layers(), *more])
    if head == "branches":
        classifier = Branched(backbone, INPUTS, members=2, atoms=12)
        classifier.grow(CLASSES[:2])
    else:
        classifier = Classifier(backbone, INPUTS, head)
    classifier.grow(CLASSES)
    return classifier.eval()


def pictures(count, height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (count, 5, 5, 3), np.uint8)
    fine = [np.array(Image.fromarray(picture).resize((width, height))) for picture in coarse]
    return torch.from_numpy(np.stack(fine)).permute(0, 3, 1, 2).contiguous()


def tinted(count, height=41, width=29):
    labels = torch.arange(count) % len(TINTS)
    return pictures(count, height, width) // 2 + TINTS[labels, :, None, None], labels


def trained(network, logits_of, images, labels, steps):
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits_of(images), labels).backward()
        optimiser.step()
    return network.eval()


def trained_classifier(head):
    classifier = model(head)
    return trained(classifier, lambda x: classifier(x).logits, *tinted(16, *INPUTS.size), steps=40)


def branches():
    """Each branch is sure of its own two classes, and unsure of the others."""
    classifier, (images, labels) = model("branches").requires_grad_(), tinted(16, *INPUTS.size)
    own = torch.eye(4)[labels].view(-1, 2, 2).mT
    targets = own + (1 - own.sum(1, keepdim=True)) / 2
    return trained(
        classifier, lambda x: classifier(x).logits.view(-1, 2, 2).mT, images, targets, 40
    )


def learned(learner, classes):
    images, labels = tinted(40)
    chosen = torch.isin(labels, torch.tensor(classes))
    data = TensorDataset(images[chosen], labels[chosen])
    data.classes = CLASSES
    learner.learn(data)
    return learner.classifier


def analytic():
    learner = unswayed.Learner(backbone=nn.Sequential(*layers()), size=16, device="cpu", quiet=True)
    return learned(learner, [0, 1, 2, 3])


def imported():
    """Two classes are answered by the imported rows, and two by solved ones."""
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2)
    images, labels = tinted(16, 32, 32)
    images = (images[labels < 2] / 255 - 0.5) / 0.5
    trained(network, network, images, labels[labels < 2], steps=15)
    learner = unswayed.Learner(
        weights=network, classes=CLASSES[:2], size=32, device="cpu", quiet=True
    )
    return learned(learner, [2, 3])


CLASSIFIERS = {head: partial(trained_classifier, head) for head in HEADS}
CLASSIFIERS |= {"analytic": analytic, "imported": imported, "branches": branches}


@pytest.mark.parametrize("head", CLASSIFIERS)
def test_an_export_answers_as_predict_does_on_any_size(head, tmp_path, capfd):
    classifier, out, (images, _) = CLASSIFIERS[head](), tmp_path / "model.onnx", tinted(12)
    capfd.readouterr()
    export(classifier, out)
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == [out]
    assert str(Path(exporting.__file__).parent).encode() not in out.read_bytes()

    session = onnxruntime.InferenceSession(out)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    probabilities, logits = session.run(["probabilities", "logits"], {"images": images.numpy()})
    assert (
        np.ptp(probabilities, axis=0).min() > 0.3
    )  # every class is likely somewhere, and not everywhere

    reference = TorchModel(classifier, Hardware.choose("cpu", "float32"))
    found = predict(reference, images)
    for row, (_, label, confidence, *_) in zip(probabilities, found, strict=True):
        assert [row[classes.index(label)], row.max()] == pytest.approx([confidence] * 2, abs=0.005)
    # Confident probabilities would hide a wrong logit.
    ((_, framed),) = ImageIterator(classifier.inputs).batches(images, len(images))
    expected = reference.logits(framed).numpy()
    assert logits == pytest.approx(expected, abs=0.01 * np.ptp(expected).item())


SIZES = [(15, 20), (15, 47), (58, 79), (7, 9), (1, 1), (3, 30)]


# At 40 rows, some pixels have two nearest neighbours, and rounding error chooses between them.
@pytest.mark.parametrize(
    ("interpolation", "size"),
    [
        *product(["bicubic", "bilinear"], [*SIZES, (40, 21)]),
        *product(["nearest"], [*SIZES, (41, 21), (30, 40)]),
    ],
)
@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_the_graph_frames_as_pillow_does_to_one_level(size, mode, interpolation):
    inputs = INPUTS._replace(crop_mode=mode, interpolation=interpolation)
    noise = torch.Generator().manual_seed(0)  # mild enough that the filter never overshoots
    images = torch.randint(64, 192, (2, 3, *size), dtype=torch.uint8, generator=noise)
    session = onnxruntime.InferenceSession(framing(inputs).SerializeToString())
    (framed,) = session.run(None, {"images": images.numpy()})
    ((_, expected),) = ImageIterator(inputs).batches(images, 2)
    assert np.abs(255 * framed - expected.numpy()).max() < 1.01


@pytest.mark.parametrize("mode", ["squash", "border"])
def test_a_deep_models_export_takes_raw_levels(mode, tmp_path):
    classifier, out = model(), tmp_path / "model.onnx"
    classifier.inputs = INPUTS._replace(crop_mode=mode, tones=Tones((7000, 9040), None, "most"))
    export(classifier, out)
    session = onnxruntime.InferenceSession(out)
    assert json.loads(session.get_modelmeta().custom_metadata_map["window"]) == [7000, 9040]
    grey = pictures(2, 20, 50)[:, :1]
    levels = 7000 + 8 * grey.numpy().astype(np.uint16)
    (logits,) = session.run(["logits"], {"images": levels.astype(np.float32)})
    for given in (grey, [Image.fromarray(image[0]) for image in levels]):
        ((_, framed),) = ImageIterator(classifier.inputs).batches(given, 2)
        assert logits == pytest.approx(classifier(framed).logits.detach().numpy(), abs=0.02)


class TwoFaced(nn.Module):
    def forward(self, maps):
        return maps + 1 if torch.compiler.is_exporting() else maps


class Undecided(nn.Module):
    def forward(self, maps):
        return maps if maps.sum() > 0 else -maps


@pytest.mark.parametrize(("layer", "cause"), [(TwoFaced, "differ"), (Undecided, "not convert")])
def test_a_failed_export_leaves_the_earlier_file(layer, cause, tmp_path):
    out = tmp_path / "model.onnx"
    out.write_text("earlier")
    with pytest.raises(UnswayedError, match=cause):
        export(model("linear", layer()), out)
    assert out.read_text() == "earlier"


def test_mistakes_name_their_cure(tmp_path, monkeypatch):
    with pytest.raises(UnswayedError, match=r"ends in \.onnx"):
        export(model(), tmp_path / "weights.safetensors")
    monkeypatch.setattr(exporting, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(UnswayedError, match=r'pip install "\.\[onnx\]"'):
        export(model(), tmp_path / "model.onnx")
