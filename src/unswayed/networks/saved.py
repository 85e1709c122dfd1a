"""Keeping a classifier in a folder."""

from itertools import accumulate
from pathlib import Path

import torch
from torch import Tensor, nn

from unswayed import storage
from unswayed.errors import UnswayedError
from unswayed.networks.branches import Branched, MemberHeads
from unswayed.networks.classifier import Classifier
from unswayed.networks.embedding_spec import EmbeddingSpec, as_black_box
from unswayed.networks.named import CUSTOM, build_classifier
from unswayed.preprocessing import Preprocessing
from unswayed.storage import StrPath


def describe(classifier: Classifier, backbone_name: str) -> storage.Json:
    """All that `rebuild` needs."""
    return {
        "backbone": backbone_name,
        "pretrained": classifier.backbone.pretrained,
        "head": classifier.kind,
        "classes": classifier.classes,
        **classifier.inputs.to_json(),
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
    inputs = Preprocessing.from_json(description)
    branched, embedding = head == MemberHeads.name, EmbeddingSpec.from_json(description)
    with torch.random.fork_rng([]):
        source = name if backbone is None else backbone
        if embedding and embedding.black_box:
            classifier = as_black_box(rebuild(embedding.black_box, backbone), ())
        else:
            classifier = build_classifier(
                source, inputs, "linear" if branched or embedding else head
            )
        if embedding:
            classifier = embedding.applied_to(classifier, head)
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
    load_weights(classifier, storage.read_tensors(folder / "weights.safetensors")[0])
    return classifier.eval()


def load_weights(module: nn.Module, weights: dict[str, Tensor]) -> None:
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise UnswayedError(
            "The stored weights do not fit this backbone or method. Give the ones that they were "
            "trained with."
        ) from error
