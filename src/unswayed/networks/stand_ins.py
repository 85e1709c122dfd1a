"""Plain data in place of the harmless objects that training scripts pickle beside their weights.

The unpickler is given these under the objects' names, so not even NumPy's own code meets the file.
"""

from argparse import Namespace
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

LARGEST_ARRAY = 2**24
"""In bytes. A larger array holds neither names nor settings, and is left empty."""


class Inert:
    """An object that says nothing about the classifier."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


class Table:
    """Any kind of dictionary. The unpickler fills only the standard ones."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict(*(given for given in arguments if isinstance(given, dict)))


class Text:
    """A path, a version or a member of an enumeration."""

    def __new__(cls, *parts: object) -> Any:
        return "/".join(part for part in parts if isinstance(part, str))


class Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # the byte order

    def values(self, data: bytes | list[Any]) -> list[Any]:
        if isinstance(data, list):  # of Python objects
            return data
        if self.code[1] not in "biufU" or not 0 < len(data) <= LARGEST_ARRAY:
            return []
        return list(np.frombuffer(data, self.code).tolist())


class Array(list[Any]):
    """Flattened."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, dtype, _, data = state
        self[:] = dtype.values(data)


def _scalar(dtype: Dtype, data: bytes = b"") -> Any:
    return next(iter(dtype.values(data)), None)


def _list(*_: object) -> list[Any]:
    return []


def stand_ins() -> list[Any]:
    """For `torch.serialization.safe_globals`."""
    names: dict[Callable[..., Any], list[str]] = {
        Dtype: ["numpy.dtype"],
        Array: [*_within("numpy.core.multiarray numpy._core.multiarray", "_reconstruct")],
        _scalar: [*_within("numpy.core.multiarray numpy._core.multiarray", "scalar")],
        _list: ["collections.deque", "builtins.bytes"],  # only empty bytes are pickled by name
        Namespace: [
            "argparse.Namespace",
            "types.SimpleNamespace",
            "omegaconf.dictconfig.DictConfig",
            "omegaconf.listconfig.ListConfig",
            *_within("omegaconf.nodes", "AnyNode BooleanNode FloatNode IntegerNode StringNode"),
        ],
        Table: [
            "collections.defaultdict",
            "easydict.EasyDict",
            "yacs.config.CfgNode",
            *_within("lightning.fabric lightning_fabric", "utilities.data.AttributeDict"),
            *_within("lightning.pytorch pytorch_lightning", "utilities.parsing.AttributeDict"),
        ],
        Text: [
            "torch.torch_version.TorchVersion",
            "torchvision.transforms.functional.InterpolationMode",
            *_within("pathlib pathlib._local", "Path PosixPath PurePosixPath"),
            *_within("pathlib pathlib._local", "WindowsPath PureWindowsPath"),
        ],
        Inert: [
            *("decimal.Decimal", "fractions.Fraction", "functools.partial", "numpy.ndarray"),
            *("typing.Any", "uuid.UUID"),
            *_within("builtins", "bool dict float frozenset int list range slice str tuple"),
            *_within("datetime", "date datetime time timedelta timezone"),
            *_within("numpy", "float16 float32 float64 int32 int64 uint8"),
            *_within("omegaconf.base", "ContainerMetadata Metadata"),
            *_classes_of(torch.optim, torch.optim.lr_scheduler, torch.nn.modules.loss),
        ],
    }
    return [(stand_in, name) for stand_in, listed in names.items() for name in listed]


def plain(value: Any) -> Any:
    """With every namespace and OmegaConf node as the dictionary, list or value that it holds."""
    if isinstance(value, Namespace):
        fields = vars(value)
        return plain(fields.get("_content", fields.get("_val", fields)))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def _within(modules: str, names: str) -> Iterator[str]:
    return (f"{module}.{name}" for module in modules.split() for name in names.split())


def _classes_of(*modules: object) -> set[str]:
    members = (member for module in modules for member in vars(module).values())
    return {
        f"{member.__module__}.{member.__name__}"
        for member in members
        if isinstance(member, type)
        and member.__module__.startswith(("torch.optim", "torch.nn.mod"))
    }
