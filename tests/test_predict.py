import io
import itertools
import json
import os
import sys

import numpy as np
import pytest
import torch
import tyro
from PIL import Image
from torch import nn

from unswayed.cli import main, serve
from unswayed.core import Hardware
from unswayed.data.examples import Examples
from unswayed.data.files import ImageFiles
from unswayed.errors import UnswayedError
from unswayed.model import Model, TorchModel
from unswayed.networks.backbone import Backbone
from unswayed.networks.classifier import Classifier
from unswayed.networks.named import build_classifier
from unswayed.networks.saved import save_model
from unswayed.preprocessing import Preprocessing
from unswayed.serving.predict import predict

CPU = Hardware.choose("cpu", "float32")
COLOURS = ("red", "lime", "blue")


class ByChannel(Model):
    """A `Model` that is no torch module. Its logits are the mean of each channel, from -1 to 1."""

    classes, preprocessing, hardware = COLOURS, Preprocessing((96, 96), crop_pct=0.75), CPU

    def logits(self, images, rough=False):
        return torch.from_numpy(images.numpy().mean((2, 3)) / 127.5 - 1).float()


@pytest.fixture
def colours():
    return ByChannel()


@pytest.fixture
def saved(tmp_path):
    classifier = build_classifier("pooled-cnn", Preprocessing((16, 16)), "linear")
    classifier.grow(["é\x1b[2J\n"])
    save_model(tmp_path / "model", classifier, "pooled-cnn")
    return tmp_path / "model"


def paint(path, colour="red"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (30, 20), colour).save(path, "PNG")
    return path


def test_close_calls_are_settled_in_float32():
    """bfloat16 rounds 1.001 to 1, and 0.3 to 0.3008."""
    mixing = nn.Conv2d(3, 2, 1, bias=False)
    mixing.weight.data = torch.tensor([[1, 0, 0.3], [1.001, 0, 0]]).view(2, 3, 1, 1)
    classifier = Classifier(Backbone([mixing]), Preprocessing((1, 1), (0, 0, 0), (1, 1, 1)))
    classifier.grow("ab")
    classifier.head.load_state_dict({"weight": 5 * torch.eye(2), "bias": torch.zeros(2)})
    images = torch.tensor([[255, 0, 0], [0, 0, 255]]).byte().view(2, 3, 1, 1)
    fast = Hardware(CPU.device, bfloat16=True)
    models = [TorchModel(classifier, fast, exact) for exact in (False, True)]
    (close, clear), exact = (list(predict(model, images)) for model in models)
    assert (close.label, clear.label) == ("b", "a")
    assert exact[1].confidence == pytest.approx(1 / (1 + np.exp(-1.5)), abs=1e-6)
    assert 1e-4 < abs(clear.confidence - exact[1].confidence) < 1e-2
    assert models[0].logits(images, rough=True)[0].tolist() == [5, 5]


@pytest.mark.parametrize("training", ["whole", "part"])
def test_the_callers_module_is_left_as_it_is(training):
    norm = nn.BatchNorm2d(3)
    classifier = Classifier(Backbone([norm]), Preprocessing((4, 4)))
    classifier.grow("ab")
    images = torch.full((2, 3, 4, 4), 255, dtype=torch.uint8)
    expected = classifier.eval()(images).logits
    (classifier if training == "whole" else norm).train()
    assert TorchModel(classifier, CPU).logits(images).allclose(expected)
    assert norm.training
    assert not norm.running_mean.any()


def test_files_and_folders_are_labelled_in_order(colours, tmp_path):
    files = [paint(tmp_path / f"in/{n // 9}/{n:02}.PNG", COLOURS[n % 3]) for n in range(40)]
    (tmp_path / "in/README").touch()
    (tmp_path / "in/._0.png").touch()
    single = paint(tmp_path / "no-suffix", "lime")
    found = list(predict(colours, [tmp_path / "in", str(single)]))
    assert [p.path for p in found] == [*files, single]
    assert [p.label for p in found] == [COLOURS[n % 3] for n in range(41)]
    assert found[0].confidence == pytest.approx(np.e / (np.e + 2 / np.e), abs=1e-5)


