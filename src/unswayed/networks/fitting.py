"""Finding an architecture's body, and one linear head, among a checkpoint's tensors."""

import math
import re
from collections.abc import Sequence

import torch
from timm.layers.pos_embed import resample_abs_pos_embed
from torch import Tensor, nn

from unswayed.errors import UnswayedError, listing
from unswayed.networks.pretrained import is_resnet
from unswayed.networks.zoo import Size, Torchvision

Tensors = dict[str, Tensor]
Linear = tuple[Tensor, Tensor]

IMAGENET_ROWS = 1000
POSITIONS = {"pos_embed": "patch_embed.proj.weight", "encoder.pos_embedding": "conv_proj.weight"}
"""A vision transformer's position embedding and patch projection, in each library."""
BUFFERS = ("running_mean", "running_var", "relative_coords_table")
TRAINING_ONLY = re.compile(
    r"(^|[._])(loss\w*|crit(erion)?|b?ce|xent|nll|focal|(class|pos)_weights?|metrics?|aux_bn"
    r"|acc(uracy)?\d*|f1\w*|auc|auroc|precision|recall|conf(mat|usion)|best|tp|fp|tn|fn)([._]|$)",
    re.IGNORECASE,
)
"""The state of losses, metrics and timm's split batch normalisation."""


class MisfitError(Exception):
    """Why a model is not of one architecture."""


def of_equal_size(tensors: Tensors) -> list[Torchvision]:
    """torchvision's models that have as many parameters, once the head has ImageNet's rows."""
    tensors = without_training_state(_unused(tensors, set()))
    count = sum(
        tensor.numel()
        for name, tensor in tensors.items()
        if tensor.is_floating_point() and not name.endswith(BUFFERS)
    )
    counts = {
        count - rows * (width + bias) + missing * (width + 1)
        for rows, width in (tensor.shape for tensor in tensors.values() if tensor.dim() == 2)
        for bias in (0, 1)
        for missing in (IMAGENET_ROWS, 0)  # ImageNet's head may still be there, unused
    }
    models = (Torchvision(model) for model in Torchvision.models() if "." not in model)
    return [model for model in models if model.weights.meta["num_params"] in counts]


def without_training_state(tensors: Tensors) -> Tensors:
    return {
        name: tensor
        for name, tensor in tensors.items()
        if not TRAINING_ONLY.search(name) and (tensor.dim() or tensor.is_floating_point())
    }


def trained_size(tensors: Tensors, presumed: Size) -> Size:
    """`presumed`, unless a vision transformer's position embedding was made for another size."""
    for names in POSITIONS.items():
        found = (next((t for k, t in tensors.items() if k.endswith(n)), None) for n in names)
        match [tuple(tensor.shape) for tensor in found if tensor is not None]:
            case [(1, tokens, _), (_, 1 | 3, _, patch)] if presumed[0] == presumed[1]:
                if (grid := math.isqrt(tokens)) != presumed[0] // patch:
                    return grid * patch, grid * patch
    return presumed


def fill_body(model: nn.Module, tensors: Tensors, size: Size) -> Tensors:
    """Load `model`, and return the tensors that are left, without the prefix that it had."""
    body = model.state_dict()
    prefix, sources = _located(model, tensors)
    for name, own in body.items():
        if sources[name] not in tensors:
            if name.endswith("num_batches_tracked"):
                continue
            raise MisfitError(f"{name} is missing")
        body[name] = tensors[sources[name]]
        if name in POSITIONS and POSITIONS[name] in body and body[name].shape != own.shape:
            body[name] = _resampled(body[name], size, body[POSITIONS[name]].shape[-1])
        if body[name].shape != own.shape:
            raise MisfitError(f"{name} has shape {list(body[name].shape)}, not {list(own.shape)}")
    model.load_state_dict(body)
    rest = without_training_state(_unused(tensors, set(sources.values())))
    bare = {name.removeprefix(prefix): tensor for name, tensor in rest.items()}
    return bare if len(bare) == len(rest) else rest


