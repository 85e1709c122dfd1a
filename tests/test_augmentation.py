"""Batched, per-image augmentation against torchvision's forms for one image."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms.v2 import functional as reference

from unswayed.transforms.augment import crop, shift_and_flip
from unswayed.transforms.distort import blur, distort, grey, jitter, turn_hue


def pictures(count=3, height=32, width=40):
    return torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(0))


def amounts(low, high):
    values = st.lists(st.floats(low, high), min_size=3, max_size=3)
    return values.map(lambda drawn: torch.tensor(drawn).view(3, 1, 1, 1))


@given(
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8), st.booleans()), min_size=3, max_size=3)
)
def test_crop(draws):
    images, draws = pictures(), torch.tensor(draws)
    found = crop(images, draws[:, :2], (24, 32), draws[:, 2].bool())
    for image, result, (top, left, mirrored) in zip(images, found, draws.tolist(), strict=True):
        window = reference.crop(image, top, left, 24, 32)
        assert result.equal(reference.horizontal_flip(window) if mirrored else window)


def test_each_image_gets_its_own_shift_and_flip():
    torch.manual_seed(0)
    copies = pictures(1, 5, 5).expand(600, -1, -1, -1)
    assert len(shift_and_flip(copies, 1, flip=True).unique(dim=0)) == 3 * 3 * 2
    assert len(shift_and_flip(copies, 1, flip=False).unique(dim=0)) == 3 * 3


@given(amounts(0.2, 1.8), amounts(0.2, 1.8), amounts(0.2, 1.8), amounts(-0.2, 0.2))
def test_colour_jitter(brightness, contrast, saturation, hue):
    images = pictures()
    found = turn_hue(jitter(images, brightness, contrast, saturation), hue)
    for row, image in enumerate(images):
        image = reference.adjust_brightness(image, brightness[row].item())
        image = reference.adjust_contrast(image, contrast[row].item())
        image = reference.adjust_saturation(image, saturation[row].item())
        expected = reference.adjust_hue(image, hue[row].item())
        torch.testing.assert_close(found[row], expected, atol=1e-4, rtol=0)


def test_grey():
    torch.testing.assert_close(grey(pictures()), reference.rgb_to_grayscale(pictures()))


@pytest.mark.parametrize(("side", "taps"), [(32, 3), (224, 23)])
def test_blur_spans_a_tenth_of_the_side(side, taps):
    images, deviations = pictures(2, side, side), [0.5, 2.0]
    found = blur(images, torch.tensor(deviations).view(2, 1, 1, 1))
    for image, result, deviation in zip(images, found, deviations, strict=True):
        torch.testing.assert_close(result, reference.gaussian_blur(image, taps, deviation))


def test_distortions_leave_the_published_share_untouched_and_flat_images_finite():
    torch.manual_seed(0)
    copies = pictures(1, 20, 20).expand(3000, -1, -1, -1)
    untouched = (distort(copies) == copies).flatten(1).all(1).float().mean()
    assert untouched == pytest.approx(0.2 * 0.8 * 0.5 * 0.5, abs=0.015)
    flat = distort(torch.tensor([0.0, 0.5, 1]).repeat(20).view(-1, 1, 1, 1).expand(-1, 3, 8, 8))
    assert flat.min() >= 0
    assert flat.max() <= 1
