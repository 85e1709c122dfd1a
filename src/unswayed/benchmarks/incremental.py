"""Class-incremental streams: half the classes first, then the rest in steps (Hou et al., 2019)."""

from itertools import accumulate, pairwise
from statistics import fmean
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from unswayed.benchmarks.benchmark import Benchmark
from unswayed.benchmarks.robustness import Robustness
from unswayed.core import Task
from unswayed.data.classwise import class_ranks
from unswayed.data.examples import Collection, Examples
from unswayed.data.object_splits import object_share
from unswayed.errors import UnswayedError
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.storage import Json

VALIDATION_SHARE = 0.1


class IncrementalBenchmark(Benchmark):
    class Config(Benchmark.Config):
        steps: PositiveInt = 5
        split: tuple[PositiveInt, ...] | None = Field(None, min_length=1)
        images_per_class: PositiveInt | None = None
        validation: bool = False
        corruption_images: NonNegativeInt | None = None
        reference: str = "alexnet"

        @model_validator(mode="after")
        def _keep_test_images_out_of_validation(self) -> Self:
            if self.validation and any(getattr(self, n, None) for n in ("corruptions", "shifted")):
                raise ValueError("published robustness sets are test data, not for validation")
            return self

    kind = "incremental"

    robustness: Robustness

    def arrange(
        self, collection: Collection, config: Config, objects: Tensor | None = None
    ) -> None:
        """Cut `collection`, whose labels are in learning order, into tasks.

        `objects` says which object each training image shows.
        """
        ends = list(accumulate(task_sizes(len(collection.classes), config)))
        train, test = collection.train, collection.test
        if config.validation:
            held_out = object_share(train.labels, VALIDATION_SHARE, objects)
            train, test = train[~held_out], train[held_out]
        if config.images_per_class:
            train, test = (
                e[class_ranks(e.labels) < config.images_per_class] for e in (train, test)
            )
        for name, examples in (("training", train), ("test", test)):
            if missing := set(range(ends[-1])) - set(examples.labels.unique().tolist()):
                raise UnswayedError(
                    f"The class {collection.classes[min(missing)]!r} has no {name} image. "
                    "Add some, or leave the class out."
                )
        self.test = test[test.labels < ends[-1]]
        self._spans = [range(start, end) for start, end in pairwise([0, *ends])]
        self.tasks = [
            Task(index, collection.classes[: span.stop], _of_classes(train, span), len(ends))
            for index, span in enumerate(self._spans)
        ]

    def score(self, predictor: Predictor, learned: range) -> Json:
        spans = self._spans[: learned.stop]
        seen = _of_classes(self.test, range(spans[-1].stop))
        hits = predictor.hits(seen)
        by_task = [accuracy(hits[_among(seen.labels, span)]) for span in spans]
        curves = {"accuracy": accuracy(hits)}
        if learned.start:
            curves["old_class_accuracy"] = accuracy(hits[seen.labels < spans[-1].start])
            curves["new_class_accuracy"] = by_task[-1]
        return {"by_task": by_task + [None] * (len(self.tasks) - len(spans)), "curves": curves}

    def summarise(self, scores: list[Json], predictor: Predictor) -> tuple[Json, Json]:
        last = dict(scores[-1]["curves"])
        summary = {
            "average_accuracy": fmean(score["curves"]["accuracy"] for score in scores),
            "final_accuracy": last.pop("accuracy"),
            **last,
        }
        if len(scores) > 1:
            summary["forgetting"] = scores[0]["by_task"][0] - scores[-1]["by_task"][0]
        known = self._spans[scores[-1]["learned"] - 1].stop
        measured, details = self.robustness.measure(predictor, self.test, known)
        return summary | measured, details | {"task_sizes": list(map(len, self._spans))}

    def held_out(self) -> list[Examples]:
        return [self.test, *self.robustness.shifted.values()]


def task_sizes(class_count: int, config: IncrementalBenchmark.Config) -> list[int]:
    """`config.split`, which may leave classes out, or half and then near-equal steps."""
    if config.split:
        if sum(config.split) > class_count:
            raise UnswayedError(
                f"benchmark.split has {sum(config.split)} classes, and the data only {class_count}."
            )
        return list(config.split)
    base = class_count // 2
    each, extra = divmod(class_count - base, config.steps)
    if not base or not each:
        raise UnswayedError(
            f"{class_count} classes are too few for a first half and {config.steps} steps. "
            "Lower --steps."
        )
    return [base] + [each + (step < extra) for step in range(config.steps)]


def _among(labels: Tensor, classes: range) -> Tensor:
    return (labels >= classes.start) & (labels < classes.stop)


def _of_classes(examples: Examples, classes: range) -> Examples:
    return examples[_among(examples.labels, classes)]
