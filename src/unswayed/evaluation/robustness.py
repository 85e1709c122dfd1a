"""Error under the common corruptions, and accuracy in another domain."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import fmean

import torch
from torch import Tensor

from unswayed.core import ranks
from unswayed.data.examples import Examples
from unswayed.data.robustness import SEVERITIES, CorruptionSet
from unswayed.evaluation.metrics import accuracy
from unswayed.evaluation.predictor import Predictor
from unswayed.transforms.corruptions import BENCHMARK, corrupt

PIXELS_AT_ONCE = 2**20

Errors = Mapping[str, Sequence[float]]
"""For each corruption, the error in percent at each severity."""

ALEXNET: Errors = {
    "gaussian_noise": [88.6428], "shot_noise": [89.4468], "impulse_noise": [92.2640],
    "defocus_blur": [81.9880], "glass_blur": [82.6268], "motion_blur": [78.5948],
    "zoom_blur": [79.8360], "snow": [86.6816], "frost": [82.6572], "fog": [81.9324],
    "brightness": [56.4592], "contrast": [85.3204], "elastic_transform": [64.6056],
    "pixelate": [71.7840], "jpeg_compression": [60.6500],
}  # fmt: skip
"""AlexNet's mean errors on ImageNet-C (Hendrycks and Dietterich, 2019)."""


def generated_errors(predictor: Predictor, examples: Examples) -> Errors:
    """Corrupts a chunk of images at a time, so that memory does not grow with the set."""
    cases = list(product(BENCHMARK, SEVERITIES))
    own = range(ranks.index(), len(cases), ranks.count())
    wrong = torch.zeros(len(cases), dtype=torch.long)
    chunk = max(1, PIXELS_AT_ONCE // (examples.source.size[0] * examples.source.size[1]))
    cpu = torch.device("cpu")
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as pool:
        # The corruptions run on the CPU, whose cores are free only beside an accelerator.
        spread = map if predictor.hardware.device == cpu else pool.map
        for images, labels in zip(
            examples.in_order(chunk, cpu), examples.labels.split(chunk), strict=True
        ):
            arguments = zip(*((images, *cases[case]) for case in own), strict=True)
            versions = spread(corrupt, *arguments)
            for case, version in zip(own, versions, strict=True):
                wrong[case] += (predictor.labels([version]) != labels).sum()
    errors = 100 * ranks.all_reduce(wrong).double().view(len(BENCHMARK), -1) / len(examples)
    return dict(zip(BENCHMARK, errors.tolist(), strict=True))


def published_errors(predictor: Predictor, published: CorruptionSet, class_count: int) -> Errors:
    """On the first `class_count` classes."""

    def error(examples: Examples) -> float:
        return 100 - accuracy(predictor.hits(examples[examples.labels < class_count]))

    return {name: [error(published.examples(name, s)) for s in SEVERITIES] for name in BENCHMARK}


def mean_error(errors: Errors) -> float:
    return fmean(map(fmean, errors.values()))


def normalised_error(errors: Errors, reference: Errors) -> float | None:
    """mCE. It is undefined against a reference that some corruption never fools."""
    if not all(any(reference[name]) for name in errors):
        return None
    return 100 * fmean(fmean(errors[name]) / fmean(reference[name]) for name in errors)


def shifted_hits(predictor: Predictor, shifted: Examples) -> tuple[Tensor, Tensor]:
    """Hits among all classes, and among only those that `shifted` has."""
    present = shifted.labels.unique()
    free, masked = [], []
    for scores in predictor.scores(predictor.batches(shifted)):
        free.append(scores.argmax(1).cpu())
        masked.append(present[scores.cpu()[:, present].argmax(1)])
    return torch.cat(free) == shifted.labels, torch.cat(masked) == shifted.labels
