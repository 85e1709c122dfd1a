import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.stylizer.images import StylizerImages
from unswayed.stylizer.perceptual_loss import PerceptualLoss
from unswayed.stylizer.scores import colour_transfer
from unswayed.stylizer.training import StylizerRecipe, train_stylizer
from unswayed.transforms.style import (
    Stylizer,
    adain,
    light_networks,
    load_stylizer,
    save_stylizer,
    vgg_networks,
)
from unswayed.transforms.style.weights import PACKAGED

# The released files' convolutions: layer number -> output channels.
RELEASED_ENCODER = {0: 3, 2: 64, 5: 64, 9: 128, 12: 128, 16: 256, 19: 256, 22: 256, 25: 256}
RELEASED_ENCODER |= {29: 512, 32: 512}
RELEASED_DECODER = {1: 256, 5: 256, 8: 256, 11: 256, 14: 128, 18: 128, 21: 64, 25: 64, 28: 3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def stylizer():
    return load_stylizer()


def blobs(count, height, width=None):
    return F.interpolate(torch.rand(count, 3, 4, 4), (height, width or height), mode="bilinear")


def roughness(images):
    return (images.diff(dim=2).abs().mean() + images.diff(dim=3).abs().mean()).item()


def test_adain_gives_the_content_pattern_the_style_statistics():
    content, style = torch.randn(2, 5, 6, 7), 3 * torch.randn(2, 5, 4, 9) + 2
    result = adain(content, style)
    close = {"atol": 1e-3, "rtol": 0}
    torch.testing.assert_close(
        torch.std_mean(result, (2, 3)), torch.std_mean(style, (2, 3)), **close
    )
    torch.testing.assert_close(F.instance_norm(result), F.instance_norm(content), **close)
    torch.testing.assert_close(adain(content, style, 0.25), 0.25 * result + 0.75 * content)


def test_the_packaged_stylizer_is_small_and_cheap(stylizer):
    def multiply_adds(model):
        with FlopCounterMode(display=False) as counter:
            model(blobs(1, 32), blobs(1, 32))
        return counter.get_total_flops() / 2

    vgg = multiply_adds(Stylizer(*vgg_networks()))
    assert vgg == pytest.approx(0.74e9, rel=0.01)
    assert multiply_adds(stylizer) < vgg / 20
    assert PACKAGED.stat().st_size < 3e6


@pytest.mark.parametrize("side", [32, 128])
def test_textures_change_and_shapes_survive(stylizer, side):
    content = torch.full((4, 3, side, side), 0.25) + 0.02 * torch.randn(4, 1, side, side)
    content[..., side // 4 : -side // 4, side // 4 : -side // 4] += 0.5
    smooth = blobs(4, side)[:, :1].expand(-1, 3, -1, -1)
    rough = smooth.flatten(2)[..., torch.randperm(side**2)].view_as(smooth)  # the same colours

    def texture_gain(transfer):
        return roughness(transfer(content, rough)) / roughness(transfer(content, smooth))

    assert texture_gain(colour_transfer) == pytest.approx(1, abs=0.01)
    assert texture_gain(stylizer) > 1.5
    layouts = [F.adaptive_avg_pool2d(x, 8).flatten() for x in (content, stylizer(content, rough))]
    assert torch.corrcoef(torch.stack(layouts))[0, 1] > 0.5


def test_less_strength_stays_nearer_the_content(stylizer):
    content, style = blobs(8, 32), blobs(8, 32) / 3
    errors = [F.l1_loss(stylizer(content, style, strength), content) for strength in (0, 0.5, 1)]
    assert errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize("size", [None, 64])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (32, 32), (37, 50)])
def test_any_size_gives_float32_pictures_of_that_size(stylizer, shape, size):
    with torch.autocast("cpu", torch.bfloat16):
        result = stylizer(blobs(2, *shape), blobs(1, 9, 20), size=size)
    assert (result.shape, result.dtype) == ((2, 3, *shape), torch.float32)
    assert 0 <= result.min() <= result.max() <= 1
    assert not result.requires_grad


def test_the_working_size_is_the_shorter_side():
    seen = []
    stylizer = Stylizer(nn.Identity(), nn.Identity())
    stylizer.encoder.register_forward_hook(lambda _, __, images: seen.append(images.shape[2:]))
    stylizer(blobs(1, 16, 24), blobs(1, 200, 100), size=64)
    assert seen == [(64, 96), (128, 64)]


@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_flat_images_give_finite_output(stylizer, level):
    flat, other = torch.full((1, 3, 32, 32), level), blobs(1, 32)
    for model in (stylizer, Stylizer(*vgg_networks())):
        assert (
            model(torch.cat([flat, flat, other]), torch.cat([flat, other, flat])).isfinite().all()
        )


def test_loading_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    load_stylizer()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_light_pair_that_was_not_trained_together_is_refused(stylizer, tmp_path):
    save_stylizer(Stylizer(light_networks().encoder, stylizer.decoder), tmp_path / "mixed")
    with pytest.raises(UnswayedError, match="not trained together"):
        load_stylizer(tmp_path / "mixed")


