"""Opening what `learn` or `run` wrote, to use it."""

from pathlib import Path

from torch import Tensor, nn

from unswayed import storage
from unswayed.core import Classifier, Hardware
from unswayed.learner.fitting import fitted
from unswayed.learner.history import History, is_model_folder
from unswayed.learner.state import EMBEDDER, tensors_of
from unswayed.learner.versions import Version
from unswayed.model import Model, TorchModel
from unswayed.networks.saved import load_model, load_weights, rebuild
from unswayed.storage import StrPath


def open_model(path: StrPath, device: str = "auto", exact: bool = False) -> Model:
    return TorchModel(load_classifier(path), Hardware.choose(device), exact)


def load_classifier(path: StrPath, backbone: nn.Module | None = None) -> Classifier:
    """The classifier of a run, or the current one of a model folder, in evaluation mode.

    A model that was trained on your own backbone needs a module of the same structure.
    """
    return load_described(Path(path).expanduser(), backbone)[0]


def load_described(folder: Path, backbone: nn.Module | None = None) -> tuple[Classifier, str]:
    """With its backbone's name."""
    if not is_model_folder(folder):
        classifier = load_model(folder, backbone)
        saved = folder / "model" if (folder / "model").is_dir() else folder
        return classifier, storage.read_json(saved / "model.json")["backbone"]
    version = Version.current(History.read(folder))
    blobs = version.blobs((*EMBEDDER, "expansion", "head"))
    if "head" not in blobs:
        blobs |= fitted(version.stored())
    description = blobs["head"].notes or {}
    weights = {f"backbone.{name}": tensor for name, tensor in tensors_of(blobs, *EMBEDDER).items()}
    weights |= tensors_of(blobs, "expansion", "head")
    classifier = rebuild(description, backbone)
    load_weights(classifier, weights)
    return classifier.eval(), description["backbone"]


def learned_digests(folder: Path) -> Tensor | None:
    """The digests of a model folder's training images. A run does not record them."""
    if not is_model_folder(folder):
        return None
    table = Version.current(History.read(folder)).table()
    return table.digests[table.fitted_to]
