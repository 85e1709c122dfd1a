"""A folder: class folders, splits of them, or Parquet files. An unclear layout is refused."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from unswayed.data.folders import FileList, class_folders, walk_files
from unswayed.data.formats import has_picture_suffix, is_picture
from unswayed.data.labelled.inventory import Files, Inventory
from unswayed.data.labelled.names import clean_name, split_named
from unswayed.data.labelled.shards import list_shards
from unswayed.data.labelled.table import SUFFIXES
from unswayed.errors import UnswayedError, listing

_LITTER = re.compile(r"(readme|licen[cs]e)(\..*)?|thumbs\.db|desktop\.ini|icon\r", re.IGNORECASE)

Place = tuple[str, ...]
"""A folder, by its parts below the root."""


def list_folder(root: Path) -> Inventory:
    pictures: dict[Place, FileList] = {}
    tables, shards, others = [], [], Counter[str]()
    for name in walk_files(root):
        *parts, last = name.split("/")
        if has_picture_suffix(last) or (not _LITTER.fullmatch(last) and is_picture(root / name)):
            if (place := tuple(parts)) not in pictures:
                pictures[place] = FileList(Path(*place), ())
            pictures[place].append(last)
        elif last.lower().endswith(".parquet"):
            shards.append(root / name)
        elif last.lower().endswith(SUFFIXES) and not parts:
            tables.append(root / name)
        elif not _LITTER.fullmatch(last):
            others[Path(last).suffix.lower() or "without a suffix"] += 1

    inventory: Inventory
    if shards and not any(pictures):  # no picture lies in a sub-folder
        inventory = list_shards(shards, root)
        inventory.note(
            "Pictures beside the Parquet files are not used", map(str, pictures.get((), ()))
        )
    else:
        tables += shards
        try:
            inventory = _list_classes(root, pictures, alone=not tables)
        except UnswayedError as error:
            if not tables:
                raise
            raise UnswayedError(
                f"{error} If the labels are in {tables[0]}, give that file instead."
            ) from error
    inventory.note("These tables are not used", (table.name for table in tables))
    kinds = (f"{count:,} {suffix}" for suffix, count in others.most_common())
    inventory.note("Files that are not in an image format are ignored", kinds)
    return inventory


def _list_classes(root: Path, pictures: dict[Place, FileList], alone: bool) -> Files:
    """`alone` says that no table lies there which might hold the real labels."""
    if not pictures:
        raise UnswayedError(
            f"{root} has no images. Put each class's images, such as JPEG or PNG files, in a "
            "folder named after it."
        )
    depth = int(_has_splits(root, [place for place in pictures if place]))
    for place, files in pictures.items():
        if len(place) <= depth:
            raise UnswayedError(
                f"{root.joinpath(*place)} has images outside any class folder: "
                f"{listing([file.name for file in files])}. Move each into a folder named after "
                "its class, or give the folder that holds the class folders."
            )
    _require_one_level(root, list(pictures), depth)
    classes = {clean_name(place[depth]) for place in pictures}
    if len(classes) == 1 and not alone:
        raise UnswayedError(
            f"{root} has one folder of images, {classes.pop()!r}, beside a table. If that is a "
            "class, move the table away."
        )

    inventory = Files(root)
    for place, files in pictures.items():
        cells: dict[str, object] = {"label": place[depth], "split": place[0] if depth else "train"}
        folder = str(root.joinpath(*place[: depth + 1]))
        for file in files:
            inventory.files.append(file.as_posix())
            inventory.add(folder, cells)
    filled = {place[:length] for place in pictures for length in range(depth + 2)}
    inventory.note(
        "These folders have no images",
        (
            "/".join((*parent, folder))
            for parent in sorted(place for place in filled if len(place) <= depth)
            for spellings in class_folders(root.joinpath(*parent)).values()
            for folder in spellings
            if (*parent, folder) not in filled
        ),
    )
    nested = ("/".join(place) for place in pictures if len(place) > depth + 1)
    inventory.note("Images in these sub-folders count towards the class above them", nested)
    return inventory


def _has_splits(root: Path, places: list[Place]) -> bool:
    """Whether the top folders are splits. A class may be called `train` or `valid` too."""
    tops = sorted({place[0] for place in places})
    splits = [top for top in tops if split_named(top)]
    if len(splits) == len(tops):
        return True
    if len(splits) > 1 or any(place[0] in splits and len(place) > 1 for place in places):
        raise UnswayedError(
            f"{root} has the split {splits[0]}/ beside "
            f"{listing([top for top in tops if top not in splits])}. "
            "Keep only train, val and test there, with every class folder inside one of them."
        )
    return False


def _require_one_level(root: Path, places: list[Place], depth: int) -> None:
    """Refuse a wrapping folder, or `<domain>/<class>/`, whose top folders are not the classes."""
    inside: dict[Place, set[str]] = defaultdict(set)
    for place in places:
        inside[place[: depth + 1]].update(place[depth + 1 : depth + 2])
    siblings = Counter(folder[:depth] for folder in inside)
    uses = Counter((folder[:depth], name) for folder, names in inside.items() for name in names)
    for folder, names in inside.items():
        shared = [name for name in names if uses[folder[:depth], name] > 1]
        wraps = names and siblings[folder[:depth]] == 1 and folder not in places
        if wraps or len(shared) > 1 or any(split_named(name) for name in shared):
            raise UnswayedError(
                f"{root.joinpath(*folder)} holds further folders ({listing(sorted(names))}), so "
                "it is unclear which are the classes. Give the folder just above the class "
                "folders, or list the images in a CSV file of path, label and, if you like, group."
            )
