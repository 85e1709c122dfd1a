"""The names of splits, and the folders that are named after them."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from unswayed.data.labelled.names import letters, words
from unswayed.errors import UnswayedError, listing

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout", "publictest", "privatetest"), "test"),
}
_ENDINGS = ("", "set", "data", "images", "image", "img", "split")
_SPELLINGS = {name + ending: split for name, split in _SPLITS.items() for ending in _ENDINGS}


def split_named(name: str) -> str | None:
    """Which of train, val and test `name` means, as `Valid` or `test_set` do."""
    return _SPELLINGS.get(letters(name))


def split_within(*names: str) -> str | None:
    """The first split that a word of `names` means, as in `train-00000.parquet`."""
    return next(filter(None, (split_named(word) for name in names for word in words(name))), None)


def are_splits(root: Path, folders: Iterable[str], no_classes: Iterable[str]) -> bool:
    """Whether the `folders` of `root` are splits. A class may be called `train` or `valid` too.

    Args:
        no_classes: Those that cannot be classes, such as any that hold further folders.
    """
    folders = sorted(set(folders))
    splits = [folder for folder in folders if split_named(folder)]
    if len(splits) == len(folders):
        return True
    if len(splits) > 1 or set(splits) & set(no_classes):
        raise UnswayedError(
            f"{root} has the split {splits[0]}/ beside "
            f"{listing([folder for folder in folders if folder not in splits])}. "
            "Keep only train, val and test there, with every class folder inside one of them."
        )
    for one, other in combinations(filter(split_within, folders), 2):
        if split_within(one) != split_within(other) and _rest(one) == _rest(other):
            raise UnswayedError(
                f"{root} has {one}/ and {other}/, which look like splits. Call them train, val or "
                "test, or else give them names that differ more clearly."
            )
    return False


def _rest(name: str) -> list[str]:
    return [word for word in words(name) if not split_named(word)]
