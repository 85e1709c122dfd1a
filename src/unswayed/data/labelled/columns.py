"""Which column of a table plays which role, and what a row then says."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from unswayed.data.labelled.names import clean_name, letters
from unswayed.data.labelled.several import only_one
from unswayed.data.labelled.splits import split_named
from unswayed.data.labelled.unlabelled import means_unlabelled
from unswayed.errors import UnswayedError, listing, unknown_name

# For each role, an earlier string of headings wins. Two headings of one string are ambiguous.
HEADINGS = {
    "path": (
        "path",
        "filepath imagepath imgpath file filename image img",
        "filepaths filenames paths fname imagefile imagefilename imagename imgname",
        "imageid imgid",
        "id",
    ),
    "label": (
        "label",
        "finelabel labels class classname category target",
        "choice choices classes classlabel labelname categoryname",
    ),
    "group": ("group",),
    "split": ("split", "set subset partition"),
    # From the whole to the part, since a patient's lesions belong together.
    "object": (
        *("object", "objectid", "patientid", "patient", "subjectid", "participantid"),
        *("specimenid", "specimen", "lesionid", "slideid"),
    ),
}
_TRUTH = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", ""), False),
}
_MOST_KEPT = 10_000

Row = Sequence[Any] | Mapping[int, Any]
"""Cells by their column's number."""
Values = Callable[[list[int]], dict[int, set[str]]]
"""The distinct values of some columns, without those that have too many to be categories."""


class Cells(NamedTuple):
    """What is said of one picture. None means that there is no such column."""

    label: str
    held_out: bool = False
    group: str | None = None
    object: str | None = None


class NoLabelsError(UnswayedError):
    """A table that does not label pictures, at least under the headings that were tried."""

    def __init__(self, message: str, plausible: bool) -> None:
        super().__init__(message)
        self.plausible = plausible
        """Whether some column could hold them."""


def require_roles(chosen: Mapping[str, str]) -> None:
    for role in chosen:
        if role not in HEADINGS:
            raise unknown_name("column role", role, HEADINGS)


def headed(role: str, header: Sequence[str], chosen: Mapping[str, str]) -> list[int]:
    """The columns that could play `role`, given the headings that the user has `chosen`."""
    if role in chosen:
        exact = [n for n, heading in enumerate(header) if heading == chosen[role]]
        alike = [n for n, h in enumerate(header) if h and letters(h) == letters(chosen[role])]
        return exact or alike
    taken = set(map(letters, chosen.values()))
    for headings in HEADINGS[role]:
        free = set(headings.split()) - taken
        if found := [n for n, heading in enumerate(header) if letters(heading) in free]:
            return found
    return []


