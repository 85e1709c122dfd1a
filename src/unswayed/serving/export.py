"""One ONNX file that frames, normalises and classifies images, checked before it is written."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from unswayed import storage
from unswayed.core import Classifier
from unswayed.errors import UnswayedError
from unswayed.serving.framing import OPSET, framing, graph_window
from unswayed.serving.images import ImageIterator

if TYPE_CHECKING:
    from onnx import ModelProto

LARGEST_BYTES = 2 * 10**9
TOLERANCE = 2e-3


class Served(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = copy.deepcopy(classifier).cpu()
        self.outputs = ["probabilities", "logits"] + [
            "novelty",
            "unknown",
        ] * classifier.marks_unknown

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        features, logits = self.classifier(pixels)
        if not self.classifier.marks_unknown:
            return logits.softmax(1), logits
        novelty = self.classifier.novelty(features)
        return logits.softmax(1), logits, novelty, novelty > 0


def export(classifier: Classifier, out: Path) -> None:
    """Write `out`, which maps N×3×H×W `images` to `probabilities`, `logits` and any `unknown`."""
    out = out.expanduser()
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UnswayedError(
            'Exporting needs the onnx extra. Run pip install ".[onnx]" in your clone of Unswayed.'
        )
    if out.is_dir() or out.suffix.lower() != ".onnx":
        raise UnswayedError(f"Cannot export to {out}. Name a file that ends in .onnx.")
    if sum(tensor.nbytes for tensor in classifier.state_dict().values()) > LARGEST_BYTES:
        raise UnswayedError("One ONNX file holds at most 2 GB. Choose a smaller backbone.")
    served = Served(classifier).eval()
    try:
        with _silenced():
            content = _graph(served).SerializeToString()
            agrees = _agrees(content, served)
    except Exception as error:  # the exporter and the runtime raise many kinds
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UnswayedError(
            f"This model does not convert to ONNX ({cause}). Serve it with `predict`, or choose "
            "another backbone."
        ) from error
    if not agrees:
        raise UnswayedError(
            f"ONNX Runtime's answers differ from the model's, so {out} was not written. Upgrade "
            "onnxruntime and onnxscript, or serve the model with `predict`."
        )
    storage.write_bytes(out, content)


def _graph(served: Served) -> "ModelProto":
    import onnx.compose

    inputs = served.classifier.inputs
    program = torch.onnx.export(
        served,
        (torch.zeros(2, 3, *inputs.size),),
        input_names=["pixels"],
        output_names=served.outputs,
        dynamic_shapes=({0: "batch"},),
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    network = program.model_proto
    front = onnx.compose.add_prefix(
        framing(inputs, network.ir_version), "framing/", rename_inputs=False
    )
    model = onnx.compose.merge_models(
        front,
        network,
        [("framing/framed", "pixels")],
        name="classifier",
        producer_name="unswayed",
        producer_version="",
    )
    described = {"classes": served.classifier.classes, **inputs.to_json()}
    described["window"] = graph_window(inputs)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in described.items()})
    return model


@torch.no_grad()
def _agrees(content: bytes, served: Served) -> bool:
    """On a wide and a tall batch, whose sizes leave no resampling to differ in the last bit."""
    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    inputs, dice = served.classifier.inputs, torch.Generator().manual_seed(0)
    height, width = inputs.scaled_size
    slack = {"center": 7, "squash": 0, "border": -min(7, height - 1, width - 1)}[inputs.crop_mode]
    for count, size in ((1, (height, width + slack)), (3, (height + slack, width))):
        patches = torch.rand(count, 3, 6, 6, generator=dice)
        images = (255 * F.interpolate(patches, size, mode="bilinear")).byte()
        ((_, framed),) = ImageIterator(inputs).batches(images, count)
        if window := graph_window(inputs):
            images = (window[0] + images.double() / 255 * (window[1] - window[0])).float()
        answers = session.run(served.outputs[:3], {"images": images.numpy()})
        for answer, expected in zip(map(torch.from_numpy, answers), served(framed), strict=False):
            if answer.shape != expected.shape or not answer.allclose(
                expected, TOLERANCE, TOLERANCE
            ):
                return False
    return True


@contextmanager
def _silenced() -> Iterator[None]:
    """The exporter talks of its own internals."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
