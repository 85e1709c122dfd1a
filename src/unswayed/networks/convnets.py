"""Plain convolutional backbones for small images."""

from itertools import pairwise

from torch import nn

from unswayed.networks.backbone import Backbone, convolution, perceptron


def simple_cnn() -> Backbone:
    """The LwP paper's Table 4, with the BatchNorm layers of the authors' code."""
    blocks = [
        convolution(inputs, outputs, bias=True).append(nn.ReLU(inplace=True))
        for inputs, outputs in pairwise((3, 16, 32, 64, 128))
    ]
    return Backbone(blocks, perceptron(128))


def pooled_cnn() -> Backbone:
    """SimpleCNN's plan at a twentieth of its arithmetic: three blocks halve the resolution."""
    blocks = [
        convolution(3, 16, stride=2),
        convolution(16, 32, stride=2),
        convolution(32, 64),
        convolution(64, 128, stride=2),
    ]
    return Backbone([block.append(nn.ReLU(inplace=True)) for block in blocks], perceptron(128))


def six_layer_cnn() -> Backbone:
    """Three stages of two convolutions, each stage at half the resolution of the last."""
    layers = [
        convolution(inputs, outputs, stride=1 if inputs == outputs else 2)
        for inputs, outputs in pairwise((3, 32, 32, 64, 64, 128, 128))
    ]
    return Backbone([layer.append(nn.ReLU(inplace=True)) for layer in layers])
