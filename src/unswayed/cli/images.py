"""The subcommands that change images. Their signatures and docstrings are the help."""

from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from unswayed.cli.options import Name
from unswayed.errors import UnswayedError

Source = Annotated[Path, arg(metavar="SOURCE")]


def corrupt(
    source: Source,
    /,
    name: Name,
    severity: int,
    out: Path,
    seed: int = 0,
) -> None:
    """Write corrupted copies of images.

    Args:
        source: An image, or a folder of images at any depth.
        name: The corruption, such as gaussian_noise or fog. A wrong name lists all 19.
        severity: From 1 to 5.
        out: The folder for the copies, which are PNG and keep their places below it.
        seed: With each image's own pixels, decides its noise.
    """
    from unswayed.data.copies import change_pictures
    from unswayed.transforms.corruptions import corrupt

    count = change_pictures(source, out, lambda images: corrupt(images, name, severity, seed))
    print(f"Wrote {count} to {out}")


def stylize_apply(
    source: Source,
    /,
    style: Path,
    out: Path,
    strength: float = 1.0,
    size: int | None = None,
    weights: Path | None = None,
) -> None:
    """Write copies of images in the colours and textures of another.

    Args:
        source: An image, or a folder of images at any depth.
        style: The image to take the style from.
        out: The folder for the copies, which are PNG and keep their places below it.
        strength: From 0, which keeps the image, to 1.
        size: The shorter side to work at. Without it: the image's own, up to 1024.
        weights: A file from `stylize train`, or a folder with vgg_normalised.pth and decoder.pth.
    """
    if not 0 <= strength <= 1 or (size is not None and size < 16):
        raise UnswayedError("--strength must be from 0 to 1, and --size at least 16.")
    from torch import Tensor

    from unswayed.data.arrays import read_pixels
    from unswayed.data.copies import change_pictures
    from unswayed.transforms.style import load_stylizer

    stylizer, styles = load_stylizer(weights), read_pixels(style) / 255

    def stylise(images: Tensor) -> Tensor:
        side = size or min(*images.shape[2:], 1024)
        return stylizer(images / 255, styles, strength, side).mul(255).round().byte()

    print(f"Wrote {change_pictures(source, out, stylise)} to {out}")


def stylize_train(
    photos: Path,
    out: Path,
    data: Path | None = None,
    steps: int | None = None,
    style_weight: float | None = None,
    device: Name = "auto",
) -> None:
    """Train a light stylizer on CIFAR-10 and larger photos. The same command resumes it.

    Args:
        photos: A folder of larger photos and textures.
        out: The folder for the weights, their scores and the checkpoint.
        data: CIFAR-10's folder. Without it, CIFAR-10 is downloaded once.
        steps: Training steps. Without it: as many as the packaged weights had.
        style_weight: More gives stronger textures, and shapes that are harder to recognise.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    from unswayed.stylizer.training import (
        SCORES,
        WEIGHTS,
        StylizerRecipe,
        train_stylizer,
    )

    given = {"steps": steps, "style_weight": style_weight}
    recipe = StylizerRecipe.parse({k: v for k, v in given.items() if v is not None}, "stylizer")
    train_stylizer(data, photos, out, recipe, device=device)
    print(f"Weights: {out / WEIGHTS}\nHeld-out scores: {out / SCORES}")