def test_other_files_are_refused(tmp_path):
    storage.write_tensors(tmp_path / "model", {"head.weight": torch.zeros(3)})
    with pytest.raises(UnswayedError, match="another network"):
        load_stylizer(tmp_path / "model")
    with pytest.raises(UnswayedError, match="Cannot read"):
        load_stylizer(tmp_path / "absent")
    with pytest.raises(UnswayedError, match=r"has no vgg_normalised\.pth"):
        load_stylizer(tmp_path)


def pass_through(layers, inputs):
    """Weights in a released layout that carry RGB along in the first three channels."""
    weights = {}
    for number, outputs in layers.items():
        kernel = 3 if number else 1
        weights[f"{number}.weight"] = torch.zeros(outputs, inputs, kernel, kernel)
        weights[f"{number}.weight"][:3, :3, kernel // 2, kernel // 2] = torch.eye(3)
        weights[f"{number}.bias"] = torch.zeros(outputs)
        inputs = outputs
    return weights


@pytest.fixture
def original(tmp_path):
    for name, weights in {
        "vgg_normalised.pth": pass_through(RELEASED_ENCODER, 3),
        "decoder.pth": pass_through(RELEASED_DECODER, 512),
    }.items():
        torch.save(weights, tmp_path / name, _use_new_zipfile_serialization=False)
    return tmp_path


def test_files_in_the_original_layout_load(original):
    content, style = blobs(2, 32), blobs(2, 32)
    expected = colour_transfer(F.max_pool2d(content, 8), F.max_pool2d(style, 8))
    result = load_stylizer(original)(content, style)
    torch.testing.assert_close(result, F.interpolate(expected, scale_factor=8))


def test_an_original_decoder_for_another_encoder_is_refused(original):
    decoder = torch.load(original / "decoder.pth")
    decoder["1.weight"] = decoder["1.weight"].roll(1, 1)
    torch.save(decoder, original / "decoder.pth")
    with pytest.raises(UnswayedError, match="not trained together"):
        load_stylizer(original)


def test_code_in_original_files_is_never_run(original):
    class Copies:
        def __reduce__(self):
            return shutil.copyfile, (__file__, str(original / "ran"))

    torch.save({"1.weight": Copies()}, original / "decoder.pth")
    with pytest.raises(UnswayedError, match="never run"):
        load_stylizer(original)
    assert not (original / "ran").exists()


def test_perceptual_loss_is_zero_on_the_content_and_on_the_style():
    images = blobs(3, 16)
    perceptual = PerceptualLoss(small_stages(), images)
    as_content, as_style = perceptual(images, images), perceptual(images[[2, 0, 1]], images)
    assert as_content.content == 0 < as_content.style
    assert as_style.style < 1e-9 < as_style.content


def small_stages():
    torch.manual_seed(0)
    return [nn.Sequential(nn.Conv2d(inputs, 8, 3, stride=2), nn.ReLU()) for inputs in (3, 8, 8)]


def picture(image):
    return Image.fromarray((image.permute(1, 2, 0).numpy() * 255).astype(np.uint8))


@pytest.fixture
def sources(tmp_path):
    """A miniature CIFAR-10, and three photos of which the first alone is flat."""
    data, photos = tmp_path / "cifar", tmp_path / "photos"
    data.mkdir()
    photos.mkdir()
    for split, count in {"train": 80, "test": 20}.items():
        rows = []
        for row, image in enumerate(blobs(count, 32)):
            picture(image).save(file := io.BytesIO(), "PNG")
            rows.append({"img": {"bytes": file.getvalue(), "path": None}, "label": row % 10})
        pq.write_table(pa.Table.from_pylist(rows), data / f"{split}.parquet")
    picture(torch.full((3, 150, 140), 0.5)).save(photos / "a.png")
    picture(torch.rand(3, 150, 200)).save(photos / "b.png")
    picture(torch.rand(3, 20, 30)).save(photos / "c.png")
    return data, photos


def test_held_out_photos_are_not_trained_on(sources):
    def is_flat(images):
        return images.flatten(1).float().std(1) == 0

    images = StylizerImages.read(*sources)
    assert is_flat(images.held_out["photos_128px"]).all()
    assert not is_flat(images.small).any()
    assert not is_flat(images.large).any()


def test_too_few_photos_are_refused(sources, tmp_path):
    with pytest.raises(UnswayedError, match="fewer than two pictures"):
        train_stylizer(sources[0], sources[0], tmp_path / "out")


def test_training_lowers_held_out_losses_and_writes_usable_weights(sources, tmp_path):
    def train(folder, steps):
        recipe = StylizerRecipe(steps=steps, batch_size=8, style_weight=1)
        options = {"device": "cpu", "quiet": True, "stages": small_stages()}
        return train_stylizer(*sources, tmp_path / folder, recipe, **options)["held_out"]

    untrained, trained = train("untrained", 1), train("trained", 100)
    before, after = untrained["cifar10_32px"], trained["cifar10_32px"]
    assert after["stylizer"]["content"] < before["stylizer"]["content"] / 2
    assert after["stylizer"]["style"] < before["stylizer"]["style"] / 2
    assert after["colour_transfer"] == before["colour_transfer"]
    assert json.loads((tmp_path / "trained/scores.json").read_text())["held_out"] == trained
    load_stylizer(tmp_path / "trained/stylizer.safetensors")

    assert train("trained", 100) == trained
    with pytest.raises(UnswayedError, match="steps is 100 there and 101 here"):
        train("trained", 101)
