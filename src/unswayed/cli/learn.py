"""The subcommands that keep a model folder. Their signatures and docstrings are the help."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from tyro.conf import arg

from unswayed.cli.options import (
    Assignments,
    Columns,
    ConfigFile,
    Model,
    Name,
    OptionalName,
    Window,
    read_columns,
    read_settings,
)

Colour = Annotated[tuple[float, float, float] | None, arg(metavar="R G B")]


def learn(
    model: Model,
    data: Annotated[Path, arg(metavar="DATA")],
    /,
    weights: Annotated[Path | None, arg(name="from", metavar="WEIGHTS")] = None,
    classes: Annotated[Path | None, arg(metavar="FILE")] = None,
    unlabelled: Annotated[Path | None, arg(metavar="FOLDER")] = None,
    generic_backbone: OptionalName = None,
    adapt: bool = False,
    method: OptionalName = None,
    backbone: OptionalName = None,
    size: int | None = None,
    mean: Colour = None,
    deviation: Colour = None,
    crop: Annotated[float | None, arg(metavar="FRACTION")] = None,
    crop_mode: Literal["center", "squash", "border"] | None = None,
    interpolation: OptionalName = None,
    window: Window = None,
    columns: Columns = [],  # noqa: B006
    max_forgetting: Annotated[float | None, arg(metavar="POINTS")] = None,
    epochs: int | None = None,
    skip_unreadable: bool = False,
    seed: int | None = None,
    config: ConfigFile = None,
    assignments: Assignments = [],  # noqa: B006
    device: Name = "auto",
) -> int:
    """Create or update a model from labelled images. It gains a version, or does not change.

    A known image under another class corrects its label.

    Args:
        model: The model's folder.
        data: Class folders, with or without train/val/test; a CSV of paths and labels; or Parquet.
        weights: For a new model: a timm or torchvision classifier, or a model's or run's folder.
        classes: The class names of --from, one a line.
        unlabelled: Everyday images, which the classifier of --from labels itself.
        generic_backbone: For a new model: what embeds images beside --from, or none.
        adapt: For a new model: train a small adapter on these images once. It takes minutes.
        method: For a new model: a name from `unswayed list`. Without it: analytic.
        backbone: For a new model: timm/NAME, torchvision/NAME, or a name from `unswayed list`.
        size: For a new model: the side in pixels that images are scaled to.
        mean: For a new model: what is subtracted from pixels in [0, 1].
        deviation: For a new model: what they are then divided by.
        crop: For a new model: the share of the scaled picture's side that is kept.
        crop_mode: For a new model: cut an oblong picture, stretch it, or pad it.
        interpolation: For a new model: bicubic, bilinear, nearest, lanczos, box or hamming.
        window: For a new model: the levels of deep images that are black and white.
        columns: The heading of a table's path, label, group, split or object.
        max_forgetting: Refuse the update, with status 1, if the old classes lose more on average.
        epochs: Passes over this update's images, for an adapter or a method that trains.
        skip_unreadable: Leave out damaged images, rather than stop at them.
        seed: For a new model: decides any initial weights, the order of batches and all noise.
        config: For a new model: a file with the tables method, training and debiasing.
        assignments: One setting, over the file's: for example method.buffer=2000.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.cli.updates import show_outcome, show_update
    from unswayed.learner.choices import Choices
    from unswayed.learner.learner import Learner
    from unswayed.learner.update import UpdateRefused
    from unswayed.preprocessing import Overrides

    stated = {"size": size, "mean": mean, "deviation": deviation, "crop": crop, "window": window}
    overrides = Overrides.parse(
        stated | {"crop_mode": crop_mode, "interpolation": interpolation}, "model"
    )
    settings = read_settings(config, assignments)
    choices = Choices(
        method,
        backbone,
        overrides,
        weights,
        classes,
        settings,
        seed,
        adapt or None,
        generic_backbone,
    )
    try:
        update = Learner.update_folder(
            model, data, choices, device, max_forgetting=max_forgetting, epochs=epochs,
            skip_unreadable=skip_unreadable, columns=read_columns(columns), unlabelled=unlabelled,
        )  # fmt: skip
    except UpdateRefused as refusal:
        show_update(refusal.update)
        print(f"unswayed: {refusal}", file=sys.stderr)
        return 1
    show_outcome(model, update)
    return 0


def history(model: Model, /) -> None:
    """List a model's versions.

    Args:
        model: The model's folder.
    """
    from unswayed.cli.updates import show_history
    from unswayed.learner.history import History

    show_history(History.read(model))


def rollback(model: Model, /, to: Annotated[int | None, arg(metavar="VERSION")] = None) -> None:
    """Make an earlier version the current one. No version is deleted.

    Args:
        model: The model's folder.
        to: Any version, a later one too. Without it: the one that the current one came from.
    """
    from unswayed.learner.transactions import rollback

    left, number = rollback(model, to)
    undo = f" To undo this, use --to {left}." if left else ""
    print(f"{model} is now at version {number}.{undo}")


def prune(model: Model, /, *, keep: Annotated[int, arg(metavar="N")]) -> None:
    """Delete old versions, for good.

    Args:
        model: The model's folder.
        keep: How many stay: the current version, and the newest others.
    """
    from unswayed.errors import listing
    from unswayed.learner.transactions import prune

    print(f"Deleted versions: {listing(list(map(str, prune(model, keep))), 20) or 'none'}.")
