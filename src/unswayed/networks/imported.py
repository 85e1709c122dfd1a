"""A timm or torchvision classifier that was trained elsewhere, as one of ours."""

import copy
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor, nn

from unswayed.errors import UnswayedError
from unswayed.networks import arguments, checkpoints, fitting
from unswayed.networks.checkpoints import Checkpoint
from unswayed.networks.class_names import class_names
from unswayed.networks.classifier import Classifier
from unswayed.networks.fitting import MisfitError
from unswayed.networks.pretrained import RESNET18, TOKEN_DISTILLED, Published
from unswayed.networks.zoo import BOTH_TOKENS, Architecture, Size, Timm, architectures, pooling
from unswayed.preprocessing import Overrides, Preprocessing
from unswayed.storage import Json

ALIASES = dict.fromkeys(("resnet18-imagenet", "resnet18-pretrained"), RESNET18.name)
LOOKALIKES = {"torchvision/resnet50": ("timm/resnetaa50", "timm/resnetblur50")}
"""Published models that have another's keys and shapes, and compute something else."""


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
    names = class_names(checkpoint.classes if classes is None else classes)
    if not all(
        t.isfinite().all() for t in fitting.without_training_state(checkpoint.tensors).values()
    ):
        raise UnswayedError("Some of these weights are NaN or infinite. Use an earlier checkpoint.")

    reasons = []
    for candidate in _candidates(checkpoint, architecture, testable=isinstance(source, nn.Module)):
        try:
            with torch.random.fork_rng([]):
                classifier, name = _assembled(
                    candidate, checkpoint, names, overrides or Overrides()
                )
            if isinstance(source, nn.Module):
                _compare(classifier, source, grey=_is_grey(checkpoint))
            return classifier, name
        except MisfitError as misfit:
            reasons.append(f"It is not {candidate.name}: {misfit}.")
    raise UnswayedError(
        f"{' '.join(reasons) or 'The architecture is not evident from these weights.'} Give it as "
        "--backbone timm/NAME or torchvision/NAME. Only its last, linear layer may have changed."
    )


def _candidates(checkpoint: Checkpoint, name: str | None, testable: bool) -> list[Architecture]:
    stated: list[Architecture] = []
    with suppress(UnswayedError):  # a training script's own name for it
        stated = architectures(checkpoint.architecture) if checkpoint.architecture else []
    if name:
        named = architectures(ALIASES.get(name, name))
        # The checkpoint may know the library and the tag, and with them the preprocessing.
        if len(stated) == 1 and stated[0].model.partition(".")[0] == named[0].model:
            return named if named[0].arguments else stated + [n for n in named if n != stated[0]]
        return named
    if not stated and ":" in (checkpoint.architecture or ""):
        raise UnswayedError(
            f"The architecture and preprocessing are not evident: {checkpoint.architecture} has "
            "them. Give --backbone timm/NAME, and any --size, --mean, --deviation and --crop."
        )
    found = fitting.of_equal_size(checkpoint.tensors)
    if stated:
        is_hint = "/" not in (checkpoint.architecture or "")  # which may be a stale default
        return stated + [
            f for f in found if is_hint and f not in stated and f.name not in LOOKALIKES
        ]
    for candidate in found:
        if not testable and (others := LOOKALIKES.get(candidate.name)):
            raise UnswayedError(
                f"These weights look like {candidate.name}, but {' and '.join(others)} have the "
                f"same layers and compute differently. Say which with --backbone."
            )
    return list(found)


def _assembled(
    architecture: Architecture, checkpoint: Checkpoint, names: tuple[str, ...], overrides: Overrides
) -> tuple[Classifier, str]:
    inputs = _inputs(architecture, checkpoint, overrides)
    settings = arguments.model_arguments(checkpoint.arguments) | architecture.arguments
    architecture, model = _built(architecture, settings, inputs.size)
    rest = fitting.fill_body(model, checkpoint.tensors, inputs.size)
    if isinstance(model, TOKEN_DISTILLED) and "head_dist.weight" in rest:
        architecture = Timm(architecture.model, architecture.arguments | {BOTH_TOKENS: True})
    classifier = Classifier(Published(architecture, inputs.size, model), inputs)
    weight, bias = fitting.head(rest, classifier.head.width, architecture.head_layers)
    side = checkpoint.arguments.get("input_size")
    if side == weight.shape[1] != architecture.inputs.size[0] and overrides.size is None:
        raise UnswayedError(
            f"This model was saved with input_size={side}, which is also its head's width. State "
            "the size of its images with --size."
        )
    if len(weight) == 1 and len(names) in (1, 2):
        # The softmax of (-z/2, z/2) is the sigmoid of z.
        weight, bias = (torch.cat([-part, part]) / 2 for part in (weight, bias))
        names = names if len(names) == 2 else (f"not {names[0]}", *names)
    if len(weight) == 1:
        raise UnswayedError(
            f"The model has one output, so two classes, and there are {len(names)} class names. "
            "Give --classes the negative class's name, then the positive one's."
        )
    if len(weight) != len(names):
        raise UnswayedError(
            f"The model has {len(weight)} outputs, and there are {len(names)} class names. "
            "Give --classes one name for each output, in their order."
        )
    classifier.grow(names)
    classifier.head.load_state_dict({"weight": weight, "bias": bias})
    return classifier.eval(), architecture.name


