"""The subcommands that keep a model folder. Their signatures and docstrings are the help."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from unswayed.cli.options import Assignments, ConfigFile, Model, Name, OptionalName, read_settings

if TYPE_CHECKING:
    from unswayed.learner.history import History


def learn(
    model: Model,
    data: Annotated[Path, arg(metavar="DATA")],
    /,
    weights: Annotated[Path | None, arg(name="from", metavar="WEIGHTS")] = None,
    classes: Annotated[Path | None, arg(metavar="FILE")] = None,
    method: OptionalName = None,
    backbone: OptionalName = None,
    size: int | None = None,
    max_forgetting: Annotated[float | None, arg(metavar="POINTS")] = None,
    epochs: int | None = None,
    skip_unreadable: bool = False,
    seed: int | None = None,
    config: ConfigFile = None,
    assignments: Assignments = [],  # noqa: B006
    device: Name = "auto",
) -> int:
    """Create or update a model from labelled images. It gains a version, or does not change.

    Args:
        model: The model's folder.
        data: Class folders, with or without train/val/test; a CSV of paths and labels; or Parquet.
        weights: For a new model: a timm or torchvision classifier, or a model's or run's folder.
        classes: The class names of --from, one a line.
        method: For a new model: a name from `unswayed list`. Without it: analytic.
        backbone: For a new model: timm/NAME, torchvision/NAME, or a name from `unswayed list`.
        size: For a new model: the side in pixels that images are scaled to.
        max_forgetting: Refuse the update, with status 1, if the old classes lose more on average.
        epochs: Passes over this update's images, for a method that trains by gradient.
        skip_unreadable: Leave out damaged images, rather than stop at them.
        seed: For a new model: decides any initial weights, the order of batches and all noise.
        config: For a new model: a file with the tables method, training and debiasing.
        assignments: One setting, over the file's: for example method.buffer=2000.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.cli.updates import show_update
    from unswayed.learner.learner import update_folder
    from unswayed.learner.origin import Choices
    from unswayed.learner.update import UpdateRefused

    choices = Choices(
        method, backbone, size, weights, classes, read_settings(config, assignments), seed
    )
    try:
        update, versions = update_folder(
            model, data, choices, max_forgetting=max_forgetting, epochs=epochs,
            skip_unreadable=skip_unreadable, device=device,
        )  # fmt: skip
    except UpdateRefused as refusal:
        show_update(refusal.update)
        print(f"unswayed: {refusal}", file=sys.stderr)
        return 1
    show_update(update)
    state = "is now at" if update.images else "had nothing new to learn, and stays at"
    print(f"{model} {state} version {versions.current_number}. {_about_images(versions)}")
    return 0


def history(model: Model, /) -> None:
    """List a model's versions.

    Args:
        model: The model's folder.
    """
    from unswayed.cli.updates import show_history
    from unswayed.learner.history import History

    versions = History.read(model)
    show_history(versions)
    print(_about_images(versions))


def rollback(model: Model, /, to: Annotated[int | None, arg(metavar="VERSION")] = None) -> None:
    """Make an earlier version the current one. No version is deleted.

    Args:
        model: The model's folder.
        to: Any version, a later one too. Without it: the one that the current one came from.
    """
    from unswayed.learner.history import History

    History.read(model).current  # noqa: B018  (locking would create a folder that is missing)
    with History.locked(model) as versions:
        left = versions.current["number"]
        versions.go_to(to)
    print(f"{model} is now at version {versions.current_number}. To undo this, use --to {left}.")


def _about_images(versions: "History") -> str:
    if versions.holds_images:
        return "This folder holds some of your images, for replay or measuring. An export has none."
    return "This folder holds none of your images."
