"""The names of classes, groups and objects, as people type them."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from unswayed.errors import UnswayedError


def clean_name(value: object) -> str:
    """In one Unicode form, with single inner spaces, `1.0` as `1`, and None or NaN as nothing."""
    if value is None or value != value:
        return ""
    text = re.sub("[\u200b\ufeff]", "", str(value))
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def letters(name: str) -> str:
    """`File_Name` as `filename`."""
    return re.sub(r"[\W_]", "", name.casefold())


def words(name: str) -> list[str]:
    """`trainLabels_2024` as train and labels."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


class Names:
    """A column of names, kept as numbers. Unless `exact`, two that look alike are refused."""

    def __init__(self, kind: str, exact: bool = False) -> None:
        self.kind, self._exact = kind, exact
        self.lists: set[tuple[str, ...]] = set()
        """The data's own lists of names."""
        self._numbers: dict[str, int] = {}
        self._first: dict[str, tuple[str, str]] = {}
        self._column = array("i")

    def declare(self, names: Sequence[object], place: object) -> None:
        """Take a data set's own list of names, in which `A` and `a` differ on purpose."""
        seen = set()
        for name in map(clean_name, names):
            if name in seen:
                raise UnswayedError(f"{place} lists the {self.kind} {name!r} twice. Rename one.")
            seen.add(name)
            self._numbers.setdefault(name, len(self._numbers))
        if seen:
            self.lists.add(tuple(map(clean_name, names)))

    def append(self, value: object, place: str) -> None:
        name = value if isinstance(value, str) and value in self else clean_name(value)
        if not name:
            raise UnswayedError(f"{place} has no {self.kind}. Give it one, or remove it.")
        if name not in self._numbers:
            if not self._exact:
                self._require_distinct(name, place)
            self._numbers[name] = len(self._numbers)
        self._column.append(self._numbers[name])

    def __len__(self) -> int:
        return len(self._column)

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def undeclared(self) -> dict[str, str]:
        """The names that are on no list, each with the place where it first occurs."""
        return dict(self._first.values())

    def numbered(self, rows: Tensor) -> tuple[Tensor, tuple[str, ...]]:
        """For `rows`, their positions among the sorted names that they have, and those names."""
        present, inverse = torch.from_numpy(np.array(self._column))[rows].unique(
            return_inverse=True
        )
        every = list(self._numbers)
        names = [every[number] for number in present.tolist()]
        ranks = torch.tensor(sorted(range(len(names)), key=names.__getitem__)).argsort()
        return ranks[inverse], tuple(sorted(names))

    def others(self, names: Iterable[str]) -> list[str]:
        return sorted(self._numbers.keys() - set(names))

    def _require_distinct(self, name: str, place: str) -> None:
        if re.search("[\0-\x1f\ud800-\udfff]", name):
            raise UnswayedError(f"The {self.kind} {name!a} is not plain text in UTF-8. Rename it.")
        other, where = self._first.setdefault(_folded(name), (name, place))
        if other != name:
            raise UnswayedError(
                f"{where} has the {self.kind} {other!r}, and {place} has {name!r}. Spell them "
                "alike if they are the same, or else make them differ more clearly."
            )


def match_classes(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """Each name's label among a model's `known` classes. A near miss is refused as ambiguous."""
    label_of = {clean_name(name): label for label, name in enumerate(known)}
    unmatched = {_folded(name): name for name in label_of.keys() - set(names)}
    for name in names:
        if name not in label_of and (near := unmatched.get(_folded(name))):
            raise UnswayedError(
                f"The model has the class {near!r}, and the data has {name!r}. Spell it as the "
                "model does if they are the same, or else make it differ more clearly."
            )
    return [label_of.get(name) for name in names]


def _folded(name: str) -> str:
    """What two spellings of one name are likely to share."""
    return re.sub(r'^0+(?=\d+$)|\.$|["“”]', "", unicodedata.normalize("NFKC", name).casefold())
