"""Class-incremental PACS: learn from photos, and be tested in the other domains too."""

from pydantic import Field

from unswayed.benchmarks.benchmark import Data, require_folder
from unswayed.benchmarks.incremental import IncrementalBenchmark
from unswayed.benchmarks.robustness import Robustness
from unswayed.data.classwise import class_order, class_share
from unswayed.data.examples import Collection
from unswayed.data.pacs import DOMAINS, read_pacs
from unswayed.preprocessing import imagenet_preprocessing

TEST_SHARE = 0.3


class Pacs(IncrementalBenchmark):
    class Config(IncrementalBenchmark.Config):
        order_seed: int = Field(1993, ge=0, lt=2**32)
        size: int = Field(224, ge=32, le=1024)

    def __init__(self, config: Config, data: Data) -> None:
        images, classes = read_pacs(require_folder(data, "PACS"), config.size)
        for_test = class_share(images.labels * len(DOMAINS) + images.known_groups, TEST_SHARE)
        order = class_order(len(classes), config.order_seed)
        split = Collection(images[~for_test], images[for_test], classes).reordered(order)
        train, test = (part[part.known_groups == 0] for part in (split.train, split.test))
        self.arrange(Collection(train, test, split.classes), config)
        self.inputs = imagenet_preprocessing(config.size)
        # Nothing trains on the other domains, so their training parts can serve for validation.
        others = split.train if config.validation else split.test
        shifted = {name: others[others.known_groups == n] for n, name in enumerate(DOMAINS) if n}
        self.robustness = Robustness(config.corruption_images, config.reference, shifted=shifted)
