"""How `learn` trains a backbone: for how long, how fast, and from which head."""

import copy
import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unswayed.analytic.discriminant import Discriminant, Shrinkage
from unswayed.analytic.moments import Moments
from unswayed.core import (
    Action,
    Batches,
    Classifier,
    Hardware,
    Method,
    Phase,
    Recipe,
    Task,
    Trainable,
)
from unswayed.data.classwise import class_ranks
from unswayed.data.examples import Examples
from unswayed.methods.parts.rehearsal import Rehearsal
from unswayed.networks.heads import LinearHead
from unswayed.storage import Json

RECIPE = {"optimiser": "adamw", "weight_decay": 0.01, "schedule": "cosine", "warmup_epochs": 0.5}
FROM_TRAINED_WEIGHTS = {"head_rate_factor": 10}
FROM_SCRATCH = {"learning_rate": 2e-3}

SMALL_BATCH = 16
FEWEST_STEPS = 150
"""For an update that brings a class. A few more images of old classes would be overfitted."""
MOST_STEPS = 10_000
"""From trained weights, unless that leaves fewer than `FEWEST_EPOCHS`."""
FEWEST_EPOCHS, TRAINED_EPOCHS, SCRATCH_EPOCHS = 3, 10, 30
GENTLE_RATE, HIGHEST_RATE = 2e-4, 1e-3
RELATIVE_RATE = 0.005
"""Of the weights' root mean square."""

PROBE_IMAGES = 100
"""Of each class."""
PROBE_BATCH = 32
PROBE_SHRINKAGE = 0.8
WIDEST_PROBE = 4096


def default_recipe(pretrained: bool) -> Json:
    """What it leaves out, `budgeted` chooses for each update."""
    return RECIPE | (FROM_TRAINED_WEIGHTS if pretrained else FROM_SCRATCH)


