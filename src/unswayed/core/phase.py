"""What a method hands to the training loop, and what the loop hands back at each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from unswayed.core import ranks
from unswayed.core.batches import Batch, Batches
from unswayed.core.optimiser import Optimiser
from unswayed.core.task import Task


class Step:
    """A step function's link to the loop. One serves a whole phase."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.epoch = torch.zeros((), device=device)
        """The phase's finished epochs: a tensor, so that a CUDA graph sees it change."""
        self._totals: dict[str, Tensor] = {}

    def descend(self, optimiser: Optimiser, loss: Tensor, name: str = "loss") -> None:
        """Take one optimiser step on `loss`, which the log calls `name`."""
        with torch.autocast(self.device.type, enabled=False):
            optimiser.descend(loss)
        if name not in self._totals:
            self._totals[name] = torch.zeros(2, device=self.device)
        self._totals[name] += nn.functional.pad(loss.detach().float().view(1), (0, 1), value=1)

    def take_mean_losses(self) -> dict[str, float]:
        """Each loss's mean since the last call. Waits for the device."""
        totals = {name: ranks.all_reduce(pair).tolist() for name, pair in self._totals.items()}
        for pair in self._totals.values():
            pair.zero_()
        return {name: total / count for name, (total, count) in totals.items() if count}


@dataclass(frozen=True)
class Phase:
    """A step function and the batches to call it on."""

    name: str
    batches: Batches
    step: Callable[[Batch, Step], None]
    rates: Mapping[Optimiser, Callable[[float], float]] = field(default_factory=dict)
    """Learning rates by (fractional) epoch, for the optimisers whose rate changes."""
    training: bool = True
    """Whether modules are in training mode."""
    shared: bool = True
    """Whether several processes divide each batch. If not, each takes the whole of it."""


@dataclass(frozen=True)
class Action:
    """A phase with no batches and no optimiser. It runs once, in evaluation mode."""

    name: str
    run: Callable[[], None]


class Trainable(nn.Module, ABC):
    """Anything that the loop trains. All that outlives a step must be in its state dict."""

    capturable = False
    """Whether steps may be replayed as CUDA graphs: they never wait for the device, and their
    Python code takes the same path each time. It counts only on the class that declares it."""

    def grow(self, task: Task) -> None:
        """Allocate what `task` needs, without reading its images. Resuming calls this again."""

    @abstractmethod
    def phases(self, task: Task) -> Sequence[Phase | Action]:
        """What to run for `task`, in order. Listing it changes nothing.

        It is listed again before each phase, so one may use what an earlier one chose.
        """

    def workload(self, task: Task) -> float:
        """How long `task` takes beside the other tasks, for the estimate of time remaining."""
        return len(task.train)
