"""A timm or torchvision classifier that was trained elsewhere, as one of ours."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.networks import checkpoints
from unswayed.networks.checkpoints import Checkpoint
from unswayed.networks.classifier import Classifier
from unswayed.networks.pretrained import RESNET18, Published
from unswayed.networks.zoo import Architecture, Torchvision, architectures
from unswayed.preprocessing import Overrides

ALIASES = dict.fromkeys(("resnet18-imagenet", "resnet18-pretrained"), RESNET18.name)
LOOKALIKES = {"torchvision/resnet50": ("timm/resnetaa50", "timm/resnetblur50")}
"""Published models that have another's keys and shapes, and compute something else."""
POSITIONS = {"pos_embed": "patch_embed.proj.weight", "encoder.pos_embedding": "conv_proj.weight"}
"""A vision transformer's position embedding and patch projection, in each library."""
BUFFERS = ("running_mean", "running_var", "relative_coords_table")
TRAINING_SETTINGS = ("num_classes", "dynamic_img_size", "drop_rate", "drop_path_rate")
"""Arguments of timm's that leave a trained model's features as they are."""


class MisfitError(Exception):
    """Why a model is not of one architecture."""


def import_classifier(
    source: Path | nn.Module,
    architecture: str | None = None,
    classes: Path | Sequence[str] | None = None,
    overrides: Overrides | None = None,
) -> tuple[Classifier, str]:
    """The classifier with its old classes and rows in a linear head, and its backbone's name."""
    if isinstance(source, nn.Module):
        checkpoint = checkpoints.from_module(source)
    else:
        checkpoint = checkpoints.from_path(Path(source).expanduser())
    if classes is None and checkpoint.classes is None:
        raise UnswayedError(
            "These weights come without class names. Give --classes a text file with one name a "
            "line, in the order of the model's outputs."
        )
    names = checkpoints.class_names(checkpoint.classes if classes is None else classes)
    if not all(tensor.isfinite().all() for tensor in checkpoint.tensors.values()):
        raise UnswayedError("Some of these weights are NaN or infinite. Use an earlier checkpoint.")

    reasons = []
    for candidate in _candidates(checkpoint, architecture, testable=isinstance(source, nn.Module)):
        try:
            with torch.random.fork_rng([]):
                classifier = _assembled(candidate, checkpoint, names, overrides or Overrides())
            if isinstance(source, nn.Module):
                _compare(classifier, source)
            return classifier, candidate.name
        except MisfitError as misfit:
            reasons.append(f"It is not {candidate.name}: {misfit}.")
    raise UnswayedError(
        f"{' '.join(reasons) or 'The architecture is not evident from these weights.'} Give it as "
        "--backbone timm/NAME or torchvision/NAME. Only its last, linear layer may have changed."
    )


def _candidates(checkpoint: Checkpoint, name: str | None, testable: bool) -> list[Architecture]:
    if name:
        return architectures(ALIASES.get(name, name))
    if checkpoint.architecture:
        with suppress(UnswayedError):  # a training script's own name for it
            return architectures(checkpoint.architecture)
    found = _of_equal_size(checkpoint.tensors)
    for candidate in found:
        if not testable and (others := LOOKALIKES.get(candidate.name)):
            raise UnswayedError(
                f"These weights look like {candidate.name}, but {' and '.join(others)} have the "
                f"same layers and compute differently. Say which with --backbone."
            )
    return found


def _of_equal_size(tensors: dict[str, Tensor]) -> list[Architecture]:
    """torchvision's models that have as many parameters, once the head has ImageNet's rows."""
    count = sum(
        tensor.numel()
        for name, tensor in tensors.items()
        if tensor.is_floating_point() and not name.endswith(BUFFERS)
    )
    heads = (tensor.shape for tensor in tensors.values() if tensor.dim() == 2)
    counts = {count + (1000 - rows) * (width + 1) for rows, width in heads}
    models = (Torchvision(model) for model in Torchvision.models() if "." not in model)
    return [model for model in models if model.weights.meta["num_params"] in counts]


