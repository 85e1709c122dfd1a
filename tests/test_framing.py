"""The whole picture counts."""

import numpy as np
import pytest
import torch
from PIL import Image

import unswayed
from unswayed.data.examples import Request
from unswayed.data.labelled import read_labelled
from unswayed.data.resize_crop import framed
from unswayed.preprocessing import Preprocessing


def strip(colour, seed=0, at=0):
    """Grey, with a coloured square at one end."""
    pixels = np.random.default_rng(seed).integers(120, 136, (20, 100, 3), np.uint8)
    pixels[:, at : at + 20] = Image.new("RGB", (20, 20), colour)
    return Image.fromarray(pixels)


def test_each_mode_by_hand():
    def reds(mode):
        inputs = Preprocessing((10, 10), mean=(0, 0, 1), crop_mode=mode, interpolation="nearest")
        return np.asarray(framed(strip("red"), inputs))

    assert (reds("center")[..., 0] < 255).all()
    assert (reds("squash")[..., 0] == 255).tolist() == [[True] * 2 + [False] * 8] * 10
    assert (reds("border")[..., 0] == 255).nonzero()[0].tolist() == [4, 4, 5, 5]
    assert (reds("border")[:4] == (0, 0, 255)).all()


@pytest.mark.parametrize("mode", ["squash", "border"])
@pytest.mark.parametrize("at", [0, 80])
def test_training_crops_reach_both_ends(mode, at):
    inputs = Preprocessing((32, 32), crop_mode=mode)
    source = read_labelled([(strip("red", at=at), "a")], inputs).examples.source
    (crops,) = source.read([Request(torch.zeros(200).long(), seed=0)], torch.device("cpu"))
    assert (crops[:, 0].amax((1, 2)) > 200).float().mean() > 0.85


def test_a_new_model_sees_a_subject_at_the_end():
    def accuracy(**options):
        torch.manual_seed(0)
        learner = unswayed.Learner(backbone=torch.nn.Conv2d(3, 8, 1), size=8, quiet=True, **options)
        learner.learn(rows[:20])
        found = learner.predict([picture for picture, _ in rows[20:]])
        return np.mean([p.label == name for p, (_, name) in zip(found, rows[20:], strict=True)])

    rows = [(strip(name, seed), name) for seed, name in enumerate(["red", "blue"] * 40)]
    assert accuracy() == 1
    assert accuracy(crop_mode="center") < 0.7
