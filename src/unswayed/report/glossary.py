"""What each metric is called, and what it means."""

from collections.abc import Iterable
from typing import NamedTuple


class Term(NamedTuple):
    title: str
    meaning: str


BIASED = {
    "unbiased_accuracy": Term(
        "Unbiased accuracy",
        "Acc_ub: accuracy on test images where the bias says nothing about the class, averaged "
        "over the models after each task.",
    ),
    "average_accuracy": Term(
        "Average accuracy",
        "Acc: the last model's accuracy on the held-out, biased images of every task it has "
        "learned.",
    ),
    "final_accuracy": Term("Final accuracy", "The last model's accuracy on the unbiased test set."),
    "aligned_accuracy": Term(
        "Aligned accuracy",
        "Accuracy on test images that agree with the bias of the task just learned, averaged "
        "over the tasks whose bias is annotated.",
    ),
    "conflicting_accuracy": Term(
        "Conflicting accuracy",
        "The same on all the other test images. A gap below aligned accuracy is the shortcut.",
    ),
    "worst_group_accuracy": Term(
        "Worst-group accuracy",
        "Test accuracy on the worst pair of class and bias value, averaged over tasks.",
    ),
    "forgetting": Term(
        "Forgetting",
        "Points lost on an earlier task's held-out images between learning it and the end, on "
        "average. Lower is better.",
    ),
    "benign_forgetting_rate": Term(
        "Benign forgetting rate",
        "The share of a task's shortcut that the next task erases, on images with the bias and "
        "no shape: 0 keeps it, 1 drops it. Undefined if no model uses the shortcut.",
    ),
    "validation_accuracy": Term(
        "Validation accuracy",
        "The mean of the whole accuracy matrix. It tracks unbiased accuracy without the test "
        "set, so choose settings by this one.",
    ),
}
INCREMENTAL = {
    "accuracy": Term("Accuracy", "A model's accuracy on all the classes seen so far."),
    "average_accuracy": Term(
        "Average accuracy",
        "Accuracy on all the classes seen so far, averaged over the models after each task, the "
        "first included.",
    ),
    "final_accuracy": Term("Final accuracy", "The last model's accuracy on all its classes."),
    "forgetting": Term(
        "Forgetting",
        "Points lost on the first task's classes between the first model and the last. Lower is "
        "better.",
    ),
    "old_class_accuracy": Term(
        "Old-class accuracy", "The last model's accuracy on the classes of all earlier tasks."
    ),
    "new_class_accuracy": Term(
        "New-class accuracy", "The last model's accuracy on the classes of the last task."
    ),
    "corruption_error": Term(
        "Corruption error",
        "The last model's mean error over 15 corruptions at five severities. Lower is better.",
    ),
    "normalised_corruption_error": Term(
        "Normalised corruption error",
        "mCE: each corruption's error as a percentage of a reference model's, averaged. Against "
        "AlexNet, it compares with published figures only on all of ImageNet-C.",
    ),
    "shift_accuracy": Term(
        "Shifted accuracy", "The last model's accuracy in domains that it was not trained on."
    ),
    "masked_shift_accuracy": Term(
        "Masked shifted accuracy",
        "The same when it may choose only among the classes that the shifted set has.",
    ),
}
GLOSSARY = {"biased": BIASED, "incremental": INCREMENTAL}


def describe(name: str, kind: str) -> Term:
    return GLOSSARY[kind][name]


def in_order(names: Iterable[str], kind: str) -> list[str]:
    present = set(names)
    return [name for name in GLOSSARY[kind] if name in present]


def format_value(name: str, value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f}" if name == "benign_forgetting_rate" else f"{value:.2f}"
