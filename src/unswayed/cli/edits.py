"""The subcommands that correct a model. Their signatures and docstrings are the help."""

import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import UseAppendAction, arg

from unswayed.cli.options import Columns, Model, Name, OptionalName, Window, read_columns
from unswayed.cli.text import printable
from unswayed.errors import UnswayedError


class DeclinedError(Exception):
    """Leaves `Learner.editing` without saving."""


def forget(
    model: Model,
    files: Annotated[list[str], arg(metavar="FILE_OR_FOLDER ...")] = [],  # noqa: B006
    /,
    classes: Annotated[list[str], UseAppendAction, arg(name="class", metavar="NAME")] = [],  # noqa: B006
    updates: Annotated[list[int], UseAppendAction, arg(name="update", metavar="N")] = [],  # noqa: B006
    dry_run: bool = False,
    yes: bool = False,
) -> None:
    """Remove images, classes or updates from every version. This cannot be rolled back.

    Args:
        model: The model's folder.
        files: Images, or folders of them. They match by their pixels, or by their recorded paths.
        classes: A class, with all its images.
        updates: A number from `unswayed history`. Its new images go, and its corrections.
        dry_run: Show what would go, and change nothing.
        yes: Do not ask first, as is done on a terminal.
    """
    from dataclasses import replace

    from unswayed.cli.updates import show_outcome
    from unswayed.learner.learner import Learner

    try:
        with Learner.editing(model, device="cpu") as learner:
            update = learner.forget(files, classes=classes, update=updates)
            print(*map(printable, update.notes), sep="\n", flush=True)
            asks = sys.stdin.isatty() and not yes
            if dry_run or (asks and input("Forget it? [y/N] ").strip().lower() not in ("y", "yes")):
                raise DeclinedError
    except (DeclinedError, EOFError):
        print("Nothing was changed.")
    else:
        show_outcome(model, replace(update, notes=()))


def rename(
    model: Model,
    old: Annotated[str, arg(metavar="OLD")],
    new: Annotated[str, arg(metavar="NEW")],
    /,
    device: Name = "auto",
) -> None:
    """Rename a class or, if the model has the new name already, join the two.

    Args:
        model: The model's folder.
        old: The class.
        new: Its new name.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.cli.updates import show_outcome
    from unswayed.learner.learner import Learner

    with Learner.editing(model, device=device) as learner:
        update = learner.rename(old, new)
    show_outcome(model, update)


def merge(model: Model, other: Annotated[Path, arg(metavar="OTHER")], /) -> None:
    """Add another model's images to this one, without needing their files.

    Args:
        model: The folder that gains a version.
        other: A model with the same backbone and size. It is only read.
    """
    from unswayed.cli.updates import show_outcome
    from unswayed.learner.learner import Learner

    with Learner.editing(model, device="cpu") as learner:
        update = learner.merge(other)
    show_outcome(model, update)


def rebuild(
    model: Model,
    /,
    backbone: OptionalName = None,
    size: int | None = None,
    adapt: bool = False,
    no_adapt: bool = False,
    window: Window = None,
    columns: Columns = [],  # noqa: B006
    data: Annotated[list[Path], UseAppendAction, arg(metavar="DATA")] = [],  # noqa: B006
    epochs: int | None = None,
    skip_unreadable: bool = False,
    device: Name = "auto",
) -> None:
    """Make a model again from its recorded files and labels, as a new version.

    Args:
        model: The model's folder.
        backbone: Another backbone: timm/NAME, torchvision/NAME, or a name from `unswayed list`.
        size: Another side in pixels that images are scaled to.
        adapt: Train an adapter. A model that has one trains it again anyway.
        no_adapt: Drop the model's adapter.
        window: The levels of deep images that are black and white. Without it: chosen afresh.
        columns: The heading of a table's path or label.
        data: Where images that have moved are now, in any form that `learn` takes.
        epochs: Passes over each update's images, for an adapter or a method that trains.
        skip_unreadable: Leave out images that are missing or have changed, rather than stop.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.cli.updates import show_outcome
    from unswayed.learner.learner import Learner

    if adapt and no_adapt:
        raise UnswayedError("Give --adapt or --no-adapt, and not both.")
    with Learner.editing(model, device=device) as learner:
        update = learner.rebuild(
            backbone, size=size, window=window, data=list(data), columns=read_columns(columns),
            epochs=epochs, skip_unreadable=skip_unreadable,
            adapt=adapt if adapt or no_adapt else None,
        )  # fmt: skip
    show_outcome(model, update)
