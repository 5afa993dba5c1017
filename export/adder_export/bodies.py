"""Each custom operator in standard ones. A runtime without our library runs these; they are also the specification.

One body serves every attribute value, because ONNX Runtime 1.18 and 1.20 confuse overloads.
"""

from collections.abc import Callable, Sequence

import onnx
import onnx_ir as ir

from adder_export import frames
from adder_export.operators import (
    BYTE_SHUFFLE,
    CHANNEL_GATE,
    CURVE_DEGREE,
    DOMAIN,
    FIT_FRAME,
    FLOAT_SHUFFLE,
    OPERATORS,
    OPSET,
    QUANTIZE_PLANES,
    Ending,
    Kind,
    Operator,
)

_FLOAT, _UINT8, _DOUBLE = (f"Cast<to={to}>" for to in (1, 2, 11))

_NUMBERS = """
    first = Constant<value_ints=[0]>()
    second = Constant<value_ints=[1]>()
    last = Constant<value_ints=[-1]>()
    zero = Constant<value_int=0>()
    one = Constant<value_int=1>()
    nought = Constant<value_float=0.0>()
"""

# Pad gets all eight amounts: given `axes`, ONNX Runtime's rewrite of a Transpose before it goes wrong.
_PAD = f"""
    edges = Constant<value_ints: ints = @pads>()
    before, after = Split<num_outputs=2>(edges)
    pads = Concat<axis=0>(first, before, first, first, after, first)
    x = {_FLOAT}(X)
    size = Shape<start=1, end=3>(X)
    plane = Concat<axis=0>(second, size, second)
    ones = ConstantOfShape<value = float[1] {{1}}>(plane)
    mask = Pad(ones, pads)
    inside = Greater(mask, nought)
    grown = Pad(x, pads)
    border = {_FLOAT}(padding)
    padded = Where(inside, grown, border)
    padded_size = Shape<start=1, end=3>(padded)
"""

# min(2^bits - 1, (max(x - offset, 0) * multiplier + 2^14) >> 15): every step is exact in a float.
_NARROW = f"""
    bits = Constant<value_int: int = @bits>()
    offset_int = Constant<value_int: int = @input_offset>()
    multiplier_int = Constant<value_int: int = @input_multiplier>()
    two = Constant<value_float=2.0>()
    half = Constant<value_float=16384.0>()
    unit = Constant<value_float=32768.0>()
    bit_numbers = Range(zero, bits, one)
    exponents = {_FLOAT}(bit_numbers)
    bit_values = Pow(two, exponents)
    top = ReduceSum<keepdims=0>(bit_values)
    offset = {_FLOAT}(offset_int)
    multiplier = {_FLOAT}(multiplier_int)
    shifted = Sub(padded, offset)
    product = Mul(shifted, multiplier)
    rounded = Add(product, half)
    ratio = Div(rounded, unit)
    level = Floor(ratio)
    staged = Clip(level, nought, top)
"""

_RELU = """
    input_relu = Constant<value_int: int = @input_relu>()
    rectify = Greater(input_relu, zero)
    rectified = Relu(padded)
    staged = Where(rectify, rectified, padded)
"""

_WINDOW_SETTINGS = """
    kernel = Constant<value_ints: ints = @kernel_shape>()
    strides = Constant<value_ints: ints = @strides>()
    dilations = Constant<value_ints: ints = @dilations>()
    beyond = Mul(kernel, dilations)
    reach = Sub(beyond, dilations)
    limits = Sub(padded_size, reach)
"""

# The positions that each window reads along one axis, as [outputs, taps].
_POSITIONS = """
    {axis}_limit = Gather(limits, {index})
    {axis}_stride = Gather(strides, {index})
    {axis}_beyond = Gather(beyond, {index})
    {axis}_dilation = Gather(dilations, {index})
    {axis}_starts = Range(zero, {axis}_limit, {axis}_stride)
    {axis}_column = Unsqueeze({axis}_starts, second)
    {axis}_taps = Range(zero, {axis}_beyond, {axis}_dilation)
    {axis} = Add({axis}_column, {axis}_taps)
"""

