"""Keeping every process's copy of a learner the same."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from unswayed import storage
from unswayed.core import ranks
from unswayed.errors import UnswayedError


def running_statistics(learner: nn.Module) -> list[Tensor]:
    """What the normalisation layers now in training mode gather from their own share of a batch."""
    layers = (m for m in learner.modules() if isinstance(m, _NormBase) and m.training)
    return [t for m in layers for t in (m.running_mean, m.running_var) if t is not None]


def average(statistics: list[Tensor]) -> None:
    if ranks.count() > 1 and statistics:
        torch._foreach_copy_(statistics, [*ranks.means(statistics)])


def follow_first(learner: nn.Module) -> None:
    for tensor in learner.state_dict().values() if ranks.count() > 1 else ():
        if tensor.numel():
            tensor.copy_(ranks.broadcast(tensor))


def require_same(learner: nn.Module) -> None:
    """Only the first replica is saved, so a difference would be lost without a word."""
    if ranks.count() == 1:
        return
    state = learner.state_dict()
    digests = ranks.all_gather_object([storage.checksum({"": t}, "") for t in state.values()])
    for name, *versions in zip(state, *digests, strict=True):
        if len(set(versions)) > 1:
            raise UnswayedError(
                f"{name} differs between the processes, as each sees only its share of a batch. "
                "Update it from unswayed.core.ranks.joined(...), or run on one device."
            )