def _inputs(
    architecture: Architecture, checkpoint: Checkpoint, overrides: Overrides
) -> Preprocessing:
    inputs = checkpoint.inputs or architecture.inputs
    inputs = inputs._replace(size=fitting.trained_size(checkpoint.tensors, inputs.size))
    inputs = arguments.preprocessing(checkpoint.arguments, inputs, overrides)
    if _is_grey(checkpoint):  # timm's loader averages the three channels' values
        mean, deviation = ((fmean(levels),) * 3 for levels in (inputs.mean, inputs.deviation))
        inputs = inputs._replace(mean=mean, deviation=deviation)
    if overrides.crop is None and (isinstance(architecture, Timm) or checkpoint.inputs):
        inputs = _rounded_down(inputs)
    return inputs


def _is_grey(checkpoint: Checkpoint) -> bool:
    return bool(arguments.model_arguments(checkpoint.arguments).get("in_chans") == 1)


def _rounded_down(inputs: Preprocessing) -> Preprocessing:
    """With the crop whose scaled size, which we round, is the one that timm rounds down to."""
    scaled = tuple(math.floor(side / inputs.crop_pct) for side in inputs.size)
    if scaled == inputs.scaled_size:
        return inputs
    pairs = list(zip(scaled, inputs.size, strict=True))
    least = max((target - 0.5) / side for target, side in pairs)
    most = min((target + 0.5) / side for target, side in pairs)
    return inputs._replace(crop_pct=min(2 / (least + most), 1.0))


def _built(
    architecture: Architecture, settings: Json, size: Size
) -> tuple[Architecture, nn.Module]:
    """The architecture with those `settings` that it lacks by default, and an untrained model."""
    settings = dict(settings)
    pool = settings.pop("global_pool", None)
    if not isinstance(architecture, Timm):
        if differing := settings | ({} if pool in (None, "avg") else {"global_pool": pool}):
            listed = ", ".join(f"{key}={value!r}" for key, value in differing.items())
            raise MisfitError(f"it was built with timm's {listed}")
        return architecture, architecture.untrained(size)
    architecture = Timm(architecture.model, settings)
    model = architecture.untrained(size)
    if pool in (None, pooling(model)):
        return architecture, model
    architecture = Timm(architecture.model, settings | {"global_pool": pool})
    return architecture, architecture.untrained(size)


@torch.no_grad()
def _compare(classifier: Classifier, original: nn.Module, grey: bool) -> None:
    """Equal weights do not make equal models: strides, activations and pooling have none."""
    shape = (2, 1 if grey else 3, *classifier.inputs.size)
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    with torch.compiler.set_stance("force_eager"):
        bare = original.module if isinstance(original, nn.DataParallel) else original
        normalised = classifier.normalise(images)[:, : shape[1]]
        try:
            expected = copy.deepcopy(bare).cpu().float().eval()(normalised)
        except (AssertionError, RuntimeError, TypeError) as error:
            raise MisfitError(f"it fails on images of that size ({error})") from error
    if not (isinstance(expected, Tensor) and _agree(classifier(images).logits, expected)):
        raise MisfitError("it has the same layers, and gives other outputs")


def _agree(logits: Tensor, expected: Tensor) -> bool:
    """Log-probabilities are as good as logits, and a lone logit as its sigmoid."""
    if expected.numel() == len(logits):
        margin = logits[:, 1] - logits[:, 0]
        pairs = [(margin, expected.flatten()), (margin.sigmoid(), expected.flatten())]
    elif expected.shape == logits.shape:
        pairs = [(logits.log_softmax(1), expected.log_softmax(1))]
    else:
        return False
    return any(torch.allclose(ours, theirs, rtol=1e-3, atol=1e-4) for ours, theirs in pairs)
