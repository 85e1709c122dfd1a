"""The items of a torch or Hugging Face data set, as rows under headings."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.utils.data import ConcatDataset, IterableDataset, Subset

from unswayed.data.arrays import in_memory
from unswayed.data.labelled.columns import Columns, headed
from unswayed.data.pictures import InMemory
from unswayed.errors import UnswayedError

_TUPLE = ("image", "label", "group")


class Items:
    """Class names come from Hugging Face's `features`, or from torchvision's `classes`."""

    def __init__(self, dataset: Any, title: str, chosen: Mapping[str, str]) -> None:
        self.dataset, self.title, self._chosen = dataset, title, chosen
        self._columns: dict[tuple[str, ...], Columns] = {}
        sized = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
        self.is_stream = isinstance(dataset, IterableDataset) or (
            hasattr(dataset, "features") and not sized
        )
        if not (sized or self.is_stream):
            raise UnswayedError(
                f"The data cannot be a {type(dataset).__name__}. Give a path, a torch or Hugging "
                "Face Dataset that has a length, or an IterableDataset."
            )

    def __iter__(self) -> Iterator[Any]:
        if self.is_stream:
            return iter(self.dataset)
        return map(self.dataset.__getitem__, range(len(self.dataset)))

    def name(self, number: int) -> str:
        return f"item {number} of {self.title}"

    def unpack(self, item: Any) -> tuple[Columns, Sequence[Any]]:
        if isinstance(item, Mapping):
            header, row = tuple(map(str, item)), list(item.values())
        elif isinstance(item, tuple | list) and len(item) in (2, 3):
            header, row = _TUPLE[: len(item)], list(item)
        else:
            raise TypeError("an item is (image, label), (image, label, group) or a mapping")
        if header not in self._columns:
            self._columns[header] = self._find_columns(header, row)
        return self._columns[header], row

    def picture(self, item: Any, number: int) -> InMemory | Path | io.BytesIO:
        columns, row = self.unpack(item)
        image = row[columns.roles["path"]]
        if isinstance(image, Mapping):  # Hugging Face's, when it is not decoded
            image = image["bytes"] or image["path"]
        if isinstance(image, str | os.PathLike):
            return Path(image).absolute()
        if not isinstance(image, bytes):
            return in_memory(image, self.name(number))
        content = io.BytesIO(image)
        content.name = self.name(number)
        return content

    @contextmanager
    def blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except (OSError, TypeError, ValueError, KeyError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UnswayedError(f"Cannot read {self.name(number)}: {cause}.") from error

    def _find_columns(self, header: Sequence[str], row: Sequence[Any]) -> Columns:
        chosen = dict(self._chosen)
        # The picture itself wins over its path or its id.
        pictures = [h for h, cell in zip(header, row, strict=True) if _is_picture(cell)]
        if "image" in header or len(pictures) == 1:
            chosen.setdefault("path", "image" if "image" in header else pictures[0])
        labels = [header[column] for column in headed("label", header, chosen)]
        names = {h: _names_of(self.dataset, h, is_label=h in labels) for h in header}
        return Columns(self.title[0].upper() + self.title[1:], header, chosen, names=names)


def _is_picture(cell: Any) -> bool:
    encoded = isinstance(cell, Mapping) and "bytes" in cell
    return encoded or hasattr(cell, "getpixel") or getattr(cell, "ndim", 0) >= 2


def _names_of(dataset: Any, heading: str, is_label: bool) -> list[object]:
    if is_label and hasattr(dataset, "classes"):
        return list(dataset.classes)
    if isinstance(dataset, Subset):
        return _names_of(dataset.dataset, heading, is_label)
    if isinstance(dataset, ConcatDataset):
        first, *rest = (_names_of(part, heading, is_label) for part in dataset.datasets)
        if any(names != first for names in rest):
            raise UnswayedError(
                "The joined data sets number their classes differently. Give them one at a time."
            )
        return first
    features = getattr(dataset, "features", None)
    feature = features.get(heading) if isinstance(features, Mapping) else None
    return list(getattr(getattr(feature, "feature", feature), "names", None) or ())
