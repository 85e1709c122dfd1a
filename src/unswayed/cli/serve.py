"""The subcommands that put a model to use."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import arg

from unswayed.cli.options import Model, Name
from unswayed.cli.text import printable
from unswayed.errors import UnswayedError

if TYPE_CHECKING:
    from unswayed.serving.predict import Prediction


def predict(
    model: Model,
    files: Annotated[list[Path], arg(metavar="FILE_OR_FOLDER [FILE_OR_FOLDER ...]")],
    /,
    as_json: Annotated[bool, arg(name="json")] = False,
    top: Annotated[int | None, arg(metavar="K")] = None,
    exact: bool = False,
    device: Name = "auto",
) -> int:
    """Print the label of each image. If any cannot be read, the status at the end is 2.

    Args:
        model: The folder of a model or a run.
        files: Image files, and folders to search at any depth.
        as_json: Print one object a line, with path, label, confidence and unknown.
        top: Give the K likeliest classes of each image.
        exact: Compute every confidence in float32, not only those of close calls.
        device: auto, cpu, mps, cuda or cuda:N.
    """
    if not files:
        raise UnswayedError("There is nothing to label. Name image files or folders after MODEL.")
    from unswayed.learner.opening import open_model
    from unswayed.serving.predict import predict

    status = 0

    def unreadable(error: UnswayedError) -> None:
        nonlocal status
        status = 2
        print(f"unswayed: {printable(error)}", file=sys.stderr)

    opened = open_model(model, device, exact)
    for found in predict(opened, files, unreadable, 1 if top is None else top):
        print(_as_json(found, bool(top)) if as_json else _as_text(found), flush=True)
    return status


def _as_json(found: "Prediction", ranked: bool) -> str:
    top = [{"label": label, "confidence": round(share, 6)} for label, share in found.top]
    novelty = None if found.novelty is None else round(found.novelty, 4)
    line = {"path": str(found.path), **top[0], "unknown": found.unknown, "novelty": novelty}
    return json.dumps(line | {"top": top} if ranked else line)


def _as_text(found: "Prediction") -> str:
    first, *others = (f"{printable(label)}\t{share:.3f}" for label, share in found.top)
    mark = {True: "unknown", False: "known", None: "-"}[found.unknown]
    return "\t".join([printable(found.path), first, mark, *others])


def export(model: Model, /, out: Path = Path("model.onnx")) -> None:
    """Write one ONNX file with preprocessing and labels, after checking it in ONNX Runtime.

    Args:
        model: The folder of a model or a run.
        out: The file to write.
    """
    from unswayed.learner.opening import load_classifier
    from unswayed.serving.export import export

    export(load_classifier(model), out)
    print(f"Wrote {printable(out)}. It agrees with the model in ONNX Runtime.")
