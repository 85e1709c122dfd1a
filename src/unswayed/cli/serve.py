"""The subcommands that put a model to use."""

import json
import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import arg

from unswayed.cli.options import Model, Name
from unswayed.cli.text import printable
from unswayed.errors import UnswayedError


def predict(
    model: Model,
    files: Annotated[list[Path], arg(metavar="FILE_OR_FOLDER [FILE_OR_FOLDER ...]")],
    /,
    as_json: Annotated[bool, arg(name="json")] = False,
    exact: bool = False,
    device: Name = "auto",
) -> int:
    """Print the label of each image. If any cannot be read, the status at the end is 2.

    Args:
        model: The folder of a model or a run.
        files: Image files, and folders to search at any depth.
        as_json: Print one object a line, with path, label and confidence.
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

    for path, label, confidence in predict(open_model(model, device, exact), files, unreadable):
        if as_json:
            found = {"path": str(path), "label": label, "confidence": round(confidence, 6)}
            print(json.dumps(found), flush=True)
        else:
            print(printable(path), printable(label), f"{confidence:.3f}", sep="\t", flush=True)
    return status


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