_WINDOWS = (
    _WINDOW_SETTINGS
    + _POSITIONS.format(axis="rows", index="zero")
    + _POSITIONS.format(axis="columns", index="one")
    + """
    by_row = Gather<axis=1>(staged, rows)
    by_both = Gather<axis=3>(by_row, columns)
    windows = Transpose<perm=[0, 1, 3, 2, 4, 5]>(by_both)
"""
)

_GROUPS = """
    group = Constant<value_int: int = @group>()
    groups = Unsqueeze(group, first)
    inputs = Shape(padding)
    group_inputs = Div(inputs, groups)
    group_outputs = Div(outputs, groups)
    taps = ReduceProd(kernel)
    depth = Mul(taps, group_inputs)
    pixels = Shape<end=3>(windows)
    split = Concat<axis=0>(pixels, taps, groups, group_inputs)
    by_tap = Reshape<allowzero=1>(windows, split)
    by_group = Transpose<perm=[0, 1, 2, 4, 3, 5]>(by_tap)
    joined = Concat<axis=0>(pixels, groups, depth)
    patches = Reshape<allowzero=1>(by_group, joined)
"""

_UNPACK = f"""
    shifts = Constant<value = uint8[8] {{0, 1, 2, 3, 4, 5, 6, 7}}>()
    low_bit = Constant<value = uint8 {{1}}>()
    byte_column = Unsqueeze(W, second)
    moved = BitShift<direction="RIGHT">(byte_column, shifts)
    byte_bits = BitwiseAnd(moved, low_bit)
    stream = Reshape(byte_bits, last)
    count = Mul(outputs, depth)
    length = Mul(count, width)
    used = Slice(stream, first, length)
    table = Concat<axis=0>(count, width)
    digit_bytes = Reshape(used, table)
    digits = {_FLOAT}(digit_bytes)
"""

_CODES = "width = Unsqueeze(bits, first)" + _UNPACK + "weights = MatMul(digits, bit_values)"

_LEVELS = f"""
    level_codes = Constant<value_ints: ints = @levels>()
    level_count = Shape(level_codes)
    pair = Add(second, second)
    width = Div(level_count, pair)
    {_UNPACK}
    both_places = Constant<value_floats=[1.0, 2.0]>()
    place_values = Slice(both_places, first, width)
    numbers = MatMul(digits, place_values)
    indices = Cast<to=7>(numbers)
    level_values = {_FLOAT}(level_codes)
    weights = Gather(level_values, indices)
"""

# One output channel of each group at a time, so that memory stays near that of the patches.
_SCAN = """
    filter_shape = Concat<axis=0>(groups, group_outputs, depth)
    filters = Reshape(weights, filter_shape)
    scanned = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[4], body = channel (w) => (total) {{
        {terms}
        axis = Constant<value_ints=[4]>()
        total = ReduceSum<keepdims=0>(terms, axis)
    }}>(filters)
    output_shape = Concat<axis=0>(pixels, outputs)
    exact = Reshape<allowzero=1>(scanned, output_shape)
    sums = Cast<to=1>(exact)
"""

_DISTANCE = """
        difference = Sub(patches, w)
        distance = Abs(difference)
        magnitude = Abs(w)
        terms = Sub(distance, magnitude)
"""

_MAX = """
    tap_axes = Constant<value_ints=[3, 4]>()
    sums = ReduceMax<keepdims=0>(windows, tap_axes)
"""

_MEAN = f"""
    axes = Constant<value_ints=[1, 2]>()
    x = {_DOUBLE}(X)
    exact = ReduceSum(x, axes)
    total = {_FLOAT}(exact)
    size = Shape<start=1, end=3>(X)
    count_int = ReduceProd(size)
    count = {_FLOAT}(count_int)
    sums = Div(total, count)
"""

# Rows that the table lacks are zero.
_ROWS = """
    row_count = Constant<value_ints=[{count}]>()
    table_shape = Concat<axis=0>(row_count, outputs)
    zeros = ConstantOfShape(table_shape)
    lengthened = Concat<axis=0>(coefficients, zeros)
    all_rows = Slice(lengthened, first, row_count)
    {names} = Split<num_outputs={count}>(all_rows)
"""

