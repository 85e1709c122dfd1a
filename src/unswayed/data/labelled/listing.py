"""Choosing the reader for a user's data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from unswayed.data.labelled.columns import require_roles
from unswayed.data.labelled.dataset import list_dataset
from unswayed.data.labelled.folder import list_folder
from unswayed.data.labelled.inventory import Inventory
from unswayed.data.labelled.parquet import Parquet
from unswayed.data.labelled.shards import list_shards
from unswayed.data.labelled.table import SUFFIXES, list_tables
from unswayed.errors import UnswayedError
from unswayed.storage import StrPath

TABLE_SUFFIXES = (*SUFFIXES, ".txt", ".parquet")


def list_data(
    data: StrPath | Dataset[Any] | Mapping[str, Dataset[Any]], columns: Mapping[str, str]
) -> Inventory:
    """The labelled pictures of `data`. `columns` maps roles to the headings that the user names."""
    require_roles(columns)
    if isinstance(data, str | os.PathLike):
        inventory = _list_path(Path(data).expanduser(), columns)
    else:
        inventory = list_dataset(data, columns)
    inventory.finish()
    return inventory


def _list_path(path: Path, columns: Mapping[str, str]) -> Inventory:
    if path.is_dir():
        return list_folder(path, columns)
    suffix = path.suffix.lower() if path.is_file() else None
    if suffix == ".parquet" and Parquet(path).image_headings:
        return list_shards([path], path, columns)
    if suffix in TABLE_SUFFIXES:
        return list_tables(path.parent, [path], columns)
    problem = "is not labelled images" if path.exists() else "does not exist"
    if path.is_symlink() and not path.exists():
        problem = "is a link that leads nowhere"
    raise UnswayedError(
        f"{path} {problem}. Give a folder of class folders, a .csv or .jsonl file of paths and "
        "labels, or Parquet. Unpack an archive, and save a spreadsheet as CSV UTF-8."
    )
