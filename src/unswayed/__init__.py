"""Image classifiers that keep learning, survive corrupted images and avoid shortcuts."""

import pkgutil
from typing import TYPE_CHECKING, Any

from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.core import Method
    from unswayed.experiment.result import Result
    from unswayed.experiment.run import run
    from unswayed.learner.learner import Learner
    from unswayed.learner.opening import load_classifier as load_model
    from unswayed.learner.update import UpdateRefused
    from unswayed.transforms.corruptions import corrupt

__version__ = "0.2.0"
__all__ = [
    "Learner",
    "Method",
    "Result",
    "UnswayedError",
    "UpdateRefused",
    "corrupt",
    "load_model",
    "run",
]

# Imported on first use, so that `unswayed --help` does not wait for torch.
_HOMES = {
    "Learner": "learner.learner:Learner",
    "Method": "core:Method",
    "Result": "experiment.result:Result",
    "UpdateRefused": "learner.update:UpdateRefused",
    "corrupt": "transforms.corruptions:corrupt",
    "load_model": "learner.opening:load_classifier",
    "run": "experiment.run:run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unswayed' has no attribute {name!r}")
    return pkgutil.resolve_name(f"unswayed.{_HOMES[name]}")