_CLAMP = """
    low = Constant<value_float: float = @min>()
    high = Constant<value_float: float = @max>()
    Y = Clip(with_b, low, high)
"""

_SLOPES = """
    negative = Less(with_b, nought)
    sloped = Mul(with_b, activation)
    active = Where(negative, sloped, with_b)
"""

_SHUFFLE = """
    block = Constant<value_ints: ints = @block>()
    crop = Constant<value_ints: ints = @crop>()
    outer = Constant<value_int: int = @channels_outer>()
    depth = Shape<start=3>(X)
    cells = ReduceProd(block)
    channels = Div(depth, cells)
    count = Squeeze(depth)
    numbers = Range(zero, count, one)
    cell = Div(numbers, channels)
    channel = Mod(numbers, channels)
    channel_start = Mul(channel, cells)
    scattered = Add(channel_start, cell)
    is_outer = Greater(outer, zero)
    order = Where(is_outer, scattered, numbers)
    by_cell = Gather<axis=3>(X, order)
    block_rows, block_columns = Split<num_outputs=2>(block)
    run = Mul(block_columns, channels)
    pixels = Shape<end=3>(X)
    split = Concat<axis=0>(pixels, block_rows, run)
    by_row = Reshape<allowzero=1>(by_cell, split)
    interleaved = Transpose<perm=[0, 1, 3, 2, 4]>(by_row)
    batch = Shape<end=1>(X)
    sides = Shape<start=1, end=3>(X)
    grown = Mul(sides, block)
    joined = Concat<axis=0>(batch, grown, channels)
    whole = Reshape<allowzero=1>(interleaved, joined)
    starts, margins = Split<num_outputs=2>(crop)
    ends = Sub(grown, margins)
    axes = Constant<value_ints=[1, 2]>()
    Y = Slice(whole, starts, ends, axes)
"""


def _fused_multiply_add(result: str, a: str, b: str, c: str) -> str:
    """A product of floats is exact in a double."""
    casts = "".join(f"{result}_{i} = {_DOUBLE}({operand})\n" for i, operand in enumerate((a, b, c)))
    return f"""{casts}
        {result}_product = Mul({result}_0, {result}_1)
        {result}_sum = Add({result}_product, {result}_2)
        {result} = {_FLOAT}({result}_sum)
    """


def _to_bytes(result: str, value: str) -> str:
    return f"""
        {result}_top = Constant<value_float=255.0>()
        {result}_clipped = Clip({value}, nought, {result}_top)
        {result}_rounded = Round({result}_clipped)
        {result} = {_UINT8}({result}_rounded)
    """


def _curve() -> str:
    """Horner's rule."""
    powers = ", ".join(f"c{power}" for power in range(1, CURVE_DEGREE + 1))
    text = f"""
        limit, {powers} = Split<num_outputs={CURVE_DEGREE + 1}>(activation)
        size_of_sum = Abs(with_b)
        t = Min(size_of_sum, limit)
        c0 = Relu(with_b)
        p{CURVE_DEGREE} = Identity(c{CURVE_DEGREE})
    """
    for power in reversed(range(CURVE_DEGREE)):
        text += _fused_multiply_add(f"p{power}" if power else "active", f"p{power + 1}", "t", f"c{power}")
    return text


def _sums(operator: Operator) -> str:
    if operator.kind is Kind.MEAN:
        return _MEAN
    if operator.kind is Kind.ADDER:
        codes = _LEVELS if operator.level_weights else _CODES
        stage, unpack = (_NARROW, codes) if operator.byte_input else (_RELU, "weights = Identity(W)")
        return _PAD + stage + _WINDOWS + _GROUPS + unpack + _SCAN.format(terms=_DISTANCE)
    if operator.kind is Kind.MAX:
        return _PAD + "staged = Identity(padded)" + _WINDOWS + _MAX
    cast = _DOUBLE if operator.byte_input else _FLOAT  # sums of byte products outgrow a float
    scan = _SCAN.format(terms="terms = Mul(patches, w)")
    return f"{_PAD} staged = {cast}(padded) {_WINDOWS} {_GROUPS} weights = {cast}(W) {scan}"