def test_no_picture_in_a_folder_is_passed_over_in_silence(colours, tmp_path):
    kinds = {"a": "JPEG", "b.mpo": "MPO", "c.jp2": "JPEG2000", "d.HEIC": "HEIF", "e.nef": "TIFF"}
    for name, kind in kinds.items():
        Image.new("RGB", (32, 32), "red").save(tmp_path / name, kind)
    (tmp_path / "f.txt").write_text("Notes")
    (tmp_path / "g.jpg").symlink_to("g.jpg")
    faults = []
    found = [(p.path.name, p.label) for p in predict(colours, tmp_path, faults.append)]
    assert found == [(name, "red") for name in list(kinds)[:4]]
    for name, fault in zip(("e.nef", "g.jpg"), faults, strict=True):
        assert name in str(fault)


def test_every_kind_of_input_is_framed_as_in_learning(colours, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (7, 5, 3), np.uint8).repeat(90, 0)
    pixels = pixels.repeat(110, 1)
    turned = Image.Exif()
    turned[274] = 6
    Image.fromarray(np.rot90(pixels)).save(path := tmp_path / "a.png", exif=turned)
    framed = Examples.of(ImageFiles([path], 96, crop_pct=0.75), torch.zeros(1)).images()
    expected = colours.logits(framed).softmax(1).max().item()
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    for given in (path, Image.open(path), pixels, tensor, tensor[None], [tensor / 255]):
        (found,) = predict(colours, given)
        assert found.confidence == pytest.approx(expected, abs=1e-6)
        assert found.path == (path if given is path else None)


def test_an_endless_stream_is_read_only_a_little_ahead(colours):
    counter = itertools.count()
    endless = (Image.new("RGB", (4, 4), "blue") for _ in counter)
    assert {p.label for p in itertools.islice(predict(colours, endless), 100)} == {"blue"}
    assert next(counter) < 150


@pytest.mark.parametrize("wrong", [3, b"bytes", torch.zeros(2, 8, 8, 3), -torch.ones(3, 4, 4)])
def test_what_is_no_image_is_refused(colours, wrong):
    with pytest.raises(UnswayedError, match="Cannot label"):
        list(predict(colours, wrong))


def test_python_raises_at_an_unreadable_file(colours, tmp_path):
    found = predict(colours, [paint(tmp_path / "a.png"), tmp_path / "gone.png"])
    assert next(found).label == "red"
    with pytest.raises(UnswayedError, match=r"gone\.png"):
        next(found)


def test_the_command_names_what_it_cannot_read_and_carries_on(saved, tmp_path, capsys):
    good = [paint(tmp_path / "in" / name) for name in ("a.png", "c.png")]
    (tmp_path / "in/b.png").write_bytes(good[0].read_bytes()[:50])
    (tmp_path / "empty").mkdir()
    arguments = [saved, tmp_path / "gone.jpg", tmp_path / "empty", tmp_path / "in", "--json"]
    assert tyro.cli(serve.predict, args=list(map(str, arguments))) == 2
    out, errors = capsys.readouterr()
    assert [json.loads(line) for line in out.splitlines()] == [
        {
            "path": str(path),
            "label": "é\x1b[2J\n",
            "confidence": 1,
            "unknown": None,
            "novelty": None,
        }
        for path in good
    ]
    for name, line in zip(("gone.jpg", "empty", "b.png"), errors.splitlines(), strict=True):
        assert name in line


def test_odd_names_stay_on_one_line_in_any_encoding(saved, tmp_path, monkeypatch):
    path = paint(tmp_path / "a\tb\n.png")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    assert serve.predict(saved, [path]) == 0
    assert written.getvalue().decode() == f"{tmp_path}/a\\tb\\n.png\t\\xe9\\x1b[2J\\n\t1.000\t-\n"


def test_a_closed_pipe_is_quiet(saved, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:  # closing it raises if anything is left to flush there
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["predict", str(saved), str(paint(tmp_path / "a.png"))]) == 141
