"""From a PyTorch module to an ONNX graph of standard operators and bare, channels-first adder nodes."""

import ast
import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import onnxscript
import torch
from onnx.defs import OpSchema
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

import adder.ops  # noqa: F401  (registers the operator)
from adder_export.lowering import TRACED_ADDER
from adder_export.operators import DOMAIN, OPSET
from adder_runtime.errors import InputError

_traced_adder = onnxscript.values.Op(
    onnxscript.values.Opset(DOMAIN, 1),
    TRACED_ADDER,
    OpSchema(
        TRACED_ADDER,
        DOMAIN,
        1,
        inputs=[
            OpSchema.FormalParameter("X", "T"),
            OpSchema.FormalParameter("W", "T"),
            OpSchema.FormalParameter("B", "T", param_option=OpSchema.FormalParameterOption.Optional),
        ],
        outputs=[OpSchema.FormalParameter("Y", "T")],
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=[
            *(OpSchema.Attribute(name, OpSchema.AttrType.INTS) for name in ("strides", "pads", "dilations")),
            OpSchema.Attribute("group", OpSchema.AttrType.INT),
        ],
    ),
)


def _translate_adder(
    x: Any, weight: Any, bias: Any, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int
) -> Any:
    return _traced_adder(x, weight, bias, strides=stride, pads=[*padding] * 2, dilations=dilation, group=groups)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns and prints about its own internals, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


class _TakingATuple(nn.Module):
    """Free axes are declared by argument, which a `forward(*inputs)` would not match."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: tuple[Tensor, ...]) -> Any:
        return self.model(*inputs)


@dataclass(frozen=True)
class Trace:
    model: ir.Model
    program: torch.export.ExportedProgram

    def broken_by(self, shapes: Sequence[Sequence[int]]) -> list[str]:
        """What tracing assumed of the inputs' shapes, and these do not meet. The graph may be right all the same."""
        names = self.program.graph_signature.user_inputs
        traced = [node.meta["val"].shape for node in self.program.graph.nodes if node.name in names]
        pairs = [pair for both in zip(traced, shapes, strict=True) for pair in zip(*both, strict=True)]
        free = [(size.node, actual) for size, actual in pairs if isinstance(size, torch.SymInt)]
        sizes = {node.expr: actual for node, actual in free if node.expr.is_Symbol}
        assumed = []
        if environment := free[0][0].shape_env if free else None:
            assumed = [item.expr for item in (*environment.guards, *environment.deferred_runtime_asserts.get(None, ()))]
        for symbol, bounds in self.program.range_constraints.items():
            assumed += [symbol >= bounds.lower, symbol <= bounds.upper] if symbol in sizes else []
        broken = [f"a size of {size}" for size, actual in pairs if isinstance(size, int) and size != actual]
        broken += [str(node.expr) for node, actual in free if node.expr.xreplace(sizes) != actual]
        for condition in assumed:
            with contextlib.suppress(ZeroDivisionError):
                broken += [str(condition)] if condition.xreplace(sizes) == False else []  # noqa: E712  (sympy's)
        return broken


def trace(module: nn.Module, inputs: tuple[Tensor, ...], dynamic_axes: Sequence[dict[int, str]]) -> Trace:
    try:
        with _quietly():
            program = torch.onnx.export(
                _TakingATuple(module).eval(),
                (inputs,),
                dynamo=True,
                opset_version=OPSET,
                dynamic_shapes=(tuple(dynamic_axes),),
                custom_translation_table={torch.ops.adderctl.adder_conv2d.default: _translate_adder},
                optimize=False,
                verbose=False,
            )
            assert program is not None and program.exported_program is not None
            model = program.model
            # Weights must become constants however large they are.
            onnxscript.optimizer.fold_constants_ir(model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"PyTorch cannot export this model: {cause}") from error
    for node in model.graph:
        # The scopes run from the wrapper down to the module, and end with the operation itself.
        scope = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "['']"))[-2:][0]
        node.name = scope.partition(".")[2] or None
    _forget_origin(model)
    return Trace(model, program.exported_program)


def _forget_origin(model: ir.Model) -> None:
    """Stack traces in the metadata hold paths of the exporting machine."""
    ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    outputs = (value for node in ir.traversal.RecursiveGraphIterator(graph) for value in node.outputs)
    for value in (*graph.inputs, *graph.initializers.values(), *outputs):
        value.metadata_props.clear()
        if value.const_value is not None:
            value.const_value = ir.Tensor(value.const_value.numpy(), dtype=value.dtype, name=value.name)
    model.metadata_props.clear()