def _outputs(operator: Operator) -> str:
    text = (
        _ROWS.format(names=", ".join(operator.rows), count=len(operator.rows))
        + _fused_multiply_add("own", "sums", "scale", "bias")
        + _fused_multiply_add("with_a", "A", "a_weight", "own")
        + _fused_multiply_add("with_b", "B", "b_weight", "with_a")
    )
    if operator.ending is Ending.BRANCH:
        text += _fused_multiply_add("branch", "sums", "second_scale", "second_bias")
        text += _to_bytes("Z", "branch") if operator.byte_output else "Z = Identity(branch)"
    if operator.ending is Ending.CEILING:
        return text + "capped = Min(with_b, activation)" + _to_bytes("Y", "capped")
    if operator.ending.activates:
        text += _SLOPES if operator.ending is Ending.SLOPES else _curve()
        return text + _fused_multiply_add("code", "active", "second_scale", "second_bias") + _to_bytes("Y", "code")
    return text + (_to_bytes("Y", "with_b") if operator.byte_output else _CLAMP)


def function(
    name: str, attributes: Sequence[str], inputs: Sequence[str], outputs: Sequence[str], text: str
) -> ir.Function:
    settings = f"<{', '.join(attributes)}>" if attributes else ""
    signature = f"{name} {settings} ({', '.join(inputs)}) => ({', '.join(outputs)})"
    header = f'<domain: "{DOMAIN}", opset_import: ["": {OPSET}]> {signature}'
    parsed = ir.serde.deserialize_function(onnx.parser.parse_function(f"{header} {{ {_NUMBERS} {text} }}"))
    # The names above are for readers of this file. In a small model they would be a tenth of its bytes.
    for number, value in enumerate(value for node in parsed.all_nodes() for value in node.outputs):
        if value not in parsed.outputs:
            value.name = f"v{number:x}"
    return parsed


def _layer_body(operator: Operator) -> ir.Function:
    text = "outputs = Shape<start=1>(coefficients)" + _sums(operator) + _outputs(operator)
    return function(operator.name, operator.attributes, ["X", "A", "B", *operator.constants], operator.outputs, text)


def _quantize_planes_body() -> ir.Function:
    text = "x = Transpose<perm=[0, 2, 3, 1]>(X) scale, bias = Split<num_outputs=2>(coefficients)\n"
    text += _fused_multiply_add("scaled", "x", "scale", "bias") + _to_bytes("Y", "scaled")
    return function(QUANTIZE_PLANES, [], ["X", "coefficients"], ["Y"], text)


def _gate_body() -> ir.Function:
    text = """
        scale, offset, bias = Split<num_outputs=3>(coefficients)
        codes = Cast<to=7>(G)
        gate = Gather(gates, codes)
        factor = Mul(gate, scale)
    """
    text += _fused_multiply_add("shift", "gate", "offset", "bias") + _fused_multiply_add(
        "gated", "X", "factor", "shift"
    )
    return function(CHANNEL_GATE, [], ["X", "G", "coefficients", "gates"], ["Y"], text + _to_bytes("Y", "gated"))


def _shuffle_body(name: str) -> ir.Function:
    return function(name, ["block", "crop", "channels_outer"], ["X"], ["Y"], _SHUFFLE)


PLAIN: dict[str, Callable[[], ir.Function]] = {
    QUANTIZE_PLANES: _quantize_planes_body,
    CHANNEL_GATE: _gate_body,
    FLOAT_SHUFFLE: lambda: _shuffle_body(FLOAT_SHUFFLE),
    BYTE_SHUFFLE: lambda: _shuffle_body(BYTE_SHUFFLE),
    FIT_FRAME: lambda: function(FIT_FRAME, frames.ATTRIBUTES, ["X"], ["Y"], frames.BODY),
}


def body(name: str) -> ir.Function:
    return PLAIN[name]() if name in PLAIN else _layer_body(OPERATORS[name])
