"""Several labels for one image, which a classifier cannot learn."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from unswayed.data.labelled.names import letters
from unswayed.errors import UnswayedError, listing

_PLURALS = {"labels", "tags", "classes", "categories", "choices"}
_LIST = re.compile(r"""\s*(?:\{"choices": *)?[\[({]\s*((?:["'\d{].*|.*,.*)?)[\])}]\}?\s*""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


def only_one(value: object, place: str, role: str) -> object:
    """What a list of one holds, even if it is written as text. An empty list holds None."""
    if isinstance(value, str):
        if role != "label":
            return value
        value = _parsed(value)
    if hasattr(value, "tolist"):  # a tensor or an array
        value = value.tolist()
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple | set):
        return value
    if len(value) > 1:
        raise UnswayedError(
            f"{place} has several {role}s: {listing(list(map(str, value)))}. "
            f"Give each image one {role}, a name or a number."
        )
    return only_one(next(iter(value), None), place, role)


def require_single(names: Mapping[str, str], headings: Collection[str]) -> None:
    """Refuse a name that joins others. `names` maps each to where it first occurs."""
    plural = not _PLURALS.isdisjoint(map(letters, headings))
    for separator in ("[|;]", ",(?! )", ", ", " ", "[/+&]| and "):
        parts = {name: _parts(name, separator) for name in names}
        uses = Counter(part for own in parts.values() for part in own)
        for name, own in parts.items():
            recurs, alone = all(uses[part] > 1 for part in own), not own.isdisjoint(names)
            joined = {
                "[|;]": True,
                ",(?! )": alone or (recurs and plural),  # unlike "0,5 mm" beside "1,5 mm"
                ", ": recurs and (alone or plural),  # unlike "Apple, fresh" beside "Apple, rotten"
                " ": recurs and plural,  # unlike "red car" beside "red bus" and "blue car"
            }.get(separator)
            fraction = re.fullmatch(r"\d+/\d+", name)
            if len(own) > 1 and (joined or own <= names.keys()) and not fraction:
                raise UnswayedError(
                    f"{names[name]} has several labels: {name!r}. Give each image one. If that "
                    f"is one class, write it as {'_'.join(re.findall(r'[^ |;,/+&]+', name))}."
                )


def _parts(name: str, separator: str) -> set[str]:
    return {part.strip() for part in re.split(separator, name)} - {""}


def _parsed(text: str) -> str | list[str]:
    """A list as Python, NumPy, JSON or Label Studio writes it, or on several lines."""
    if "\n" in text.strip():
        return text.strip().splitlines()
    if not (listed := _LIST.fullmatch(text)):
        return text
    if quoted := _QUOTED.findall(listed[1]):
        return [double or single for double, single in quoted]
    interval = re.fullmatch(
        r"\(.*\]|\[.*\)|.*\d-\d.*|\(\d+, *\d+\)", text
    )  # such as pandas' (0, 10]
    return text if interval else listed[1].replace(",", " ").split()
