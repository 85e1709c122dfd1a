"""A model's preprocessing as an ONNX graph: `Deep.windowed`, and then `resize_crop.framed`."""

from typing import TYPE_CHECKING

from unswayed.preprocessing import Preprocessing, Window

if TYPE_CHECKING:
    from onnx import ModelProto

OPSET = 18
"""The first whose Resize smooths, as Pillow's does."""
FULL_RANGES = ((0, 1), (0, 255), (0, 65535))
"""Windows that any conversion to 8 bits applies."""

_CUBIC = 'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1, antialias = 1'
_LINEAR = 'mode = "linear", exclude_outside = 1, antialias = 1'
_FILTERS = {
    "bicubic": _CUBIC,
    "bilinear": _LINEAR,
    "nearest": 'mode = "nearest", nearest_mode = "round_prefer_ceil"',
    # ONNX lacks these three.
    "lanczos": _CUBIC,
    "box": _LINEAR,
    "hamming": _LINEAR,
}
_CAST = "levels = Cast <to = 1> (images)"
_WINDOW = """
    above_black = Sub (images, low)
    stretched_levels = Mul (above_black, gain)
    missing = IsNaN (stretched_levels)
    known = Where (missing, white, stretched_levels)
    known_whole = Round (known)
    windowed = Clip (known_whole, black, white)
    levels = Expand (windowed, colours)
"""
_SCALED_SIDES = {
    "center": """
    other_sides = Gather (sides, swap)
    other_cover = Gather (cover, swap)
    stretched = Mul (sides, other_cover)
    in_proportion = Div (stretched, other_sides)
    scaled_sides = Max (cover, in_proportion)
    """,
    "squash": "scaled_sides = Identity (cover)",
    "border": """
    real_sides = Cast <to = 11> (sides)
    real_cover = Cast <to = 11> (cover)
    ratios = Div (real_sides, real_cover)
    ratio = ReduceMax (ratios)
    fitted = Div (real_sides, ratio)
    fitted_whole = Round (fitted)
    fitted_sides = Cast <to = 7> (fitted_whole)
    scaled_sides = Max (fitted_sides, one)
    """,
}
_NO_PADDING = "padded = Identity (whole_levels)"
_PADDING = """
    kept = Shape <start = 2> (whole_levels)
    lacking = Sub (frame, kept)
    before = Div (lacking, two)
    after = Sub (lacking, before)
    pads = Concat <axis = 0> (before, after)
    less_fill = Sub (whole_levels, fill)
    bordered = Pad (less_fill, pads, , axes)
    padded = Add (bordered, fill)
"""
# Pillow scales one axis at a time, usually across first, and returns to 8 bits in between.
_GRAPH = """
<ir_version: {ir_version}, opset_import: ["": {opset}]>
framing ({images} images) => (float[batch, 3, {frame}] framed)
<int64[2] frame = {{{frame}}}, int64[2] cover = {{{cover}}}, int64[2] axes = {{2, 3}},
 int64[2] swap = {{1, 0}}, int64[4] colours = {{1, 3, 1, 1}}, int64 one = {{1}}, int64 two = {{2}},
 float half = {{0.5}}, float black = {{0}}, float white = {{255}}, float low = {{{low!r}}},
 float gain = {{{gain!r}}}, float[3, 1, 1] fill = {{{fill}}}>
{{
    {levels}
    sides = Shape <start = 2> (images)
    {scaled_sides}
    scaled_height, scaled_width = Split <num_outputs = 2> (scaled_sides)
    widened = Resize <{filter}, axes = [3]> (levels, , , scaled_width)
    widened_whole = Round (widened)
    widened_levels = Clip (widened_whole, black, white)
    scaled = Resize <{filter}, axes = [2]> (widened_levels, , , scaled_height)
    spare = Sub (scaled_sides, frame)
    real_spare = Cast <to = 1> (spare)
    margin = Mul (real_spare, half)
    whole_margin = Round (margin)
    some_margin = Max (whole_margin, black)
    start = Cast <to = 7> (some_margin)
    end = Add (start, frame)
    middle = Slice (scaled, start, end, axes)
    whole = Round (middle)
    whole_levels = Clip (whole, black, white)
    {padding}
    framed = Div (padded, white)
}}
"""


def graph_window(inputs: Preprocessing) -> Window | None:
    """The window that the graph applies to float32 levels. Without one, it takes uint8."""
    if inputs.tones.window_source == "few":
        return None
    windows = inputs.tones.integer_window, inputs.tones.float_window
    return next((window for window in windows if window and window not in FULL_RANGES), None)


def framing(inputs: Preprocessing, ir_version: int = 10) -> "ModelProto":
    import onnx.parser

    window = graph_window(inputs)
    low, high = window or (0, 255)
    frame, cover, fill = (
        ", ".join(map(str, numbers))
        for numbers in (inputs.size, inputs.scaled_size, inputs.padding_colour)
    )
    text = _GRAPH.format(
        ir_version=ir_version, opset=OPSET, frame=frame, cover=cover, fill=fill,
        images=f"{'float[batch, channels' if window else 'uint8[batch, 3'}, height, width]",
        levels=_WINDOW if window else _CAST, low=float(low), gain=255 / (high - low),
        scaled_sides=_SCALED_SIDES[inputs.crop_mode], filter=_FILTERS[inputs.interpolation],
        padding=_PADDING if inputs.crop_mode == "border" else _NO_PADDING,
    )  # fmt: skip
    model = onnx.parser.parse_model(text)
    used = {name for node in model.graph.node for name in node.input}
    for constant in [c for c in model.graph.initializer if c.name not in used]:
        model.graph.initializer.remove(constant)  # of which ONNX Runtime would warn
    return model