def head(rest: Tensors, width: int, published: Sequence[str]) -> Linear:
    """The one linear layer that `rest` amounts to. `published` names the architecture's own."""
    rest = dict(rest)
    has_own = all(f"{layer}.weight" in rest for layer in published)
    layers = {layer: _folded(rest, layer) for layer in published if has_own}
    match [name for name in rest if name.endswith(".weight") and rest[name].dim() > 1]:
        case [name] if all(_is_unused(own, rest[name]) for own, _ in layers.values()):
            layer = name.removesuffix(".weight")
            layers = {layer: _taken(rest, layer)}
    if rest or not layers:
        left = listing([*(f"{layer}.weight" for layer in layers), *rest]) or "nothing"
        raise MisfitError(f"after its features should come one linear layer, not {left}")
    weights, biases = zip(*layers.values(), strict=True)
    widths = [weight.shape[1] for weight in weights]
    if len({len(weight) for weight in weights}) > 1 or (
        sum(widths) != width and {*widths} != {width}
    ):
        raise MisfitError(f"{listing(list(layers))} is not a linear layer on its {width} features")
    # Several heads are averaged. They read the same features, or each its own part of them.
    weight = torch.cat(weights, 1) if sum(widths) == width else torch.stack(weights).sum(0)
    return weight / len(layers), torch.stack(biases).mean(0)


def _is_unused(own: Tensor, other: Tensor) -> bool:
    """Whether `own` is ImageNet's head, left beside one that reads the features and not it."""
    return len(own) == IMAGENET_ROWS not in other.shape and own.shape[1] == other.shape[1]


def _located(model: nn.Module, tensors: Tensors) -> tuple[str, dict[str, str]]:
    """The prefix under which most of `model` is, and each of its tensors' names there."""
    own = list(model.state_dict())
    spellings = [own]
    if is_resnet(model):  # often cut short as nn.Sequential(*model.children())
        places = {name: place for place, (name, _) in enumerate(model.named_children())}
        parts = (name.partition(".") for name in own)
        spellings.append([f"{places[child]}.{rest}" for child, _, rest in parts])
    options = [
        (prefix, {name: prefix + spelt for name, spelt in zip(own, spelling, strict=True)})
        for spelling in spellings
        for key in (spelling[0], *tensors)
        if f".{key}".endswith(f".{spelling[0]}")
        for prefix in [key.removesuffix(spelling[0])]
    ]
    scores = [sum(name in tensors for name in names.values()) for _, names in options]
    best = dict(option for option, n in zip(options, scores, strict=True) if n == max(scores))
    (prefix, sources), *rivals = best.items()
    if max(scores) == len(own):
        for other, names in rivals:
            if not all(tensors[sources[name]].equal(tensors[names[name]]) for name in own):
                raise UnswayedError(
                    f"These weights hold two networks, under {prefix!r} and {other!r}. Save the "
                    "state_dict() of the one to import."
                )
    return prefix, sources


def _unused(tensors: Tensors, used: set[str]) -> Tensors:
    """A tensor may have several names, as when a module keeps a network and also its parts."""
    names: dict[object, list[str]] = {}
    for name, tensor in tensors.items():
        names.setdefault((tensor.data_ptr(), tensor.shape), []).append(name)
    return {same[0]: tensors[same[0]] for same in names.values() if used.isdisjoint(same)}


def _resampled(positions: Tensor, size: Size, patch: int) -> Tensor:
    """For another image size, as timm's `dynamic_img_size` does it."""
    if positions.dim() != 3:
        return positions
    prefix = positions.shape[1] - math.isqrt(positions.shape[1]) ** 2
    grid = [max(side // patch, 1) for side in size]
    return resample_abs_pos_embed(positions.float(), grid, num_prefix_tokens=prefix)


def _taken(rest: Tensors, layer: str) -> Linear:
    weight = rest.pop(f"{layer}.weight").float()
    bias = rest.pop(f"{layer}.bias", weight.new_zeros(weight.shape[:1])).float()
    if weight.dim() < 2 or weight.shape[2:].numel() != 1 or bias.shape != weight.shape[:1]:
        raise MisfitError(f"{layer} is not a linear layer")
    return weight.flatten(1), bias


def _folded(rest: Tensors, layer: str) -> Linear:
    """With the batch normalisation that LeViT and its relatives have in front of it."""
    weight, bias = _taken(rest, layer)
    norm = [f"{layer.rpartition('.')[0]}.bn.{part}" for part in ("weight", "bias", *BUFFERS[:2])]
    if not all(name in rest and rest[name].shape == weight.shape[1:] for name in norm):
        return weight, bias
    gain, shift, mean, variance = (rest.pop(name).float() for name in norm)
    gain = gain / (variance + nn.BatchNorm1d(1).eps).sqrt()
    return weight * gain, bias + weight @ (shift - mean * gain)
