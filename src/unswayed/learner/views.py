"""Which training images get a view. It depends on their digests and their number alone."""

from torch import Tensor

from unswayed.learner.shard import Split
from unswayed.learner.table import EmbeddingTable

ENOUGH = 2048
MOST = 0.8
"""Of the images, which keeps learning within twice the arithmetic of embedding them."""
SPARE = 1.5
"""More are embedded than used, so that enough remain once a third of the images are forgotten."""


def trained_on(splits: Tensor) -> Tensor:
    return (splits == Split.TRAINING) | (splits == Split.UNLABELLED)


def viewed(digests: Tensor, splits: Tensor, table: EmbeddingTable, spare: float = 1) -> Tensor:
    """A mask of the given rows, of a model that has `table`."""
    share = min(MOST, spare * ENOUGH / max(1, int(trained_on(table.splits).sum())))
    return trained_on(splits) & (digests % 2**20 < share * 2**20)
