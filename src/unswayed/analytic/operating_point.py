"""What a user trades off after learning: class priors, one class's recall, and unknown inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from unswayed.analytic.novelty import conformal_threshold
from unswayed.errors import UnswayedError, listing

UNKNOWN_RATE = 0.05


@dataclass(frozen=True)
class OperatingPoint:
    priors: Mapping[str, float] = field(default_factory=dict)
    """Shares of the images to come. The other classes divide what is left equally."""
    recall: Mapping[str, float] = field(default_factory=dict)
    """The least for at most one class."""
    unknown_rate: float = UNKNOWN_RATE
    """The share of known images that are marked as unknown."""

    def checked(self, classes: Sequence[str], earlier: Self) -> Self:
        """With priors that name every class made to add up exactly."""
        shares = *self.priors.values(), *self.recall.values(), self.unknown_rate
        if not all(0 < share < 1 for share in shares):
            raise UnswayedError("Give priors, recall and the unknown rate as shares, such as 0.95.")
        if len(self.recall) > 1:
            raise UnswayedError("Only one class's recall can be held, as each costs the others'.")
        if not self.priors or self.priors == earlier.priors:
            return self
        total, others = sum(self.priors.values()), [c for c in classes if c not in self.priors]
        if total > 1 - 1e-9 if others else abs(total - 1) > 0.02:
            rest = f"leave something for {listing(others)}" if others else "add up to 1"
            raise UnswayedError(f"The priors add up to {total:g}, and must {rest}.")
        priors = {name: share / (1 if others else total) for name, share in self.priors.items()}
        return replace(self, priors=priors)

    def renamed(self, old: str, new: str) -> Self:
        """Joined classes add their priors."""
        priors, recall = (
            dict(self.priors),
            {new if n == old else n: r for n, r in self.recall.items()},
        )
        if old in priors:
            priors[new] = priors.pop(old) + priors.get(new, 0)
        return replace(self, priors=priors, recall=recall)

    def among(self, classes: Sequence[str]) -> Self:
        priors, recall = (
            {name: share for name, share in shares.items() if name in classes}
            for shares in (self.priors, self.recall)
        )
        return replace(self, priors=priors, recall=recall)

    def shares(self, classes: Sequence[str]) -> Tensor:
        """Each class's prior. Where the named ones leave nothing, a later class gets the least."""
        others = max(1, sum(name not in self.priors for name in classes))
        rest = (1 - sum(self.priors.values())) / others
        rest = rest if rest > 1e-9 else min(self.priors.values())
        shares = torch.tensor([self.priors.get(name, rest) for name in classes])
        return shares / shares.sum()


def recall_offset(logits: Tensor, label: int, recall: float) -> Tensor:
    """What the class's logit must gain for new images, like these of its own, to reach `recall`."""
    rivals = logits.index_fill(1, torch.tensor([label]), -torch.inf).amax(1)
    deficits = rivals - logits[:, label]
    return (conformal_threshold(deficits, torch.ones(len(logits)), 1 - recall) + 1e-3).clamp(min=0)
