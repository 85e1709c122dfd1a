"""A few training images of each class, kept for replay."""

from typing import Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed.core import Action, Classifier, Options, Task
from unswayed.data.examples import Examples

NONE = -1


class Exemplars(nn.Module):
    """Kept as rows of the stream's source, so even ImageNet's 20,000 cost no memory.

    `rows[c]` lists class c's exemplars, best first, padded with `NONE`.
    """

    class Config(Options):
        exemplars: NonNegativeInt = 20
        exemplars_in_all: NonNegativeInt | None = None
        selection: Literal["random", "herding"] = "random"

    rows: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("rows", torch.empty(0, 0, dtype=torch.long))

    def grow(self, task: Task) -> None:
        """Make room for the new classes. A fixed total shortens the old classes' lists."""
        classes, total = len(task.classes), self.config.exemplars_in_all
        each = total // classes if total else self.config.exemplars
        old = self.rows[:, :each]
        self.rows = old.new_full((classes, each), NONE)
        self.rows[: len(old), : old.shape[1]] = old

    def choosing(self, task: Task, classifier: Classifier) -> Action:
        """The phase that picks exemplars for the task's classes, each image at most once."""

        def choose() -> None:
            for label in task.train.labels.unique().tolist() if self.rows.numel() else ():
                members = task.train[task.train.labels == label]
                count = min(len(members), self.rows.shape[1])
                if self.config.selection == "herding":
                    chosen = herd(features_of(members, classifier), count)
                else:
                    chosen = torch.randperm(len(members))[:count]
                self.rows[label, :count] = members.rows[chosen]

        return Action("choose exemplars", choose)

    def examples(self, task: Task) -> Examples:
        rows = self.rows.cpu()
        return Examples(task.train.source, rows[rows != NONE], (rows != NONE).nonzero()[:, 0])


@torch.no_grad()
def features_of(examples: Examples, classifier: Classifier, mirrored: bool = False) -> Tensor:
    """Unit-length features of the unaugmented images, on the CPU."""
    batches = examples.in_order(128, classifier.head.weight.device)
    views = ((images.flip(3) if mirrored else images) / 255 for images in batches)
    return F.normalize(torch.cat([classifier(view).features for view in views])).cpu()


def herd(features: Tensor, count: int) -> Tensor:
    """Welling's herding (2009), as iCaRL uses it: picks whose running mean tracks the class mean.

    A point already taken is passed over, so that `count` steps give `count` exemplars.
    """
    features = features.double()
    mean = features.mean(0)
    wanted, chosen = mean.clone(), torch.empty(count, dtype=torch.long)
    for position in range(count):
        scores = (features @ wanted).index_fill(0, chosen[:position], -torch.inf)
        chosen[position] = scores.argmax()
        wanted += mean - features[chosen[position]]
    return chosen
