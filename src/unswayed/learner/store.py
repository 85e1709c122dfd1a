"""Writing a version into a model folder, and reading the current one back."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from torch import Tensor, nn

from unswayed import storage
from unswayed.core import Classifier
from unswayed.learner import state as states
from unswayed.learner.history import HISTORY, History
from unswayed.learner.state import State, weights_digest
from unswayed.learner.update import Update
from unswayed.networks.saved import filled, load_model, rebuild
from unswayed.storage import Json, StrPath

CURE = "Restore it from a copy, or go back a version with `unswayed rollback`."
IN_METHOD, IN_CLASSIFIER = "method.classifier.backbone.", "backbone."


def commit(history: History, state: State, updates: Sequence[Update]) -> None:
    """Add `state` as the current version. The folder must be locked."""
    folder, deployed = history.folder, state.method.deployed
    number, backbone = history.next_number, weights_digest(deployed.backbone)
    place = history.place(number)
    try:
        # Versions with one frozen backbone share its file.
        if backbone not in history.backbones:
            storage.write_tensors(history.backbone_file(backbone), deployed.backbone.state_dict())
        head = _without(IN_CLASSIFIER, deployed.state_dict())
        storage.write_tensors(place / "head.safetensors", head, state.description())
        storage.write_tensors(
            place / "state.safetensors", _without(IN_METHOD, state.tensors()), state.notes()
        )
        storage.write_json(place / "updates.json", {"updates": list(map(asdict, updates))})
        history.add(
            {
                "method": state.origin["method"],
                "backbone": state.origin["classifier"]["backbone"],
                "backbone_file": backbone,
                "classes": len(state.classes),
                "images": sum(update.images for update in updates),
                "new_classes": [c.name for update in updates for c in update.classes if c.new],
                "forgetting": updates[0].forgetting if len(updates) == 1 else None,
                "holds_images": state.holds_images,
            }
        )
    finally:
        History.read(folder).sweep()


def read_state(history: History) -> tuple[dict[str, Tensor], Json]:
    tensors, notes = _own_state(history)
    return tensors | _backbone(history, IN_METHOD), notes


def open_model(path: StrPath, backbone: nn.Module | None = None) -> Classifier:
    """The classifier of a run, or the current one of a model folder, in evaluation mode.

    A model that was trained on your own backbone needs a module of the same structure.
    """
    return open_described(Path(path).expanduser(), backbone)[0]


def open_described(folder: Path, backbone: nn.Module | None = None) -> tuple[Classifier, str]:
    """With its backbone's name."""
    if not (folder / HISTORY).exists():
        classifier = load_model(folder, backbone)
        saved = folder / "model" if (folder / "model").is_dir() else folder
        return classifier, storage.read_json(saved / "model.json")["backbone"]
    history = History.read(folder)
    head, description = storage.read_tensors(
        history.place(history.current["number"]) / "head.safetensors", CURE
    )
    weights = head | _backbone(history, IN_CLASSIFIER)
    return filled(rebuild(description, backbone), weights, folder), description["backbone"]


def learned_digests(folder: Path) -> Tensor | None:
    """The digests of a model folder's training images. A run does not record them."""
    if not (folder / HISTORY).exists():
        return None
    return states.learned_digests(_own_state(History.read(folder))[0])


def _own_state(history: History) -> tuple[dict[str, Tensor], Json]:
    return storage.read_tensors(
        history.place(history.current["number"]) / "state.safetensors", CURE
    )


def _backbone(history: History, prefix: str) -> dict[str, Tensor]:
    tensors, _ = storage.read_tensors(history.backbone_file(history.current["backbone_file"]), CURE)
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _without(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefix)}
