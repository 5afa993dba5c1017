"""Cropping and resizing in the graph, so that a file takes a camera's frames as they are.

    Y = FitFrame<height, width, channels, crop, bgr>(X)

X is uint8 [batch, any height, any width, 1, 3 or 4 channels]: grey, or RGB (BGR with `bgr`) with or without a fourth
channel that is ignored. Y is what `Preprocess.fit` gives for a crop fraction of `crop[0] / crop[1]`, bit for bit. A
frame of exactly `height` by `width` counts as fitted already, and is not cropped again.
"""

from fractions import Fraction

import onnx_ir as ir

from adder_export.graph import dimensions, new_value
from adder_export.operators import DOMAIN, FIT_FRAME
from adder_runtime.metadata import ModelInfo

ATTRIBUTES = ("height", "width", "channels", "crop", "bgr")

_LARGEST_DENOMINATOR = 1 << 24


def take_frames(graph: ir.Graph, info: ModelInfo) -> None:
    """Put FitFrame before the graph's first input, which is uint8 NHWC of one size."""
    pixels = graph.inputs[0]
    batch, *sizes = dimensions(pixels)
    crop = Fraction(info.require_preprocess().crop_fraction).limit_denominator(_LARGEST_DENOMINATOR)
    attributes = dict(zip(ATTRIBUTES, [*sizes, [crop.numerator, crop.denominator], int(info.bgr)], strict=True))
    frames = new_value([batch, *map(ir.SymbolicDim, ("frame_height", "frame_width", "frame_channels"))], pixels.dtype)
    fitted = new_value(dimensions(pixels), pixels.dtype)
    frames.name = pixels.name
    pixels.replace_all_uses_with(fitted)
    graph.inputs[0] = frames
    node = ir.node(FIT_FRAME, [frames], attributes, domain=DOMAIN, outputs=[fitted], name="fit frame")  # type: ignore[arg-type]
    graph.insert_before(graph[0], node)


def take_fitted_pixels(graph: ir.Graph) -> None:
    """Undo `take_frames`, where it was done."""
    for node in [node for node in graph if (node.domain, node.op_type) == (DOMAIN, FIT_FRAME)]:
        (frames,), (fitted,) = node.inputs, node.outputs
        assert frames is not None
        frames.shape = ir.Shape([dimensions(frames)[0], *(node.attributes[name].as_int() for name in ATTRIBUTES[:3])])
        fitted.replace_all_uses_with(frames)
        graph.remove(node, safe=True)


# All in doubles, where sums of bytes times 22-bit weights are exact. A cast to an integer rounds down.
_DOUBLE, _FLOAT, _INTEGER = (f"Cast<to={to}>" for to in (11, 1, 7))

_COLOURS = f"""
    naught = Constant<value = double {{0}}>()
    half = Constant<value = double {{0.5}}>()
    unit = Constant<value = double {{1}}>()
    white = Constant<value = double {{255}}>()
    precision = Constant<value = double {{4194304}}>()
    rounding = Mul(precision, half)
    sources = Constant<value = int64[5, 3] {{9, 9, 9, 0, 0, 0, 9, 9, 9, 0, 1, 2, 0, 1, 2}}>()
    orders = Constant<value = int64[2, 3] {{0, 1, 2, 2, 1, 0}}>()
    mixes = Constant<value = double[3, 4] {{1254080, 4194304, 0, 0, 2462080, 0, 4194304, 0, 478144, 0, 0, 4194304}}>()
    three = Constant<value_int=3>()
    bgr = Constant<value_int: int = @bgr>()
    channels = Constant<value_int: int = @channels>()
    shape = Shape(X)
    given_channels = Gather(shape, three)
    source = Gather(sources, given_channels)
    order = Gather(orders, bgr)
    picks = Gather(source, order)
    rgb_bytes = Gather<axis=3>(X, picks)
    rgb = {_DOUBLE}(rgb_bytes)
    first_mix = Div(channels, three)
    last_mix = Add(first_mix, channels)
    wanted_mixes = Range(first_mix, last_mix, one)
    mix = Gather<axis=1>(mixes, wanted_mixes)
    coloured_sums = MatMul(rgb, mix)
"""