def budgeted(method: Method, task: Task, pretrained: bool, epochs: int | None) -> Recipe:
    """The method's recipe for `task`. The user's `epochs` override its own."""
    recipe, images = method.recipe, len(task.train)
    if isinstance(method, Rehearsal):  # its epochs cover the exemplars too
        images += len(method.memory(task))
    chosen: dict[str, Any] = {"learning_rate": _rate(method.classifier)}
    if pretrained and images * TRAINED_EPOCHS < FEWEST_STEPS * recipe.batch_size:
        chosen["batch_size"] = SMALL_BATCH
    recipe = recipe.model_copy(
        update={name: chosen[name] for name in chosen.keys() - recipe.model_fields_set}
    )
    if epochs:
        return recipe.model_copy(update={"epochs": epochs, "later_epochs": None})
    if "epochs" in recipe.model_fields_set:
        return recipe
    steps = max(1, images // recipe.batch_size)
    epochs = usual = SCRATCH_EPOCHS
    if pretrained:
        epochs = usual = min(TRAINED_EPOCHS, max(FEWEST_EPOCHS, MOST_STEPS // steps))
    if len(task.classes) > len(method.classifier.classes):
        epochs = max(usual, math.ceil(FEWEST_STEPS / steps))
    warmup = recipe.warmup_epochs * epochs / usual
    return recipe.model_copy(update={"epochs": epochs, "warmup_epochs": warmup})


def _rate(classifier: Classifier) -> float:
    """Under BatchNorm only a step's size beside the weights counts, and weights differ in scale.

    A classifier that has something to forget keeps the gentle rate.
    """
    backbone = classifier.backbone
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules())
    filters = [weight.detach().flatten() for weight in backbone.parameters() if weight.dim() == 4]
    if classifier.classes or not (normalised and filters):
        return GENTLE_RATE
    scale = float(torch.cat(filters).double().square().mean().sqrt())
    return min(HIGHEST_RATE, max(GENTLE_RATE, RELATIVE_RATE * scale))


class LinearProbe(NamedTuple):
    """Rows for a task's new classes. Its classes' logits sum to 0."""

    labels: Tensor
    weight: Tensor
    bias: Tensor


def linear_probe(classifier: Classifier, task: Task, hardware: Hardware) -> LinearProbe | None:
    """Shrinkage LDA on the backbone's features, if the head is linear and there is a choice."""
    head, present = classifier.head, task.train.labels.unique()
    new = present >= len(classifier.classes)
    if type(head) is not LinearHead or head.width > WIDEST_PROBE or len(new) < 2 or not new.any():
        return None
    sample = task.train[class_ranks(task.train.labels) < PROBE_IMAGES]
    features, labels = _as_in_training(classifier, sample, hardware)
    labels = torch.searchsorted(present, labels)
    centre = Moments.of(features, labels, len(present), second=False).means.mean(0)
    moments = Moments.of(features - centre, labels, len(present))
    shrinkage = Shrinkage(PROBE_SHRINKAGE, float(moments.covariance.diagonal().mean()))
    weight, bias = Discriminant.of(moments.covariance, moments.dof, shrinkage).rows(moments.means)
    # LDA is overconfident on its own images, which would leave no gradient. So a class's mean
    # image leads the average logit by at most 1.
    lead = (weight * moments.means).sum(1).mean().clamp(min=1)
    bias = bias - bias.mean() - weight @ centre
    return LinearProbe(present[new], weight[new] / lead, bias[new] / lead)


@torch.no_grad()
def _as_in_training(
    classifier: Classifier, examples: Examples, hardware: Hardware
) -> tuple[Tensor, Tensor]:
    """Features and labels, by each batch's own statistics. The stored ones are of other images."""
    classifier = copy.deepcopy(classifier)
    hardware.place(classifier)
    for layer in classifier.modules():
        layer.training = isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)
    batches = Batches(examples, PROBE_BATCH, epochs=1).iterate(0, 0, hardware.device)
    with hardware.repeatable(), hardware.autocast():
        found = [(classifier(batch.images).features, batch.labels) for batch in batches]
    features, labels = (torch.cat(parts).cpu() for parts in zip(*found, strict=True))
    return features.double(), labels


class FineTuning(Trainable):
    """A method whose new rows start from a linear probe (LP-FT; Kumar et al., 2022), and whose
    classes are drawn equally often. Its state is the method's."""

    def __init__(self, method: Method, probe: LinearProbe | None) -> None:
        super().__init__()
        self.method, self.probe = method, probe

    def grow(self, task: Task) -> None:
        """Softmax ignores what all rows share, so the new ones take it from the old."""
        known = len(self.method.classifier.classes)
        self.method.grow(task)
        if self.probe is None:
            return
        head, rows = self.method.classifier.head, self.probe.labels
        weight, bias = head.weight.detach(), head.get_parameter("bias").detach()
        weight[rows] = self.probe.weight.to(weight) + weight[:known].sum(0) / max(1, known)
        bias[rows] += self.probe.bias.to(bias) + bias[:known].sum() / max(1, known)

    def phases(self, task: Task) -> list[Phase | Action]:
        """A method that composes its own batches keeps them."""
        phases, labels = self.method.phases(task), task.train.labels
        if type(self.method).batches is not Method.batches:
            return phases
        weights = 1 / labels.bincount()[labels]
        return [
            replace(phase, batches=replace(phase.batches, weights=weights))
            if isinstance(phase, Phase) and _is_ordinary(phase, task)
            else phase
            for phase in phases
        ]

    def state_dict(self, *args: Any, **options: Any) -> Any:
        return self.method.state_dict(*args, **options)

    def load_state_dict(self, *args: Any, **options: Any) -> Any:
        return self.method.load_state_dict(*args, **options)


def _is_ordinary(phase: Phase, task: Task) -> bool:
    batches = phase.batches
    return phase.name == "train" and batches.examples is task.train and batches.weights is None
