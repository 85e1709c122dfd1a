"""`unswayed corrupt` and `unswayed stylize apply`."""

import pytest
import torch
from PIL import Image

import unswayed
from unswayed.cli import main
from unswayed.data.arrays import read_pixels


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in/cats").mkdir(parents=True)
    for name, size in (("in/cats/a.JPG", (50, 33)), ("in/b.png", (20, 20)), ("style.png", (9, 70))):
        Image.radial_gradient("L").resize(size).convert("RGB").save(tmp_path / name)
    return tmp_path / "in"


def corrupt(photos, name="gaussian_noise"):
    out = photos.with_name("out")
    return main(["corrupt", str(photos), "--name", name, "--severity", "3", "--out", str(out)])


def test_corrupt_mirrors_the_folder_and_the_python_function(photos, capsys):
    assert corrupt(photos) == 0
    expected = unswayed.corrupt(read_pixels(photos / "cats/a.JPG"), "gaussian_noise", 3)
    assert read_pixels(photos.with_name("out") / "cats/a.png").equal(expected)
    assert corrupt(photos) == 2
    assert "nothing is overwritten" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extra", "name", "message"),
    [("z.png", "fog", "z.png"), ("b.jpg", "fog", "would both become"), ("x.txt", "fgo", "fog")],
)
def test_a_mistake_writes_nothing(photos, extra, name, message, capsys):
    (photos / extra).write_bytes(b"" if extra == "z.png" else (photos / "b.png").read_bytes())
    assert corrupt(photos, name) == 2
    assert message in capsys.readouterr().err
    assert not photos.with_name("out").exists()


def test_stylize_takes_the_styles_colour_and_keeps_the_size(photos):
    style, out = photos.with_name("style.png"), photos.with_name("out")
    Image.new("RGB", (9, 70), (200, 40, 40)).save(style)
    assert main(["stylize", "apply", str(photos), "--style", str(style), "--out", str(out)]) == 0
    pixels = read_pixels(out / "cats/a.png")
    assert pixels.shape == (1, 3, 33, 50)
    assert (pixels.float().mean((0, 2, 3)) - torch.tensor([200, 40, 40])).abs().max() < 30
