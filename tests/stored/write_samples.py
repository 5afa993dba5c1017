"""Writes the stored samples of today's file format. Run it once, when the format's version rises."""

import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

import adder
import adder_export
from adder_export import storage
from adder_export.graph import Builder, new_value
from adder_export.layer import Activation, Affine, Layer, Narrowing, Window
from adder_export.operators import CHANNEL_GATE, DOMAIN, FIT_FRAME, OPERATORS, Ending, Kind
from adder_export.running import open_session
from adder_export.shuffling import Shuffle
from adder_runtime import Session
from adder_runtime.metadata import FORMAT_VERSION
from adder_runtime.preprocess import Preprocess

HERE, STEM = Path(__file__).parent, f"format-{FORMAT_VERSION}"
CHANNELS = 4
WINDOW = Window((3, 2), (1, 1), (1, 2), (2, 1, 0, 1))  # keeps the size, so that the input can be a residual too
random = np.random.default_rng(0)


def line(scale, bias=0):
    return Affine(scale * random.uniform(-1, 1, CHANNELS), bias + scale * random.uniform(-1, 1, CHANNELS))


def weights_for(operator, number):
    shape = (CHANNELS, *WINDOW.kernel_shape, CHANNELS // 2)
    if not operator.byte_input:
        return random.standard_normal(shape, np.float32)
    if operator.kind is Kind.DENSE:
        return random.integers(-127, 128, shape, np.int8)
    levels = ([0, 31], [0, 3, 9, 31])[number % 2] if operator.level_weights else range(32)
    return random.choice(np.array(levels, np.uint8), shape)


def layer_for(operator, number):
    """Its outputs spread over the bytes, with few at either end."""
    kind, ending, as_bytes = operator.kind, operator.ending, operator.byte_input
    unit = 100 if as_bytes else 1
    typical_sum = {Kind.ADDER: 100 if as_bytes else 5, Kind.DENSE: 30_000 if as_bytes else 3}.get(kind, 1.5 * unit)
    spread, middle = (2, 0) if (ending.rows and ending.activates) or not operator.byte_output else (40, 128)
    activations = {
        Ending.SLOPES: Activation(ending, random.uniform(-1, 1, CHANNELS), line(15, 128)),
        Ending.CURVE: Activation(ending, np.array([4, -0.5, 0.3, -0.05, 4e-3, -2e-4, 1e-5]), line(15, 128)),
        Ending.CEILING: Activation(ending, random.uniform(100, 150, CHANNELS)),
    }
    return Layer(
        kind,
        line(spread / typical_sum, middle),
        weights_for(operator, number) if kind.has_weights else None,
        Window() if kind is Kind.MEAN else WINDOW,
        group=2 if kind.has_weights else 1,
        padding=random.uniform(0, unit, CHANNELS),
        residual_weights=() if kind is Kind.MEAN else tuple(line(spread / unit / 2).scale for _ in range(number % 3)),
        branch=line(spread / typical_sum, middle) if ending is Ending.BRANCH else None,
        clamp=(-2, 3),
        activation=activations.get(ending),
        input_relu=number % 4 == 0,
        byte_input=as_bytes,
        byte_output=operator.byte_output,
        narrowing=Narrowing(5, 20, 5000) if kind is Kind.ADDER and as_bytes else Narrowing(),
    )


def write_operators():
    feeds = {
        "floats": random.integers(-64, 64, (2, 5, 4, CHANNELS)).astype(np.float32) / 32,
        "bytes": random.integers(0, 256, (2, 5, 4, CHANNELS), np.uint8),
        "pixel": random.integers(0, 256, (2, 1, 1, CHANNELS), np.uint8),
        "frames": random.integers(0, 256, (2, 9, 7, 3), np.uint8),
    }
    floats, codes, pixel, frames = inputs = [
        new_value(x.shape, ir.DataType.from_numpy(x.dtype)) for x in feeds.values()
    ]
    for value, name in zip(inputs, feeds, strict=True):
        value.name = name
    frames.shape = ir.Shape(["batch", "height", "width", "channels"])
    build = Builder(graph := ir.Graph(inputs, [], nodes=[], name="operators"))
    for number, operator in enumerate(OPERATORS.values()):
        layer = layer_for(operator, number)
        assert layer.operator == operator
        build.layer(layer, [codes if layer.byte_input else floats] * (1 + len(layer.residual_weights)), [None] * 4)
    build.quantize_planes(floats, Affine(random.uniform(30, 60, 5), random.uniform(100, 150, 5)))
    Shuffle((2, 1), (1, 0, 2, 1)).apply(build, floats, [None] * 4)
    Shuffle((1, 2), (0, 3, 1, 0), 1).apply(build, codes, [None] * 4)
    rows, gates = (
        build.constant(random.random(shape) * top, np.float32)
        for shape, top in (((3, CHANNELS), [[1], [9], [40]]), (256, 1))
    )
    fitting = {"height": 3, "width": 2, "channels": 3, "crop": [7, 8], "bgr": 1}
    for name, operands, settings in ((CHANNEL_GATE, [codes, pixel, rows, gates], {}), (FIT_FRAME, [frames], fitting)):
        build.add(ir.node(name, operands, settings, domain=DOMAIN, outputs=[new_value([None] * 4, codes.dtype)]))
    for node in graph:
        for value, suffix in zip(node.outputs, ("", ".Z"), strict=False):
            value.name = node.op_type + suffix
            graph.outputs.append(value)
    model = ir.Model(graph, ir_version=storage.IR_VERSION)
    outputs = dict(zip((value.name for value in graph.outputs), open_session(model).run(None, feeds), strict=True))
    with (HERE / "operators" / f"{STEM}.onnx").open("xb") as file:
        file.write(storage.serialize(model, fallback=False))
    np.savez_compressed(HERE / "operators" / f"{STEM}.npz", **feeds, **outputs)


def write_models():
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU()
    middle = adder.AdderConv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8, momentum=1), nn.ReLU()
    model = nn.Sequential(*stem, *middle, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    preprocess, images = Preprocess((0.5,) * 3, (0.25,) * 3, (8, 8)), random.integers(0, 256, (8, 8, 8, 3), np.uint8)
    x = preprocess.normalize(images)
    adder.refresh_batch_norm(model, [torch.from_numpy(x)])
    with tempfile.TemporaryDirectory() as folder:
        paths = {kind: Path(folder, f"{STEM}.{kind}.onnx") for kind in ("float", "int2")}
        adder_export.export(model, torch.from_numpy(x), paths["float"], preprocess=preprocess, class_names=list("abc"))
        adder_export.quantize(paths["float"], [x], paths["int2"], weight_bits=2)
        for path in paths.values():
            with (HERE / path.name).open("xb") as file:
                file.write(path.read_bytes())
        answers = {kind: Session(path).run(x) for kind, path in paths.items()}
    np.savez_compressed(HERE / f"{STEM}.expected.npz", images=images, **answers)


if __name__ == "__main__":
    write_operators()
    write_models()
