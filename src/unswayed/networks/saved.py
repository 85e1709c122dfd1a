"""Building a classifier by name, and keeping one in a folder."""

import copy
import os
from itertools import accumulate
from pathlib import Path

import torch
from torch import nn

from unswayed import storage
from unswayed.catalog import BACKBONES
from unswayed.errors import UnswayedError
from unswayed.networks.backbone import Backbone
from unswayed.networks.branches import Branched, MemberHeads
from unswayed.networks.classifier import Classifier, Inputs

CUSTOM = "custom:"


def backbone_name(module: nn.Module) -> str:
    """A name for a user's module that changes with its layers and its weights."""
    layers = [(type(layer).__qualname__, layer.extra_repr()) for layer in module.modules()]
    digest = storage.checksum(module.state_dict(), repr(layers))
    return f"{CUSTOM}{type(module).__qualname__}:{digest[:12]}"


def build_classifier(backbone: str | nn.Module, inputs: Inputs, head: str) -> Classifier:
    """A classifier with no classes yet. A user's module is copied, never changed."""
    if isinstance(backbone, nn.Module):
        return Classifier(Backbone.around(copy.deepcopy(backbone).cpu()), inputs, head)
    return Classifier(BACKBONES.load(backbone)(), inputs, head)


def save_model(folder: Path, classifier: Classifier, backbone: str) -> None:
    storage.write_tensors(folder / "weights.safetensors", classifier.state_dict())
    description = {"backbone": backbone, "head": classifier.kind, "classes": classifier.classes}
    layout = classifier.inputs._asdict() | classifier.layout
    storage.write_json(folder / "model.json", description | layout)


def load_model(folder: str | os.PathLike[str], backbone: nn.Module | None = None) -> Classifier:
    """The model of a run, from the run's folder or its `model` folder, in evaluation mode.

    A model that was trained on your own backbone needs a module of the same structure.
    """
    folder = Path(folder)
    folder = folder / "model" if (folder / "model").is_dir() else folder
    saved = storage.read_json(folder / "model.json", "Name the folder of a run that has a result.")
    if saved["backbone"].startswith(CUSTOM) and backbone is None:
        raise UnswayedError(
            f"{folder} was trained on a module of your own. Open it in "
            "Python, with unswayed.load_model(folder, backbone=module)."
        )
    with torch.random.fork_rng([]):
        classifier = _rebuilt(saved, saved["backbone"] if backbone is None else backbone)
    try:
        classifier.load_state_dict(storage.read_tensors(folder / "weights.safetensors")[0])
    except RuntimeError as error:
        raise UnswayedError(
            f"The weights in {folder} do not fit this backbone. Use the one they were trained on."
        ) from error
    return classifier.eval()


def _rebuilt(saved: storage.Json, backbone: str | nn.Module) -> Classifier:
    """The classifier that model.json describes, without its weights."""
    inputs = Inputs(*(tuple(saved[name]) for name in Inputs._fields))
    branched = saved["head"] == MemberHeads.name
    classifier = build_classifier(backbone, inputs, "linear" if branched else saved["head"])
    if branched:
        classifier = Branched(classifier.backbone, inputs, saved["members"], saved["atoms"])
        for end in accumulate(saved["sizes"]):
            classifier.grow(saved["classes"][:end])
    classifier.grow(saved["classes"])
    return classifier
