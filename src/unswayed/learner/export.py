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
from unswayed.learner.stream import Stream
from unswayed.preprocessing import Preprocessing

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18
"""The first whose Resize smooths, as Pillow's does."""
LARGEST_BYTES = 2 * 10**9
TOLERANCE = 2e-3

# `ResizeCrop`'s arithmetic.
# Pillow scales one axis at a time, usually across first, and returns to 8 bits in between.
BICUBIC = 'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1, antialias = 1'
FRAMING = """
<ir_version: {ir_version}, opset_import: ["": {opset}]>
framing (uint8[batch, 3, height, width] images) => (float[batch, 3, {frame}] framed)
<int64[2] frame = {{{frame}}}, int64[2] cover = {{{cover}}}, int64[2] axes = {{2, 3}},
 int64[2] swap = {{1, 0}}, float half = {{0.5}}, float black = {{0}}, float white = {{255}}>
{{
    sides = Shape <start = 2> (images)
    other_sides = Gather (sides, swap)
    other_cover = Gather (cover, swap)
    stretched = Mul (sides, other_cover)
    in_proportion = Div (stretched, other_sides)
    scaled_sides = Max (cover, in_proportion)
    levels = Cast <to = 1> (images)
    scaled_height, scaled_width = Split <num_outputs = 2> (scaled_sides)
    widened = Resize <{bicubic}, axes = [3]> (levels, , , scaled_width)
    widened_whole = Round (widened)
    widened_levels = Clip (widened_whole, black, white)
    scaled = Resize <{bicubic}, axes = [2]> (widened_levels, , , scaled_height)
    spare = Sub (scaled_sides, frame)
    real_spare = Cast <to = 1> (spare)
    margin = Mul (real_spare, half)
    whole_margin = Round (margin)
    start = Cast <to = 7> (whole_margin)
    end = Add (start, frame)
    middle = Slice (scaled, start, end, axes)
    whole = Round (middle)
    whole_levels = Clip (whole, black, white)
    framed = Div (whole_levels, white)
}}
"""


class Served(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = copy.deepcopy(classifier).cpu()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.classifier(pixels).logits
        return logits.softmax(1), logits


def export(classifier: Classifier, out: Path) -> None:
    """Write `out`, which maps uint8 N×3×H×W `images` to `probabilities` and `logits`."""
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


def framing(inputs: Preprocessing, ir_version: int = 10) -> "ModelProto":
    import onnx.parser

    frame, cover = (", ".join(map(str, sides)) for sides in (inputs.size, _cover(inputs)))
    text = FRAMING.format(
        ir_version=ir_version, opset=OPSET, frame=frame, cover=cover, bicubic=BICUBIC
    )
    return onnx.parser.parse_model(text)


def _cover(inputs: Preprocessing) -> list[int]:
    return [round(side / inputs.crop_pct) for side in inputs.size]


def _graph(served: Served) -> "ModelProto":
    import onnx.compose

    inputs = served.classifier.inputs
    program = torch.onnx.export(
        served,
        (torch.zeros(2, 3, *inputs.size),),
        input_names=["pixels"],
        output_names=["probabilities", "logits"],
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
    height, width = _cover(inputs)
    for count, size in ((1, (height, width + 7)), (3, (height + 10, width))):
        patches = torch.rand(count, 3, 6, 6, generator=dice)
        images = (255 * F.interpolate(patches, size, mode="bilinear")).byte()
        ((_, framed),) = Stream(inputs).batches(images, count)
        answers = session.run(None, {"images": images.numpy()})
        for answer, expected in zip(map(torch.from_numpy, answers), served(framed), strict=True):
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
