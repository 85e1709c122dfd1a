"""The vocabulary that methods, benchmarks and the training loop share."""

from unswayed.core.batches import Batch, Batches
from unswayed.core.debiasing import Debiasing
from unswayed.core.hardware import Hardware
from unswayed.core.memory import Reservoir
from unswayed.core.method import Method
from unswayed.core.optimiser import Adam, Optimiser, Sgd
from unswayed.core.phase import Action, Phase, Step, Trainable
from unswayed.core.recipe import Recipe
from unswayed.core.task import Task
from unswayed.networks.classifier import Classifier, Output, Teacher
from unswayed.options import Options

__all__ = [
    "Action",
    "Adam",
    "Batch",
    "Batches",
    "Classifier",
    "Debiasing",
    "Hardware",
    "Method",
    "Optimiser",
    "Options",
    "Output",
    "Phase",
    "Recipe",
    "Reservoir",
    "Sgd",
    "Step",
    "Task",
    "Teacher",
    "Trainable",
]
