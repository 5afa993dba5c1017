"""Why a node of a quantized model works in float, in words for `quantize` and `inspect`."""

import onnx_ir as ir

from adder_export.graph import constant_of, layer_of

WEIGHTED_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN", "Einsum")
_BETWEEN_LAYERS = ("Concat", "Split", "Resize", "Slice", "Pad", "DepthToSpace", "HardSwish", "LeakyRelu", "PRelu")
_COSTLESS = ("Constant", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Shape")


def has_standard_weights(node: ir.Node) -> bool:
    """A convolution, linear layer or the like that did not become one of our layers."""
    return node.op_type in WEIGHTED_OPERATORS and any(constant_of(value) is not None for value in node.inputs)


def why_float(node: ir.Node) -> str | None:
    """None for a node that reads bytes, only turns floats into bytes, or does no work."""
    if layer := layer_of(node):
        if layer.byte_input or (layer.is_elementwise and layer.byte_output and not layer.residual_weights):
            return None
        return str(layer.notes.get("why", "its input is in float"))
    if node.op_type in _COSTLESS or node.outputs[0].dtype != ir.DataType.FLOAT:
        return None
    if node.doc_string:
        return node.doc_string  # left there by the rewrite that declined it
    if node.op_type == "Transpose":
        return "a change of layout, for an input, an output or an operator that works channels first"
    if node.op_type in _BETWEEN_LAYERS:
        return f"a {node.op_type} runs on bytes only between two layers, and in the forms that the manual lists"
    return f"this {node.op_type} has no integer form"