_BOX = f"""
    height = Constant<value_int: int = @height>()
    width = Constant<value_int: int = @width>()
    crop = Constant<value_ints: ints = @crop>()
    height_list = Unsqueeze(height, first)
    width_list = Unsqueeze(width, first)
    wanted_sides = Concat<axis=0>(height_list, width_list)
    given_sides = Shape<start=1, end=3>(X)
    wanted = {_DOUBLE}(wanted_sides)
    given = {_DOUBLE}(given_sides)
    crop_terms = {_DOUBLE}(crop)
    numerator, denominator = Split<num_outputs=2>(crop_terms)
    asked_fraction = Div(numerator, denominator)
    same_sides = Equal(given_sides, wanted_sides)
    same_height, same_width = Split<num_outputs=2>(same_sides)
    fitted_already = And(same_height, same_width)
    fraction = Where(fitted_already, unit, asked_fraction)
    ratios = Div(given, wanted)
    ratio = ReduceMin(ratios)
    scale = Mul(ratio, fraction)
    kept = Mul(wanted, scale)
    spare = Sub(given, kept)
    halved = Mul(spare, half)
    margins = Max(halved, naught)
    ends = Sub(given, margins)
    float_starts = {_FLOAT}(margins)
    float_ends = {_FLOAT}(ends)
    float_spans = Sub(float_ends, float_starts)
    starts = {_DOUBLE}(float_starts)
    spans = {_DOUBLE}(float_spans)
    steps = Div(spans, wanted)
    radii = Max(steps, unit)
    slopes = Div(unit, radii)
"""


def _rounded(result: str) -> str:
    return f"""
        {result}_raised = Add({result}_sums, rounding)
        {result}_scaled = Div({result}_raised, precision)
        {result}_limited = Min({result}_scaled, white)
        {result}_whole = {_INTEGER}({result}_limited)
        {result} = {_DOUBLE}({result}_whole)
    """


def _resized(result: str, pixels: str, side: str) -> str:
    """Along the last axis but one, by a matrix of weights: for each output, a triangle over the inputs."""
    picked = "".join(
        f"@_{name} = Gather({name}, {side})\n" for name in ("given_sides", "wanted_sides", "starts", "steps", "slopes")
    )
    text = f"""{picked}
        @_input_places = Range(zero, @_given_sides, one)
        @_output_places = Range(zero, @_wanted_sides, one)
        @_inputs = {_DOUBLE}(@_input_places)
        @_output_edges = {_DOUBLE}(@_output_places)
        @_outputs = Add(@_output_edges, half)
        @_offsets = Mul(@_outputs, @_steps)
        @_centres = Add(@_starts, @_offsets)
        @_column = Unsqueeze(@_centres, second)
        @_from_edge = Sub(@_inputs, @_column)
        @_from_centre = Add(@_from_edge, half)
        @_signed = Mul(@_from_centre, @_slopes)
        @_distance = Abs(@_signed)
        @_line = Sub(unit, @_distance)
        @_triangle = Max(@_line, naught)
        @_total = ReduceSum(@_triangle, second)
        @_share = Div(@_triangle, @_total)
        @_fine = Mul(@_share, precision)
        @_nudged = Add(@_fine, half)
        @_integers = {_INTEGER}(@_nudged)
        @_weights = {_DOUBLE}(@_integers)
        @_sums = MatMul(@_weights, {pixels})
    """
    return text.replace("@", result) + _rounded(result)


BODY = f"""
    {_COLOURS} {_rounded("coloured")} {_BOX}
    {_resized("narrowed", "coloured", "one")}
    turned = Transpose<perm=[0, 2, 1, 3]>(narrowed)
    {_resized("shortened", "turned", "zero")}
    upright = Transpose<perm=[0, 2, 1, 3]>(shortened)
    Y = Cast<to=2>(upright)
"""
