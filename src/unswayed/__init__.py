"""Image classifiers that keep learning, survive corrupted images and avoid shortcuts."""

import pkgutil
from typing import TYPE_CHECKING, Any

from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.core import Method
    from unswayed.experiment.result import Result
    from unswayed.experiment.run import run
    from unswayed.networks.saved import load_model
    from unswayed.transforms.corruptions import corrupt

__version__ = "0.1.0"
__all__ = ["Method", "Result", "UnswayedError", "corrupt", "load_model", "run"]

# Imported on first use, so that `unswayed --help` does not wait for torch.
_HOMES = {
    "Method": "core",
    "Result": "experiment.result",
    "corrupt": "transforms.corruptions",
    "load_model": "networks.saved",
    "run": "experiment.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unswayed' has no attribute {name!r}")
    return pkgutil.resolve_name(f"unswayed.{_HOMES[name]}:{name}")