class Columns:
    """The roles in the table `title`, by the user's choice, by heading, or else by `values`.

    Args:
        names: For each heading whose numbers have names, those names.
    """

    def __init__(
        self,
        title: str,
        header: Sequence[str],
        chosen: Mapping[str, str],
        values: Values = lambda _: {},
        names: Mapping[str, Sequence[object]] = {},
    ) -> None:
        self.title, self._header, self._names = title, header, names
        found = {role: self._find(role, chosen) for role in HEADINGS}
        self.roles = {role: column for role, column in found.items() if column is not None}
        if "path" not in self.roles:
            raise NoLabelsError(self._lacks("path"), plausible=False)
        self._flags: dict[int, bool] = {}
        """Columns such as `is_valid`, each with the truth value that holds a row out."""
        self._one_hot: list[int] = []
        spare = values(self._unused()) if self._unused() else {}
        if "split" not in self.roles:
            self._infer_split(spare)
        elif "split" in chosen and self._flag_split(self.roles["split"]):
            self._add_flag(self.roles.pop("split"))
        if "label" not in self.roles:
            self._infer_one_hot({n: spare[n] for n in self._unused() if n in spare})
        said = (column for role, column in self.roles.items() if role != "path")
        self._telling = [*said, *self._flags, *self._one_hot]
        self._read: dict[tuple[object, ...], Cells] = {}

    @property
    def used(self) -> list[int]:
        return sorted({*self.roles.values(), *self._flags, *self._one_hot})

    @property
    def label_heading(self) -> str:
        return "" if self._one_hot else self._header[self.roles["label"]]

    @property
    def classes(self) -> Sequence[object]:
        """The table's own list of them, if it has one."""
        return self._headings(self._one_hot) or self._names.get(self.label_heading, ())

    def notes(self) -> Iterator[tuple[str, list[str]]]:
        yield "The labels come from these one-hot columns", self._headings(self._one_hot)
        yield "These columns say which images are held out", self._headings(list(self._flags))
        yield "These columns are not used", self._headings(self._unused())

    def cells(self, row: Row, place: str, held_out: bool = False) -> Cells:
        """`held_out` says that the whole table is. Rows repeat, so each kind is read once."""
        key = (held_out, *[_hashable(row[column]) for column in self._telling])
        if key not in self._read:
            if len(self._read) > _MOST_KEPT:
                self._read.clear()
            self._read[key] = self._cells(row, place, held_out)
        return self._read[key]

    def _cells(self, row: Row, place: str, held_out: bool) -> Cells:
        said = {role: self._cell(row, role, place) for role in self.roles if role != "path"}
        if self._one_hot:
            hot = [n for n in self._one_hot if self._truth(row, n, place)]
            said["label"] = clean_name(only_one(self._headings(hot), place, "label"))
        if (split := said.get("split")) is not None:
            if not split_named(split) and not means_unlabelled(said["label"]):
                raise UnswayedError(
                    f"{place} has the split {split!r}. Write train, val or test, or rename that "
                    "column."
                )
            held_out |= split_named(split) != "train"
        held_out |= any(self._truth(row, n, place) == out for n, out in self._flags.items())
        return Cells(said["label"], held_out, said.get("group"), said.get("object"))

    def _find(self, role: str, chosen: Mapping[str, str]) -> int | None:
        found = headed(role, self._header, chosen)
        if role in chosen and not found:
            raise unknown_name(f"column in {self.title} called", chosen[role], self._header)
        if len(found) > 1:
            raise UnswayedError(
                f"{self.title} has several columns that could be the {role}: "
                f"{', '.join(self._headings(found))}. Head exactly one of them {role!r}, or "
                f"choose with --column {role}=HEADING."
            )
        return found[0] if found else None

    def _infer_split(self, spare: Mapping[int, set[str]]) -> None:
        for column in self._unused():
            values = spare.get(column, set())
            splits = set(map(split_named, values))
            # A bare `train` may be a class of a one-hot table.
            bare = "label" in self.roles and _truths(values) == {True, False}
            if self._flag_split(column) and (bare or letters(self._header[column])[:2] == "is"):
                self._add_flag(column)
            elif "train" in splits and len(splits) > 1 and None not in splits:
                self.roles.setdefault("split", column)

    def _flag_split(self, column: int) -> str | None:
        return split_named(letters(self._header[column]).removeprefix("is").removeprefix("in"))

    def _add_flag(self, column: int) -> None:
        self._flags[column] = self._flag_split(column) != "train"

    def _infer_one_hot(self, spare: Mapping[int, set[str]]) -> None:
        binary = [n for n, values in spare.items() if _is_binary(values)]
        if len(binary) < 2:
            plausible = any(len(values) > 1 for values in spare.values())
            raise NoLabelsError(self._lacks("label"), plausible)
        self._one_hot = binary

    def _cell(self, row: Row, role: str, place: str) -> str:
        column = self.roles[role]
        value = only_one(row[column], place, role)
        names = self._names.get(self._header[column])
        if not names or not isinstance(value, int | float) or value != value:
            return clean_name(value)
        if value < 0:
            return ""
        if value not in range(len(names)):
            raise UnswayedError(
                f"{place} has the {role} {value}, and the data set names only 0 to "
                f"{len(names) - 1}. Label it, or leave it out."
            )
        return clean_name(names[int(value)])

    def _truth(self, row: Row, column: int, place: str) -> bool:
        value = clean_name(only_one(row[column], place, "value"))
        if value.casefold() not in _TRUTH:
            raise UnswayedError(
                f"{place} has {value!r} under {self._header[column]}. Write true or false, or "
                "rename that column."
            )
        return _TRUTH[value.casefold()]

    def _unused(self) -> list[int]:
        used = self.used
        return [n for n, heading in enumerate(self._header) if heading and n not in used]

    def _headings(self, columns: Sequence[int]) -> list[str]:
        return [self._header[column] for column in columns]

    def _lacks(self, role: str) -> str:
        return (
            f"{self.title} has no column called {role}. It has "
            f"{listing(self._header, 20) or 'none'}. "
            f"Choose one with --column {role}=HEADING."
        )


def _hashable(cell: object) -> object:
    """Only plain cells are recognised again: `True` equals `1`, and a tensor may change."""
    return cell if type(cell) in (int, str) else object()


def _is_binary(values: set[str]) -> bool:
    """Zeros and ones with a slip among them count too, so that the slip is named."""
    odd = [value for value in values if value.casefold() not in _TRUTH]
    return {"0", "1"} <= values and not any(map(str.isdecimal, odd)) if odd else any(values)


def _truths(values: set[str]) -> set[bool | None]:
    return {_TRUTH.get(value.casefold()) for value in values}
