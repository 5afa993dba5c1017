"""Exports a module and holds the file against PyTorch, with our library and without it."""

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import adder
import adder_export
from adder_export.summary import summarize
from adder_runtime import Session


class Graph(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleDict(parts)

    def forward(self, *inputs):
        return self.function(self.parts, *inputs)


def settled(model, *inputs):
    """In eval mode, with batch norm as training leaves it: fitted statistics, and scales of either sign."""
    norms = [module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    with torch.no_grad():
        for norm in norms:
            norm.momentum = 1
            norm.weight.uniform_(1 / 3, 1).mul_(getattr(norm, "largest_gain", 1.5))
            norm.weight.mul_(torch.where(torch.rand(norm.num_features) < 0.2, -1, 1))
            norm.bias.normal_(0, 0.3)
        model.train()(*inputs)
    return model.eval()


def unit(inputs, outputs, kernel=3, **settings):
    settings = {"padding": kernel // 2} | settings
    return nn.Sequential(adder.AdderConv2d(inputs, outputs, kernel, **settings), nn.BatchNorm2d(outputs))


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def without_library(path, *inputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), inputs, strict=True)})


def error_of(actual, expected):
    assert [y.shape for y in actual] == [y.shape for y in expected]
    return max(np.sqrt(np.mean((a - b) ** 2)) / b.std() for a, b in zip(actual, expected, strict=True))


def check_float(model, path, *inputs):
    arrays = [x.numpy() for x in inputs]
    with torch.no_grad():
        expected = [y.numpy() for y in tree_leaves(model(*inputs))]
    assert error_of(Session(path).run_all(*arrays), expected) < 1e-3
    assert error_of(without_library(path, *arrays), expected) < 1e-3
    return expected


def in_float(path):
    """The operators of a quantized file that work in float, apart from those that lay out its inputs and outputs."""
    return [layer.operator for layer in summarize(path) if layer.why_float and layer.operator != "Transpose"]


def check_pipeline(model, folder, *inputs, bits=8, tolerance=0.05, **options):
    """Calibrates on other noise than `inputs`. Returns the float file, the quantized one and the quantizer's report."""
    source, target = folder / "float.onnx", folder / "quantized.onnx"
    adder_export.export(settled(model, *inputs), tuple(x[:1] for x in inputs), source, **options)
    expected = check_float(model, source, *inputs)
    arrays = tuple(x.numpy() for x in inputs)
    others = tuple(torch.randn(64, *x.shape[1:]).numpy() for x in inputs)
    report = adder_export.quantize(source, [others], target, bits=bits)
    actual = Session(target).run_all(*arrays)
    assert error_of(actual, expected) < tolerance
    assert error_of(without_library(target, *arrays), actual) < 0.01
    return source, target, report
