"""The 19 common corruptions of Hendrycks and Dietterich (ICLR 2019)."""

from unswayed.transforms.corruptions.batch import corrupt
from unswayed.transforms.corruptions.table import BENCHMARK, NAMES

__all__ = ["BENCHMARK", "NAMES", "corrupt"]
