"""Class folders, alone or within splits. An unclear layout is refused."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from unswayed.data.folders import FileList, Place, class_folders, hidden_folders, read_tree
from unswayed.data.labelled.columns import Cells
from unswayed.data.labelled.inventory import Files
from unswayed.data.labelled.names import clean_name, letters
from unswayed.data.labelled.splits import are_splits, split_named
from unswayed.data.labelled.unlabelled import is_no_name
from unswayed.errors import UnswayedError, listing

_CONTAINER = re.compile("(im(age|g)|photo|picture|pic|jpe?g|png|file)s?|data|raw|rgb")
_TOOLS = re.compile(
    r"\.(git|hg|svn|dvc|cache|venv|idea|vscode|ipynb_|thumb|trash|apple|picasa)", re.IGNORECASE
)


def list_classes(root: Path, pictures: Mapping[Place, FileList]) -> Files:
    if not pictures:
        raise UnswayedError(
            f"{root} has no images. Put each class's images, such as JPEG or PNG files, in a "
            "folder named after it."
        )
    tops = [place for place in pictures if place and not is_no_name(place[0])]
    depth = int(are_splits(root, (p[0] for p in tops), (p[0] for p in tops if len(p) > 1)))
    inventory, counts = Files(root), {}
    for place, files in pictures.items():
        level = 0 if place and is_no_name(place[0]) else depth
        if len(place) <= level:
            raise UnswayedError(
                f"{root.joinpath(*place)} has images outside any class folder: "
                f"{listing(files.names())}. Move each into a folder named after its class, or "
                "into one called unlabelled, or give the folder that holds the class folders."
            )
        if not is_no_name(place[level]):
            counts[place] = len(files)
        cells = Cells(clean_name(place[level]), bool(level) and split_named(place[0]) != "train")
        folder = str(root.joinpath(*place[: level + 1]))
        inventory.files.extend(place, files.names())
        for _ in range(len(files)):
            inventory.add(folder, cells)
    _require_one_level(root, counts, depth)

    filled = {place[:length] for place in pictures for length in range(depth + 2)}
    parents = sorted({place[:length] for place in counts for length in range(depth + 1)})
    inventory.note(
        "These folders have no images",
        (
            "/".join((*parent, folder))
            for parent in parents
            for spellings in class_folders(root.joinpath(*parent)).values()
            for folder in spellings
            if (*parent, folder) not in filled
        ),
    )
    inventory.note(
        "These folders are hidden, so their images are left out",
        (
            "/".join((*parent, folder))
            for parent in parents
            for folder in hidden_folders(root.joinpath(*parent))
            if not _TOOLS.match(folder) and _has_pictures(root.joinpath(*parent, folder))
        ),
    )
    nested = ("/".join(place) for place in counts if len(place) > depth + 1)
    inventory.note("Images in these sub-folders count towards the class above them", nested)
    return inventory


def _has_pictures(folder: Path) -> bool:
    with suppress(UnswayedError):
        return any(batch.pictures for batch in read_tree(folder))
    return False


def _require_one_level(root: Path, counts: Mapping[Place, int], depth: int) -> None:
    """Refuse a wrapping folder, or `<domain>/<class>/`, whose top folders are not the classes."""
    inside: dict[Place, Counter[str]] = defaultdict(Counter)
    for place, count in counts.items():
        folder, below = place[: depth + 1], place[depth + 1 :]
        # `dog/Imgs/` and `dog/dog/` are only `dog/`.
        telling = [p for p in below if p != folder[-1] and not _CONTAINER.fullmatch(letters(p))]
        inside[folder]["/".join(telling)] += count
    siblings = Counter(folder[:depth] for folder in inside)
    uses = Counter((folder[:depth], name) for folder, own in inside.items() for name in own if name)
    hollow = {folder: own for folder, own in inside.items() if 2 * own[""] < own.total()}
    # Names with digits are patients, dates or batches.
    inner = {n for own in hollow.values() for n in own if n and not any(map(str.isdigit, n))}
    for folder, own in inside.items():
        names = sorted(filter(None, own))
        shared = [name for name in names if uses[folder[:depth], name] > 1]
        wraps = siblings[folder[:depth]] == 1 and names and not own[""]
        divided = folder in hollow and len(inner) > 1
        repeats = any((*folder[:depth], name) in inside for name in names)
        if wraps or divided or repeats or len(shared) > 1 or any(map(split_named, shared)):
            raise UnswayedError(
                f"{root.joinpath(*folder)} holds further folders ({listing(names)}), so "
                "it is unclear which are the classes. Give the folder just above the class "
                "folders, or list the images in a CSV file of path, label and, if you like, group."
            )
