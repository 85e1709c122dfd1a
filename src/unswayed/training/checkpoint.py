"""Saving a run's place and state, and coming back to them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from torch import Tensor, nn

from unswayed import storage
from unswayed.errors import UnswayedError

CURE = "Restore it from a copy, or delete it to train this run again from the start."


@dataclass
class Position:
    """The next step to take."""

    task: int = 0
    phase: int = 0
    step: int = 0
    seconds: float = 0
    scores: list[storage.Json] = field(default_factory=list)
    """The evaluation of each finished task."""


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def save(self, module: nn.Module, position: Position) -> None:
        storage.write_tensors(self.path, module.state_dict(), asdict(position))

    def read(self) -> tuple[dict[str, Tensor], Position]:
        tensors, notes = storage.read_tensors(self.path, CURE)
        return tensors, Position(**notes)

    def restore(self, module: nn.Module, tensors: dict[str, Tensor]) -> None:
        try:
            module.load_state_dict(tensors)
        except RuntimeError as error:
            detail = str(error).splitlines()[1].strip()[:200]
            raise UnswayedError(f"{self.path} is from another run ({detail}). {CURE}") from error


def is_finite(module: nn.Module) -> bool:
    tensors = [t for t in module.state_dict().values() if t.is_floating_point()]
    return all(bool(t.isfinite().all()) for t in tensors)
