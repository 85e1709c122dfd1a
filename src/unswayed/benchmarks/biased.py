"""Streams whose tasks share their classes and differ in bias (Jeon et al., 2023, section 2.2)."""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import torch
from torch import Tensor

from unswayed.benchmarks.benchmark import Benchmark
from unswayed.data.examples import Examples
from unswayed.evaluation import metrics
from unswayed.evaluation.predictor import Predictor
from unswayed.storage import Json


@dataclass(frozen=True)
class Bias:
    """One task's bias, and the held-out images that carry it."""

    aligned: Tensor
    """The bias value that goes with each class."""
    validation: Examples
    shape_absent: Examples


class BiasedBenchmark(Benchmark):
    """`test` is unbiased, and every example has its bias value as its group."""

    kind = "biased"

    biases: list[Bias]
    group_names: tuple[str, ...]

    def score(self, predictor: Predictor, learned: range) -> Json:
        hits = predictor.hits(self.test)
        correct, counts = self._counts(self.test[hits]), self._counts(self.test)
        curves = {
            "unbiased_accuracy": metrics.accuracy(hits),
            "worst_group_accuracy": metrics.worst_group_accuracy(correct, counts),
        }
        score = {
            "by_task": [metrics.accuracy(predictor.hits(bias.validation)) for bias in self.biases],
            "curves": curves,
            "correct_by_group": correct.tolist(),
        }
        if len(learned) > 1:  # a joint model has no one bias to be aligned with
            return score
        latest = learned[0]
        aligned = self.biases[latest].aligned[self.test.labels] == self.test.known_groups
        for name, chosen in (("aligned_accuracy", aligned), ("conflicting_accuracy", ~aligned)):
            if chosen.any():
                curves[name] = metrics.accuracy(hits[chosen])
        previous_and_own = self.biases[max(latest - 1, 0) : latest + 1]
        absent = [metrics.accuracy(predictor.hits(bias.shape_absent)) for bias in previous_and_own]
        return score | {"shape_absent": absent}

    def summarise(self, scores: list[Json], predictor: Predictor) -> tuple[Json, Json]:
        curves = {
            name: [s["curves"][name] for s in scores if name in s["curves"]]
            for name in scores[-1]["curves"]
        }
        matrix = [score["by_task"] for score in scores]
        learned = scores[-1]["learned"]
        summary: Json = {name: fmean(values) for name, values in curves.items()}
        summary["final_accuracy"] = curves["unbiased_accuracy"][-1]
        summary["average_accuracy"] = fmean(matrix[-1][:learned])
        summary["validation_accuracy"] = fmean(map(fmean, matrix))
        details: Json = {
            "groups": self.group_names,
            "train_counts": [self._counts(task.train).tolist() for task in self.tasks],
            "test_counts": self._counts(self.test).tolist(),
            "test_correct": [score["correct_by_group"] for score in scores],
        }
        if len(scores) > 1:
            summary["forgetting"] = fmean(matrix[t][t] - matrix[-1][t] for t in range(learned - 1))
            pairs = list(pairwise(score["shape_absent"] for score in scores))
            before, after = [own[-1] for own, _ in pairs], [next_[0] for _, next_ in pairs]
            rate, terms = metrics.benign_forgetting(before, after, len(self.tasks[0].classes))
            summary["benign_forgetting_rate"] = rate
            details["shape_absent"] = {"before": before, "after": after, "terms": terms}
        return summary, details

    def _counts(self, examples: Examples) -> Tensor:
        shape = len(self.tasks[0].classes), len(self.group_names)
        return metrics.group_counts(examples.labels, examples.known_groups, shape)


def plant_bias(
    labels: Tensor, aligned: Tensor, share: float, value_count: int, generator: torch.Generator
) -> Tensor:
    """A bias value for each label, as in Bahng et al., 2020.

    Of a class's n images, ⌊share·n⌋ get its aligned value. The other values, in random order, take
    the rest in equal chunks, rounded up, so the last of them can get fewer or none.
    """
    values = aligned[labels]
    for label, own in enumerate(aligned.tolist()):
        members = (labels == label).nonzero().flatten()
        members = members[torch.randperm(len(members), generator=generator)]
        conflicting = members[math.floor(share * len(members) + 1e-9) :]
        others = (own + 1 + torch.randperm(value_count - 1, generator=generator)) % value_count
        chunk = max(1, math.ceil(len(conflicting) / len(others)))
        values[conflicting] = others[torch.arange(len(conflicting)) // chunk]
    return values
