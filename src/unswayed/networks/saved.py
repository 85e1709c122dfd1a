"""Building a classifier by name, and keeping one in a folder."""

import copy
from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor, nn

from unswayed import storage
from unswayed.catalog import BACKBONES
from unswayed.errors import UnswayedError
from unswayed.networks.backbone import Backbone
from unswayed.networks.branches import Branched, MemberHeads
from unswayed.networks.classifier import Classifier, Inputs, imagenet_inputs
from unswayed.networks.pretrained import RESNET18, Published
from unswayed.networks.zoo import architecture, timm_inputs
from unswayed.storage import StrPath

CUSTOM = "custom:"
DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
DEFAULT_SIDE = 224
LARGEST_SIDE = 2048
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


def build_classifier(backbone: str | nn.Module, inputs: Inputs, head: str) -> Classifier:
    """A classifier with no classes yet, and no download. A user's module is copied."""
    if isinstance(backbone, nn.Module):
        return Classifier(Backbone.around(copy.deepcopy(backbone).cpu()), inputs, head)
    if backbone in BACKBONES.entries:
        return Classifier(BACKBONES.load(backbone)(), inputs, head)
    return Classifier(Published(architecture(backbone), inputs.size), inputs, head)


def start_classifier(backbone: str | nn.Module, inputs: Inputs, head: str) -> Classifier:
    """One to train: a pretrained backbone has its weights, and its own normalisation."""
    if own := _published_inputs(backbone):
        inputs = inputs._replace(mean=own.mean, deviation=own.deviation)
    classifier = build_classifier(backbone, inputs, head)
    classifier.backbone.initialise()
    return classifier


def new_classifier(backbone: str | nn.Module, size: int | None = None) -> Classifier:
    """One to train on a user's pictures, at a size that suits the backbone unless one is given."""
    inputs = _published_inputs(backbone) or imagenet_inputs(224)
    if size is None and isinstance(backbone, str):
        size = SIDES.get(full_name(backbone))
    return start_classifier(backbone, resized(inputs, size), "linear")


def starts_trained(backbone: str) -> bool:
    """Whether the backbone of this name has trained weights. A user's own module is taken to."""
    return backbone.startswith(CUSTOM) or _published_inputs(backbone) is not None


def resized(inputs: Inputs, side: int | None) -> Inputs:
    if side is None:
        return inputs
    if not 1 <= side <= LARGEST_SIDE:
        raise UnswayedError(f"The size cannot be {side}. Give 1 to {LARGEST_SIDE} pixels.")
    return inputs._replace(size=(side, side))


def _published_inputs(backbone: str | nn.Module) -> Inputs | None:
    """The preprocessing that a backbone's published weights were trained with."""
    if isinstance(backbone, nn.Module):
        config = getattr(backbone, "pretrained_cfg", None)
        return timm_inputs(config) if config else None
    if backbone in BACKBONES.entries:
        return RESNET18.inputs if backbone == "resnet18-pretrained" else None
    found = architecture(backbone)
    return found.inputs if found.has_weights else None


def describe(classifier: Classifier, backbone_name: str) -> storage.Json:
    """All that `rebuild` needs."""
    return {
        "backbone": backbone_name,
        "pretrained": classifier.backbone.pretrained,
        "head": classifier.kind,
        "classes": classifier.classes,
        **classifier.inputs._asdict(),
        **classifier.layout,
    }


def rebuild(description: storage.Json, backbone: nn.Module | None = None) -> Classifier:
    """The structure and classes that were described, without weights or any download."""
    name, head, classes = (description[key] for key in ("backbone", "head", "classes"))
    if name.startswith(CUSTOM) and backbone is None:
        raise UnswayedError(
            "This model was trained on a module of your own. Open it in Python, and pass a "
            "module of the same structure: backbone=module."
        )
    size, mean, deviation = (tuple(description[key]) for key in ("size", "mean", "deviation"))
    inputs = Inputs(size, mean, deviation, description.get("centre", 1.0))
    branched = head == MemberHeads.name
    with torch.random.fork_rng([]):
        source = name if backbone is None else backbone
        classifier = build_classifier(source, inputs, "linear" if branched else head)
        if branched:
            members, atoms = description["members"], description["atoms"]
            classifier = Branched(classifier.backbone, inputs, members, atoms)
            for end in accumulate(description["sizes"]):
                classifier.grow(classes[:end])
        classifier.grow(classes)
    classifier.backbone.pretrained = description.get("pretrained", classifier.backbone.pretrained)
    return classifier


def save_model(folder: Path, classifier: Classifier, backbone: str) -> None:
    storage.write_tensors(folder / "weights.safetensors", classifier.state_dict())
    storage.write_json(folder / "model.json", describe(classifier, backbone))


def load_model(folder: StrPath, backbone: nn.Module | None = None) -> Classifier:
    """The model of a run, from the run's folder or its `model` folder, in evaluation mode.

    A model that was trained on your own backbone needs a module of the same structure.
    """
    folder = Path(folder)
    folder = folder / "model" if (folder / "model").is_dir() else folder
    saved = storage.read_json(folder / "model.json", "Name the folder of a run that has a result.")
    classifier = rebuild(saved, backbone)
    return filled(classifier, storage.read_tensors(folder / "weights.safetensors")[0], folder)


def filled(classifier: Classifier, weights: dict[str, Tensor], folder: Path) -> Classifier:
    """`classifier` with the `weights` that `folder` kept, in evaluation mode."""
    try:
        classifier.load_state_dict(weights)
    except RuntimeError as error:
        raise UnswayedError(
            f"The weights in {folder} do not fit this backbone. Use the one they were trained on."
        ) from error
    return classifier.eval()
