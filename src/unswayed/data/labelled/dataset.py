"""A torch or Hugging Face data set, or a mapping from splits to such data sets."""

import io
import threading
from bisect import bisect_right
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

from unswayed.data.arrays import encoded
from unswayed.data.labelled.inventory import Inventory, Spooled
from unswayed.data.labelled.items import Items
from unswayed.data.labelled.splits import split_named
from unswayed.data.labelled.unlabelled import is_no_name
from unswayed.data.pictures import Content, InMemory
from unswayed.errors import UnswayedError

_END = object()


class Indexed(Inventory):
    """Asks the data sets for each picture when it is needed."""

    def __init__(self) -> None:
        super().__init__()
        self._parts: list[tuple[int, Items]] = []
        self._lock = threading.Lock()  # a data set may share one open file among its items

    def begin(self, items: Items) -> None:
        self._parts.append((self.item_count, items))

    def path(self, row: int) -> Path | None:
        content = self.content(row)
        return content if isinstance(content, Path) else None

    def _content(self, item: int) -> Content:
        items, number = self._locate(item)
        with items.blaming(number):
            with self._lock:
                found = items.dataset[number]
            return items.picture(found, number)

    def _name(self, item: int) -> str:
        items, number = self._locate(item)
        return items.name(number)

    def _locate(self, item: int) -> tuple[Items, int]:
        first, items = self._parts[bisect_right(self._parts, item, key=lambda part: part[0]) - 1]
        return items, item - first


def list_dataset(data: Any, chosen: Mapping[str, str]) -> Inventory:
    parts, unlabelled = _parts_of(data, chosen)
    inventory = Spooled() if any(items.is_stream for items in parts) else Indexed()
    named = set()
    for items, held_out in parts.items():
        named |= _add(items, held_out, inventory)
    if len(named) > 1:
        raise UnswayedError("Only some of the splits name their classes. Give all the same names.")
    inventory.note("These splits are left out as unlabelled", unlabelled)
    if len(inventory) and _bytes(inventory.content(0)) != _bytes(inventory.content(0)):
        inventory.notes.append(
            "The data set changes its images at random, so they cannot be recognised if they "
            "come again. Leave out its augmentation."
        )
    return inventory


def _parts_of(data: Any, chosen: Mapping[str, str]) -> tuple[dict[Items, bool], list[str]]:
    """Each data set with whether it is held out, and the splits that have no labels."""
    if not isinstance(data, Mapping) or not all(isinstance(key, str) for key in data):
        return {Items(data, "the data set", chosen): False}, []
    unlabelled = [key for key in data if is_no_name(key) or key == "unsupervised"]
    parts = {}
    for key in (key for key in data if key not in unlabelled):
        if not (split := split_named(key)):
            raise UnswayedError(
                f"It is unclear which split {key!r} is. Call it train, val or test, or give one "
                "data set."
            )
        parts[Items(data[key], f"the {key} split", chosen)] = split != "train"
    return parts, unlabelled


def _add(items: Items, held_out: bool, inventory: Spooled | Indexed) -> set[bool]:
    """Returns whether the classes have a list of names, once for each answer."""
    if isinstance(inventory, Spooled):
        inventory.begin(items.title)
    else:
        inventory.begin(items)
    seen, stream = set(), iter(items)
    for number in count():
        with items.blaming(number):
            if (item := next(stream, _END)) is _END:
                break
            columns, row = items.unpack(item)
            if columns not in seen:
                seen.add(columns)
                inventory.expect(columns)
            place = f"Item {number} of {items.title}"
            labelled = inventory.add(place, columns.cells(row, place, held_out))
            if isinstance(inventory, Spooled):
                inventory.store(_bytes(items.picture(item, number)) if labelled else b"")
    if isinstance(inventory, Spooled):
        inventory.end()
    return {bool(columns.classes) for columns in seen}


def _bytes(content: Content) -> bytes:
    if isinstance(content, InMemory):
        return encoded(content)
    if isinstance(content, io.BytesIO):
        return content.getvalue()
    return Path(str(content)).read_bytes()
