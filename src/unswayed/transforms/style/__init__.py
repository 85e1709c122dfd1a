"""Arbitrary style transfer by adaptive instance normalisation (Huang and Belongie, 2017)."""

from unswayed.transforms.style.adain import adain, channel_statistics
from unswayed.transforms.style.networks import light_networks, vgg_networks
from unswayed.transforms.style.stylizer import Stylizer
from unswayed.transforms.style.weights import load_stylizer, save_stylizer

__all__ = [
    "Stylizer",
    "adain",
    "channel_statistics",
    "light_networks",
    "load_stylizer",
    "save_stylizer",
    "vgg_networks",
]
