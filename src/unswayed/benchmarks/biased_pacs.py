"""Biased PACS: a real bias, with no paper behind it. Task t ties class c to domain c + t."""

from pydantic import Field, PositiveInt

from unswayed.benchmarks.benchmark import Benchmark, Data, require_folder
from unswayed.benchmarks.group_correlated import VALIDATION_ONE_IN, GroupCorrelatedBenchmark
from unswayed.benchmarks.pacs import TEST_SHARE
from unswayed.data.classwise import class_share, evenly
from unswayed.data.pacs import DOMAINS, read_pacs
from unswayed.preprocessing import imagenet_preprocessing


class BiasedPacs(GroupCorrelatedBenchmark):
    class Config(Benchmark.Config):
        bias: float = Field(0.85, ge=0, le=1)
        size: int = Field(224, ge=32, le=1024)
        images_per_class: int | None = Field(None, ge=VALIDATION_ONE_IN)
        test_images: PositiveInt | None = None

    group_names = DOMAINS

    def __init__(self, config: Config, data: Data) -> None:
        images, classes = read_pacs(require_folder(data, "PACS"), config.size)
        cells = images.labels * len(DOMAINS) + images.known_groups
        for_test = class_share(cells, TEST_SHARE)
        self.test = evenly(images[for_test], config.test_images, cells[for_test])
        self.inputs = imagenet_preprocessing(config.size)

        self.tie(images[~for_test], classes, config.bias, config.images_per_class)