def _assembled(
    architecture: Architecture, checkpoint: Checkpoint, names: tuple[str, ...], overrides: Overrides
) -> Classifier:
    tensors = dict(checkpoint.tensors)
    inputs = checkpoint.inputs or architecture.inputs
    inputs = overrides.applied_to(Overrides(size=_trained_side(tensors)).applied_to(inputs))
    model = architecture.untrained(inputs.size)
    _check_settings(model, checkpoint)
    body = model.state_dict()
    for name, own in body.items():
        if name not in tensors and name.endswith("num_batches_tracked"):
            continue
        if name not in tensors:
            raise MisfitError(f"{name} is missing")
        body[name] = tensors.pop(name)
        if name in POSITIONS and own.dim() == body[name].dim() == 3:
            body[name] = _resampled(body[name], own.shape[1])
        if body[name].shape != own.shape:
            raise MisfitError(f"{name} has shape {list(body[name].shape)}, not {list(own.shape)}")
    model.load_state_dict(body)
    classifier = Classifier(Published(architecture, inputs.size, model), inputs)
    weight, bias = _head(tensors, classifier.head.width)
    if len(weight) != len(names):
        raise UnswayedError(
            f"The model has {len(weight)} outputs, and there are {len(names)} class names. "
            "Give --classes one name for each output, in their order."
        )
    classifier.grow(names)
    classifier.head.load_state_dict({"weight": weight, "bias": bias})
    return classifier.eval()


def _trained_side(tensors: dict[str, Tensor]) -> int | None:
    """The image size that a vision transformer's position embedding was made for."""
    for names in POSITIONS.items():
        match [tuple(tensors[name].shape) for name in names if name in tensors]:
            case [(1, tokens, _), (_, 3, _, patch)]:
                return math.isqrt(tokens) * patch
    return None


def _resampled(positions: Tensor, tokens: int) -> Tensor:
    """For another image size, as timm's `dynamic_img_size` does it."""
    if positions.shape[1] == tokens:
        return positions
    prefix = positions.shape[1] - math.isqrt(positions.shape[1]) ** 2
    grid = [math.isqrt(max(tokens - prefix, 1))] * 2
    return resample_abs_pos_embed(positions.float(), grid, num_prefix_tokens=prefix)


def _check_settings(model: nn.Module, checkpoint: Checkpoint) -> None:
    pools = (
        getattr(part, key, None) for part in model.modules() for key in ("global_pool", "pool_type")
    )
    usual = {"global_pool": next((p for p in pools if isinstance(p, str)), None), "in_chans": 3}
    for name, value in checkpoint.settings.items():
        if name not in TRAINING_SETTINGS and value not in (None, usual.get(name)):
            raise MisfitError(f"it was built with {name}={value!r}")


def _head(rest: dict[str, Tensor], width: int) -> tuple[Tensor, Tensor]:
    """The weight and bias of the one linear layer that must be left, whatever it is called."""
    layer = next(iter(rest), "").rpartition(".")[0]
    weight, bias = (rest.get(f"{layer}.{name}") for name in ("weight", "bias"))
    if weight is None or len(rest) != 1 + (bias is not None):
        left = f"{len(rest)} tensors, from {min(rest)} to {max(rest)}" if rest else "nothing"
        raise MisfitError(f"after its features should come one linear layer, not {left}")
    rows = weight.shape[:1]
    if weight.shape[1:] not in ((width,), (width, 1, 1)) or (
        bias is not None and bias.shape != rows
    ):
        raise MisfitError(f"{layer} is not a linear layer on its {width} features")
    return weight.flatten(1), weight.new_zeros(rows) if bias is None else bias


@torch.no_grad()
def _compare(classifier: Classifier, original: nn.Module) -> None:
    """Equal weights do not make equal models: strides, activations and pooling have none."""
    images = torch.rand(2, 3, *classifier.inputs.size, generator=torch.Generator().manual_seed(0))
    with torch.compiler.set_stance("force_eager"):
        bare = original.module if isinstance(original, nn.DataParallel) else original
        try:
            expected = copy.deepcopy(bare).cpu().float().eval()(classifier.normalise(images))
        except (AssertionError, RuntimeError, TypeError) as error:
            raise MisfitError(f"it fails on images of that size ({error})") from error
    logits = classifier(images).logits
    if not (
        isinstance(expected, Tensor)
        and expected.shape == logits.shape
        # Log-probabilities are as good as logits.
        and torch.allclose(logits.log_softmax(1), expected.log_softmax(1), rtol=1e-3, atol=1e-4)
    ):
        raise MisfitError("it has the same layers, and gives other outputs")
