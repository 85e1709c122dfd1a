"""The one training loop, with its checkpoints, signals and progress display."""

from unswayed.training.loop import Trainer

__all__ = ["Trainer"]
