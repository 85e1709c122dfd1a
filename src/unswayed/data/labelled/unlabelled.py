"""What people and programs write in place of a label."""

import re
from array import array
from collections.abc import Callable, Sequence
from functools import lru_cache

from unswayed.data.labelled.names import clean_name, letters
from unswayed.errors import UnswayedError, listing

_NO_NAME = re.compile(
    r"|nan|NaN|NAN|NaT|<NA>|\\N|null|NULL|\(null\)|undefined|(?i:n/a|n\.a\.|\(blank\))"
    r"|#(N/?[ADV]|NULL!|REF!|VALUE!|NAME\?|NUM!|DIV/0!)"  # a spreadsheet's errors
)
_NOT_DONE = re.compile(
    r"(un|not|notyet|non)(labell?ed|annotated|sorted|tagged)(images?|data|photos?)?\d*"
    r"|nolabels?|to(label|sort|do)|tobe(labell?ed|sorted)|tbd"
)
# Each of these is a real name in some company, which its test recognises.
_DOUBTFUL: dict[str, Callable[[str], object]] = {
    r"-(1|9{2,}|100)": re.compile(r"[-+]?\d*[.,]?\d+").fullmatch,
    r"(?i:na)": lambda name: name.isalpha() and (len(name) <= 2 or name.isupper()),
    r"None|Null|Nan": lambda name: name[0].isupper(),
    r"[-–—?.]+": lambda name: not letters(name) or (len(name) == 1 and not name.isdigit()),
}


def is_no_name(value: object) -> bool:
    """Whether it is no class, even on a data set's own list of them."""
    name = clean_name(value)
    return bool(_NO_NAME.fullmatch(name) or _NOT_DONE.fullmatch(letters(name)))


@lru_cache(4096)
def means_unlabelled(name: str) -> bool:
    return is_no_name(name) or any(re.fullmatch(pattern, name) for pattern in _DOUBTFUL)


class Unlabelled:
    """The items that are left out for want of a label."""

    def __init__(self) -> None:
        self.items = array("q")
        self.earliest = ""
        self._first: dict[str, str] = {}
        """Where each mark first stands on a training image. Elsewhere it could not be learned."""
        self._marks: dict[str, None] = {}

    def add(self, item: int, mark: str, place: str, held_out: bool) -> None:
        self.items.append(item)
        self.earliest = self.earliest or place
        self._marks[mark] = None
        if not held_out:
            self._first.setdefault(mark, place)

    def require_clear(self, classes: Sequence[str]) -> None:
        for mark, place in self._first.items():
            positive = re.sub("^(un|no[tn]?)", "", letters(mark))
            if _NOT_DONE.fullmatch(letters(mark)) and list(map(letters, classes)) == [positive]:
                raise UnswayedError(
                    f"{place} has the label {mark!r}, which beside {classes[0]} alone could be a "
                    "class or mean that there is none. Rename it if it is a class, or remove it."
                )
            for pattern, is_alike in _DOUBTFUL.items():
                if re.fullmatch(pattern, mark) and (alike := list(filter(is_alike, classes))):
                    raise UnswayedError(
                        f"{place} has the label {mark!r}, which beside {listing(alike)} could be a "
                        "class or mean that there is none. Rename it if it is a class"
                        f"{' (none will do)' if mark == 'None' else ''}, or call it unlabelled."
                    )

    def summary(self) -> str:
        marks = listing([repr(mark) for mark in self._marks if mark])
        return f"Left out as unlabelled ({len(self.items):,}{marks and f', marked {marks}'})"
