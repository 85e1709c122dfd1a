"""Class-incremental CIFAR-100 (Krizhevsky, 2009)."""

from pathlib import Path

from pydantic import Field

from unswayed.benchmarks.benchmark import Data, read_collection
from unswayed.benchmarks.incremental import IncrementalBenchmark
from unswayed.benchmarks.robustness import Robustness
from unswayed.data.classwise import class_order
from unswayed.data.published import CIFAR100
from unswayed.data.robustness import Cifar100C
from unswayed.preprocessing import Preprocessing


class Cifar100(IncrementalBenchmark):
    class Config(IncrementalBenchmark.Config):
        order_seed: int = Field(1993, ge=0, lt=2**32)
        corruptions: Path | None = None

    def __init__(self, config: Config, data: Data) -> None:
        collection = read_collection(CIFAR100, data)
        order = class_order(len(collection.classes), config.order_seed)
        self.arrange(collection.reordered(order), config)
        self.inputs = Preprocessing(
            self.test.source.size, (0.5071, 0.4866, 0.4409), (0.2009, 0.1984, 0.2023)
        )
        label_of = {official: label for label, official in enumerate(order)}
        published = Cifar100C(config.corruptions, label_of) if config.corruptions else None
        self.robustness = Robustness(config.corruption_images, config.reference, published)
