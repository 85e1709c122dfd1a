"""Building a classifier on a backbone that is named, or is a module of the user's own."""

import copy

from torch import nn

from unswayed import storage
from unswayed.catalog import BACKBONES
from unswayed.networks.backbone import Backbone
from unswayed.networks.classifier import Classifier
from unswayed.networks.pretrained import RESNET18, Published
from unswayed.networks.zoo import architecture, timm_preprocessing
from unswayed.preprocessing import WHOLE_PICTURE, Overrides, Preprocessing, imagenet_preprocessing

CUSTOM = "custom:"
DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIDE = 224
SIDES = {
    DEFAULT_BACKBONE: DEFAULT_SIDE,
    **dict.fromkeys(("pooled-cnn", "six-layer-cnn", "simple-cnn"), 32),
    **dict.fromkeys(("resnet18", "resnet32", "vit-tiny"), 32),
}
"""Other backbones start at their published size, or at 224."""


def backbone_name(module: nn.Module) -> str:
    """A name for a user's module that changes with its layers and its weights."""
    layers = [(type(layer).__qualname__, layer.extra_repr()) for layer in module.modules()]
    digest = storage.checksum(module.state_dict(), repr(layers))
    return f"{CUSTOM}{type(module).__qualname__}:{digest[:12]}"


def full_name(backbone: str | nn.Module) -> str:
    """The one spelling of a backbone, in which a bare timm name has gained its `timm/`."""
    if isinstance(backbone, nn.Module):
        return backbone_name(backbone)
    return backbone if backbone in BACKBONES.entries else architecture(backbone).name


def build_classifier(backbone: str | nn.Module, inputs: Preprocessing, head: str) -> Classifier:
    """A classifier with no classes yet, and no download. A user's module is copied."""
    if isinstance(backbone, nn.Module):
        return Classifier(Backbone.around(copy.deepcopy(backbone).cpu()), inputs, head)
    if backbone in BACKBONES.entries:
        return Classifier(BACKBONES.load(backbone)(), inputs, head)
    return Classifier(Published(architecture(backbone), inputs.size), inputs, head)


def start_classifier(backbone: str | nn.Module, inputs: Preprocessing, head: str) -> Classifier:
    """One to train: a pretrained backbone has its weights, and its own normalisation."""
    if own := _published_inputs(backbone):
        inputs = inputs._replace(mean=own.mean, deviation=own.deviation)
    classifier = build_classifier(backbone, inputs, head)
    classifier.backbone.initialise()
    return classifier


def new_classifier(backbone: str | nn.Module, overrides: Overrides) -> Classifier:
    """One to train on the whole of a user's pictures, at a size that suits the backbone."""
    published = _published_inputs(backbone) or imagenet_preprocessing(DEFAULT_SIDE)
    inputs = Preprocessing(published.size, published.mean, published.deviation, 1, WHOLE_PICTURE)
    if isinstance(backbone, str) and (side := SIDES.get(full_name(backbone))):
        inputs = inputs._replace(size=(side, side))
    classifier = build_classifier(backbone, overrides.applied_to(inputs), "linear")
    classifier.backbone.initialise()
    return classifier


def starts_trained(backbone: str) -> bool:
    """Whether the backbone of this name has trained weights. A user's own module is taken to."""
    return backbone.startswith(CUSTOM) or _published_inputs(backbone) is not None


def _published_inputs(backbone: str | nn.Module) -> Preprocessing | None:
    """The preprocessing that a backbone's published weights were trained with."""
    if isinstance(backbone, nn.Module):
        config = getattr(backbone, "pretrained_cfg", None)
        return timm_preprocessing(config) if config else None
    if backbone in BACKBONES.entries:
        return RESNET18.inputs if backbone == "resnet18-pretrained" else None
    found = architecture(backbone)
    return found.inputs if found.has_weights else None
