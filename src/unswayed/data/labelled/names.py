"""The names of classes, groups, splits and columns, as people type them."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from unswayed.errors import UnswayedError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# A role's first heading wins over the others.
HEADINGS = {
    "path": ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "img"),
    "label": ("label", "finelabel", "labels", "class", "classname", "category", "target"),
    "group": ("group",),
    "split": ("split", "set", "subset", "partition"),
}


def clean_name(value: object) -> str:
    """In one Unicode form, with single inner spaces, and `1.0` as `1`."""
    text = re.sub("[\u200b\ufeff]", "", str(value))
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def named(value: object, names: Sequence[object], place: str, role: str = "label") -> object:
    """The name of a class number, where the data set lists `names`. Text stays as it is."""
    if not len(names) or not isinstance(value, int | float):
        return value
    if value not in range(len(names)):
        raise UnswayedError(
            f"{place} has the {role} {value}, and the data set names only 0 to {len(names) - 1}. "
            "Label it, or leave it out."
        )
    return names[int(value)]


def split_named(name: str) -> str | None:
    """Which of train, val and test `name` means, as `Valid` or `test_set` do."""
    return SPLITS.get(re.sub("(set|data|images)$", "", _letters(name)))


def headed(role: str, header: Sequence[str]) -> list[int]:
    """The columns that could play `role`."""
    found = [n for n, heading in enumerate(header) if _letters(heading) in HEADINGS[role]]
    return [n for n in found if _letters(header[n]) == role] or found


def find_columns(header: Sequence[str], roles: Iterable[str], table: object) -> dict[str, int]:
    """The column of each of `roles` that has one."""
    columns = {}
    for role in roles:
        if len(found := headed(role, header)) > 1:
            raise UnswayedError(
                f"{table} has several columns that could be the {role}: "
                f"{', '.join(header[n] for n in found)}. Head exactly one of them {role!r}."
            )
        if found:
            columns[role] = found[0]
    return columns


class Names:
    """A column of names, kept as numbers."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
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

    def append(self, value: object, place: str) -> None:
        name = "" if value is None or value != value else clean_name(value)
        if not name:
            raise UnswayedError(f"{place} has no {self.kind}. Give it one, or remove it.")
        if name not in self._numbers:
            self._require_distinct(name, place)
            self._numbers[name] = len(self._numbers)
        self._column.append(self._numbers[name])

    def __len__(self) -> int:
        return len(self._column)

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
    return re.sub(r"^0+(?=\d+$)|\.$", "", unicodedata.normalize("NFKC", name).casefold())


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
