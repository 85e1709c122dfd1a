import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from streams import small_classifier
from torch.nn import functional as F

from unswayed.catalog import BACKBONES
from unswayed.core import Teacher
from unswayed.methods.lwp import gan_size
from unswayed.networks.gan import Critic, CriticConv, Generator, UpsamplingConv


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.mark.parametrize(
    ("name", "side", "shape", "generator", "critic"),
    [
        ("full", 28, (32, 28, 28), 6_518_752, 2_786_753),
        ("full", 32, (64, 32, 32), 8_459_136, 2_821_057),
        ("tiny", 28, (32, 28, 28), 381_696, 180_593),
        ("tiny", 32, (64, 32, 32), 2_073_360, 722_401),
    ],
)
def test_gan_sizes_are_those_of_table_11(name, side, shape, generator, critic):
    size = gan_size(name, (side, side))
    assert count(Generator(shape, size.noise, size.generator)) == generator
    assert count(Critic(shape, size.critic)) == critic


@pytest.mark.parametrize(
    ("name", "side", "shapes"),
    [
        ("simple-cnn", 28, [(16, 28, 28), (32, 28, 28), (64, 28, 28), (128, 28, 28), (128,)]),
        ("resnet18", 32, [(64, 32, 32), (128, 16, 16), (256, 8, 8), (512, 4, 4), (512,)]),
        ("resnet32", 32, [(16, 32, 32), (32, 16, 16), (64, 8, 8), (64,)]),
        (
            "resnet18-imagenet",
            224,
            [(64, 56, 56), (128, 28, 28), (256, 14, 14), (512, 7, 7), (512,)],
        ),
    ],
)
def test_backbones_have_the_published_feature_maps(name, side, shapes):
    assert BACKBONES.load(name)().shapes((side, side))[1:] == shapes


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("resnet18-imagenet", 11_689_512 - 513_000),
        ("resnet18", 11_173_962 - 5_130),
        ("resnet32", 466_256),
    ],
)
def test_resnets_have_the_published_parameter_counts_without_their_heads(name, parameters):
    assert count(BACKBONES.load(name)()) == parameters


def test_resnet32_features_are_signed():
    assert BACKBONES.load("resnet32")().blocks(torch.randn(2, 3, 32, 32)).min() < 0


@pytest.mark.parametrize("name", BACKBONES.entries)
def test_every_split_of_a_backbone_composes_to_the_whole(name):
    backbone, images = BACKBONES.load(name)().eval(), torch.randn(2, 3, 32, 48)
    for layer in range(len(backbone.blocks) + 1):
        front, back = backbone.split(layer)
        assert back(front(images)).equal(backbone(images))


@given(st.integers(1, 6), st.integers(1, 6))
def test_folded_upsampling_equals_upsampling_then_convolving(height, width):
    layer, maps = UpsamplingConv(3, 4).double(), torch.randn(2, 3, height, width).double()
    plain = F.conv2d(F.interpolate(maps, scale_factor=2), layer.weight, layer.bias, padding=1)
    torch.testing.assert_close(layer(maps), plain)


@given(st.integers(1, 33), st.integers(1, 33))
def test_critics_written_out_gradient_equals_autograds_double_backward(height, width):
    torch.manual_seed(height * width)
    shape = (3, height, width)
    critic = Critic(shape, 4)
    maps = Generator(shape, 5, 4).sample(2).detach().requires_grad_()
    (expected,) = torch.autograd.grad(critic(maps).sum(), maps, create_graph=True)
    found = critic.input_gradient(maps)
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=1e-3)
    weights = [p for name, p in critic.named_parameters() if name.endswith("weight")]
    ours, theirs = (torch.autograd.grad(g.norm(), weights) for g in (found, expected))
    torch.testing.assert_close(ours, theirs, atol=1e-7, rtol=1e-3)


@pytest.mark.parametrize("head", ["linear", "cosine"])
def test_growing_keeps_the_old_logits_and_the_teacher(head):
    network, images = small_classifier(head).eval(), torch.rand(4, 3, 8, 8)
    network.grow("ab")
    teacher = Teacher(network).train()
    network.grow("abcde")
    assert network(images).logits.shape == (4, 5)
    torch.testing.assert_close(network(images).logits[:, :2], teacher(images).logits)


def test_cosine_head_scales_cosines():
    network = small_classifier("cosine")
    network.grow("ab")
    features = torch.randn(5, 16)
    assert network.head.scale == 1
    network.head.scale.data.fill_(3)
    expected = 3 * F.cosine_similarity(features[:, None], network.head.weight, dim=2)
    torch.testing.assert_close(network.logits(features), expected)


def test_bytes_and_unit_floats_are_the_same_image():
    images = torch.tensor([0, 51, 255], dtype=torch.uint8).view(1, 3, 1, 1)
    for form in (images, images / 255):
        assert small_classifier().normalise(form).flatten().tolist() == pytest.approx([-1, -0.6, 1])


@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from([(4, 2), (4, 1), (3, 1)]))
def test_the_critics_layer_is_a_plain_convolution(height, width, window):
    layer = CriticConv(2, 3, *window, padding=1)
    maps = torch.randn(2, 2, *(max(side, window[0] - 2) for side in (height, width)))
    torch.testing.assert_close(layer(maps), F.conv2d(maps, layer.weight, layer.bias, window[1], 1))
