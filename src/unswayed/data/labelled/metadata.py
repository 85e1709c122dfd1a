"""A folder that is labelled by the tables within it, as Hugging Face and Roboflow write them."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from unswayed.data.folders import FileList, Place
from unswayed.data.formats import has_picture_suffix
from unswayed.data.labelled.columns import NoLabelsError
from unswayed.data.labelled.inventory import Files
from unswayed.data.labelled.splits import are_splits, split_named
from unswayed.data.labelled.table import list_tables
from unswayed.data.labelled.unlabelled import is_no_name
from unswayed.errors import UnswayedError

NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def list_metadata(
    root: Path, pictures: Mapping[Place, FileList], tables: list[Path], chosen: Mapping[str, str]
) -> Files | None:
    """None if the tables hold something else, such as captions or a list of the classes."""
    try:
        inventory = list_tables(root, tables, chosen, _held_out(root, list(pictures)))
    except NoLabelsError as error:
        if error.plausible or chosen:
            raise UnswayedError(
                f"{error} If the folders are the classes, move that table away."
            ) from error
        return None
    listed = set(map(os.path.abspath, inventory.files))
    if not any(has_picture_suffix(file) or Path(file).is_file() for file in listed):
        return None
    every = (file for files in pictures.values() for file in files)
    unlisted = [str(file) for file in every if os.path.abspath(file) not in listed]  # noqa: PTH100
    inventory.note(f"Left out because no table lists them ({len(unlisted):,})", unlisted)
    return inventory


def _held_out(root: Path, places: list[Place]) -> Callable[[str], bool]:
    """Whether a file, by its name from `root`, lies in a held-out split."""
    places = [place for place in places if place and not is_no_name(place[0])]
    outer = {place[0] for place in places}
    wrapper = tuple(outer) if len(outer) == 1 and not split_named(min(outer)) else ()  # data/train/
    depth = len(wrapper)
    tops = {place[depth] for place in places if len(place) > depth}
    held_out = {top for top in tops if split_named(top) in ("val", "test")}
    are_splits(root.joinpath(*wrapper), tops, held_out)  # refuses test/ beside batch1/
    return lambda name: not held_out.isdisjoint(name.split("/")[depth : depth + 1])
