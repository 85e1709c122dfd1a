"""Class-incremental ImageNet (Deng et al., 2009), with ImageNet-C and ImageNet-R."""

from pathlib import Path
from typing import ClassVar, Literal

from pydantic import Field

from unswayed.benchmarks.benchmark import Data, require_folder
from unswayed.benchmarks.incremental import IncrementalBenchmark
from unswayed.benchmarks.robustness import Robustness
from unswayed.data.imagenet import read_imagenet
from unswayed.data.robustness import ImageNetC, read_shifted
from unswayed.preprocessing import imagenet_preprocessing


class ImageNet100(IncrementalBenchmark):
    class Config(IncrementalBenchmark.Config):
        size: int = Field(224, ge=32, le=1024)
        corruptions: Path | None = None
        shifted: Path | None = None

    class_count: ClassVar[Literal[100, 1000]] = 100

    def __init__(self, config: Config, data: Data) -> None:
        root = require_folder(data, "ImageNet's train/ and val/")
        collection = read_imagenet(root, self.class_count, config.size)
        self.arrange(collection, config)
        self.inputs = imagenet_preprocessing(config.size, crop_pct=224 / 256)
        classes = self.tasks[-1].classes
        self.robustness = Robustness(
            config.corruption_images,
            config.reference,
            ImageNetC(config.corruptions, classes, config.size) if config.corruptions else None,
            {"ImageNet-R": read_shifted(config.shifted, classes, config.size)}
            if config.shifted
            else {},
        )
        if not collection.published_order:
            self.notes = ("No devkit was found, so the classes are not in the published order.",)


class ImageNet1000(ImageNet100):
    class_count = 1000
