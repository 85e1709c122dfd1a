"""The robustness tests that end a class-incremental run."""

from collections.abc import Mapping
from pathlib import Path

import torch

from unswayed import seeds, storage
from unswayed.data.examples import Examples
from unswayed.data.robustness import CorruptionSet
from unswayed.errors import UnswayedError
from unswayed.evaluation import robustness
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.storage import Json
from unswayed.transforms.corruptions import BENCHMARK


class Robustness:
    """Corruptions are `published` ones, or else generated on at most `images` test images.

    `reference` is "alexnet" or the folder of a run. `shifted` has test sets by domain.
    """

    def __init__(
        self,
        images: int | None,
        reference: str,
        published: CorruptionSet | None = None,
        shifted: Mapping[str, Examples] | None = None,
    ) -> None:
        self.images = images
        self.published = published
        self.shifted = shifted or {}
        self.source = "generated" if published is None else "published"
        if published is not None:
            published.require(BENCHMARK)
        self.reference_name, self.reference = self._read_reference(reference)

    def measure(self, predictor: Predictor, test: Examples, known: int) -> tuple[Json, Json]:
        """Metrics and details over the first `known` classes."""
        corrupted, corruption = self._corruption(predictor, test, known)
        shifted, shift = self._shift(predictor, known)
        return corrupted | shifted, corruption | shift

    def _corruption(self, predictor: Predictor, test: Examples, known: int) -> tuple[Json, Json]:
        if self.published is not None:
            errors, count = robustness.published_errors(predictor, self.published, known), None
        elif self.images == 0:
            return {}, {}
        else:
            test = test[torch.randperm(len(test), generator=seeds.generator("corrupted"))]
            test = test[test.labels < known][: self.images]
            errors, count = robustness.generated_errors(predictor, test), len(test)
        metrics = {
            "corruption_error": robustness.mean_error(errors),
            "normalised_corruption_error": robustness.normalised_error(errors, self.reference),
        }
        about = {"source": self.source, "images": count, "reference": self.reference_name}
        return metrics, {"corruptions": about | {"errors": errors}}

    def _shift(self, predictor: Predictor, known: int) -> tuple[Json, Json]:
        domains = {name: e[e.labels < known] for name, e in self.shifted.items()}
        hits = {
            name: robustness.shifted_hits(predictor, e) for name, e in domains.items() if len(e)
        }
        if not hits:
            return {}, {}
        free, masked = (torch.cat(parts) for parts in zip(*hits.values(), strict=True))
        metrics = {"shift_accuracy": accuracy(free)}
        if any(len(domains[name].labels.unique()) < known for name in hits):
            metrics["masked_shift_accuracy"] = accuracy(masked)
        by_domain = {
            name: {"accuracy": accuracy(h), "images": len(h)} for name, (h, _) in hits.items()
        }
        return metrics, {"shift": by_domain}

    def _read_reference(self, reference: str) -> tuple[str, robustness.Errors]:
        if reference == "alexnet":
            return "AlexNet on ImageNet-C", robustness.ALEXNET
        cure = 'benchmark.reference is "alexnet", or the folder of a run with corruption errors.'
        record = storage.read_json(Path(reference, "results.json"), cure)
        corruptions = record["details"].get("corruptions", {})
        if corruptions.get("source") != self.source:
            raise UnswayedError(
                f"The run in {reference} has no errors on {self.source} corruptions, as this one "
                "will. Name another benchmark.reference."
            )
        name = "{method} on {benchmark} ({scale}, seed {seed})".format_map(record)
        return name, corruptions["errors"]
