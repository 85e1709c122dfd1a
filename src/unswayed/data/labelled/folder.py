"""Choosing the reader for a folder, and reporting what it leaves out."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import torch

from unswayed.data.folders import FileList, Place, read_tree
from unswayed.data.labelled import metadata
from unswayed.data.labelled.illustrations import find_illustrations
from unswayed.data.labelled.inventory import Files, Inventory
from unswayed.data.labelled.masks import File, find_masks
from unswayed.data.labelled.names import clean_name
from unswayed.data.labelled.shards import list_shards
from unswayed.data.labelled.splits import split_named
from unswayed.data.labelled.table import SUFFIXES, list_tables
from unswayed.data.labelled.tree import list_classes
from unswayed.errors import UnswayedError

Pictures = dict[Place, FileList]


def list_folder(root: Path, chosen: Mapping[str, str]) -> Inventory:
    pictures: Pictures = {}
    tables, others, broken = [], Counter[str](), []
    for place, names, rest in read_tree(root):
        folder = root.joinpath(*place)
        if names:
            pictures.setdefault(place, FileList(folder)).extend((), names)
        for file in (folder / name for name in rest):
            if not os.path.exists(file):  # noqa: PTH110  (false for any bad link)
                broken.append(str(file))
            elif file.suffix.lower() in (*SUFFIXES, ".parquet"):
                tables.append(file)
            else:
                others[file.suffix.lower() or "without a suffix"] += 1

    inventory, used = _choose(root, pictures, tables, chosen)
    unused = (table.relative_to(root).as_posix() for table in tables if table not in used)
    inventory.note("These tables are not used", unused)
    inventory.note("These links lead nowhere", broken)
    kinds = (f"{count:,} {suffix}" for suffix, count in others.most_common())
    inventory.note("Files that are not in an image format are ignored", kinds)
    return inventory


def _choose(
    root: Path, pictures: Pictures, tables: list[Path], chosen: Mapping[str, str]
) -> tuple[Inventory, list[Path]]:
    """With the tables that it comes from."""
    own = [table for table in tables if table.name.lower() in metadata.NAMES]
    if pictures and own:
        listed = metadata.list_metadata(root, pictures, own, chosen)
        if listed is not None:
            return listed, own
    shards = [table for table in tables if table.suffix.lower() == ".parquet"]
    if shards and not any(pictures):  # no picture lies in a sub-folder
        inventory = list_shards(shards, root, chosen)
        loose = pictures[()].names() if pictures else ()
        inventory.note("Pictures beside the Parquet files are not used", loose)
        return inventory, shards
    nearby = [t for t in tables if t.parent == root or t in shards or split_named(t.parent.name)]
    try:
        if chosen:
            raise UnswayedError(f"--column names a table's headings, and {root} is a folder.")
        return _from_folders(root, pictures, nearby), []
    except UnswayedError as error:
        if not nearby:
            raise
        raise UnswayedError(
            f"{error} If the labels are in {nearby[0]}, give that file instead."
        ) from error


def _from_folders(root: Path, pictures: Pictures, tables: list[Path]) -> Files:
    shown = find_illustrations(root, pictures[()].names()) if () in pictures else []
    pictures = _without(pictures, {((), name) for name in shown})
    masks = find_masks(pictures)
    inventory = list_classes(root, _without(pictures, masks))
    classes = inventory.labels.others(())
    if len(classes) == 1 and any(
        table.parent == root or table.suffix == ".parquet" for table in tables
    ):
        raise UnswayedError(
            f"{root} has one folder of images, {classes[0]!r}, beside a table. If that is a "
            "class, move the table away."
        )
    for table in tables:
        if _labels_otherwise(table, classes):
            raise UnswayedError(
                f"{table} puts the images of {root} in other classes than their folders do. If "
                "the folders are the classes, move the table away."
            )
    inventory.note("Left out as illustrations of the data set", shown)
    named = sorted("/".join((*place, name)) for place, name in masks)
    inventory.note(f"Left out as masks ({len(masks):,})", named)
    return inventory


def _without(pictures: Pictures, unwanted: set[File]) -> Pictures:
    touched = {place for place, _ in unwanted}
    kept = pictures | {
        place: FileList(files.root, (n for n in files.names() if (place, n) not in unwanted))
        for place, files in pictures.items()
        if place in touched
    }
    return {place: files for place, files in kept.items() if len(files)}


def _labels_otherwise(table: Path, classes: list[str]) -> bool:
    """Whether it has classes of its own, and divides some class folder among them."""
    with suppress(UnswayedError):
        listed = list_tables(table.parent, [table], {})
        numbers, names = listed.labels.numbered(torch.arange(len(listed)))
        labels = defaultdict(set)
        for row, number in enumerate(numbers.tolist()):
            if clean_name((file := listed.path(row)).parent.name) in classes:
                labels[file.parent].add(number)
        divided = any(len(own) > 1 for own in labels.values())
        return divided and set(classes).isdisjoint(names)
    return False
