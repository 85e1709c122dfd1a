"""Streams whose tasks share their classes and differ in bias (Jeon et al., 2023, section 2.2)."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from torch import Tensor

from unswayed.benchmarks.benchmark import Benchmark
from unswayed.data.examples import Examples
from unswayed.evaluation import metrics
from unswayed.evaluation.predictor import Predictor
from unswayed.storage import Json


@dataclass(frozen=True)
class Bias:
    """One task's bias, and the held-out images that carry it."""

    aligned: Tensor | None
    """For each class (row), the groups (columns) that go with it. None if no group records it."""
    validation: Examples | None = None
    shape_absent: Examples | None = None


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
            "by_task": [_accuracy(predictor, bias.validation) for bias in self.biases],
            "curves": curves,
            "correct_by_group": correct.tolist(),
        }
        if len(learned) > 1:  # a joint model has no one bias to be aligned with
            return score
        latest = learned[0]
        if (table := self.biases[latest].aligned) is not None:
            aligned = table[self.test.labels, self.test.known_groups]
            for name, chosen in (("aligned_accuracy", aligned), ("conflicting_accuracy", ~aligned)):
                if chosen.any():
                    curves[name] = metrics.accuracy(hits[chosen])
        previous_and_own = self.biases[max(latest - 1, 0) : latest + 1]
        absent = [_accuracy(predictor, bias.shape_absent) for bias in previous_and_own]
        return score if None in absent else score | {"shape_absent": absent}

    def summarise(self, scores: list[Json], predictor: Predictor) -> tuple[Json, Json]:
        names = dict.fromkeys(name for score in scores for name in score["curves"])
        summary: Json = {
            name: fmean(s["curves"][name] for s in scores if name in s["curves"]) for name in names
        }
        summary["final_accuracy"] = scores[-1]["curves"]["unbiased_accuracy"]
        matrix, learned = [score["by_task"] for score in scores], scores[-1]["learned"]
        if None not in matrix[-1]:
            summary["average_accuracy"] = fmean(matrix[-1][:learned])
            summary["validation_accuracy"] = fmean(map(fmean, matrix))
            if len(scores) > 1:
                lost = (matrix[t][t] - matrix[-1][t] for t in range(learned - 1))
                summary["forgetting"] = fmean(lost)
        details: Json = {
            "groups": self.group_names,
            "train_counts": [self._counts(task.train).tolist() for task in self.tasks],
            "test_counts": self._counts(self.test).tolist(),
            "test_correct": [score["correct_by_group"] for score in scores],
        }
        if len(scores) > 1 and all("shape_absent" in score for score in scores):
            pairs = list(pairwise(score["shape_absent"] for score in scores))
            before, after = [own[-1] for own, _ in pairs], [next_[0] for _, next_ in pairs]
            rate, terms = metrics.benign_forgetting(before, after, len(self.tasks[0].classes))
            summary["benign_forgetting_rate"] = rate
            details["shape_absent"] = {"before": before, "after": after, "terms": terms}
        return summary, details

    def note_if_smaller(self, published_train: int, published_test: int) -> None:
        train = min(len(task.train) for task in self.tasks)
        if train < published_train or len(self.test) < published_test:
            self.notes += (
                f"This stream is smaller than published: {train:,} training images a task and "
                f"{len(self.test):,} test images, against {published_train:,} and "
                f"{published_test:,}.",
            )

    def _counts(self, examples: Examples) -> Tensor:
        shape = len(self.tasks[0].classes), len(self.group_names)
        return metrics.group_counts(examples.labels, examples.known_groups, shape)


def _accuracy(predictor: Predictor, examples: Examples | None) -> float | None:
    return None if examples is None else metrics.accuracy(predictor.hits(examples))
