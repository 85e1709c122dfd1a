"""Choosing the reader for a user's data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from unswayed.data.labelled.dataset import list_dataset
from unswayed.data.labelled.inventory import Inventory
from unswayed.data.labelled.shards import list_shards
from unswayed.data.labelled.table import SUFFIXES, list_table
from unswayed.data.labelled.tree import list_folder
from unswayed.errors import UnswayedError
from unswayed.storage import StrPath


def list_data(data: StrPath | Dataset[Any], columns: Mapping[str, str]) -> Inventory:
    if not isinstance(data, str | os.PathLike):
        return list_dataset(data)
    path = Path(data).expanduser()
    if path.is_dir():
        return list_folder(path)
    if path.is_file() and path.suffix.lower() == ".parquet":
        return list_shards([path], path)
    if path.is_file() and path.suffix.lower() in (*SUFFIXES, ".txt"):
        return list_table(path)
    problem = "is not labelled images" if path.exists() else "does not exist"
    raise UnswayedError(
        f"{path} {problem}. Give a folder of class folders, a .csv file of paths and labels, "
        "or Parquet. Unpack an archive, and save a spreadsheet as CSV UTF-8."
    )
