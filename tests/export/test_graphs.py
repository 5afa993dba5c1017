"""Any graph exports and quantizes: PyTorch, the library and stock ONNX Runtime agree."""

import random

import pytest
import torch
from export.checks import Graph, check_float, check_pipeline, operators, settled, unit, without_library
from torch import nn
from torch.nn import functional

import adder
import adder_export
from adder_export.twin import write_twin
from adder_runtime import Session


def random_layer(draw, inputs, outputs):
    groups = draw.choice([count for count in (1, 1, 2, inputs) if inputs % count == outputs % count == 0])
    kind = draw.choice([adder.AdderConv2d] * 3 + [nn.Conv2d])
    layer = kind(
        inputs,
        outputs,
        (draw.choice([1, 2, 3, 5]), draw.choice([1, 3])),
        padding="same",
        dilation=draw.choice([1, 1, 2]),
        groups=groups,
        bias=draw.random() < 0.5,
        padding_mode=draw.choice(["zeros", "zeros", "reflect"]),
    )
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class RandomGraph(nn.Module):
    """Each step reads any earlier tensors. A strided layer ends it."""

    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed)
        self.widths, self.steps, self.parts = [draw.choice([1, 3, 8])], [], nn.ModuleList()
        for index in range(7):
            a = draw.choice([index, index, draw.randrange(index + 1)])
            alike = [i for i, width in enumerate(self.widths) if width == self.widths[a]]
            kind = draw.choice(["layer"] * 3 + ["activation", "add", "concat", "pool"]) if index else "layer"
            b, width, part = draw.choice(alike), self.widths[a], nn.Identity()
            if kind == "layer":
                width = draw.choice([width, width, 6, 16, 20])
                part = random_layer(draw, self.widths[a], width)
            elif kind == "activation":
                part = draw.choice([nn.ReLU(), nn.ReLU(), nn.ReLU6(), nn.SiLU(), nn.LeakyReLU(0.2), nn.PReLU(width)])
            elif kind == "pool":
                part = draw.choice([nn.MaxPool2d, nn.AvgPool2d])(3, 1, 1)
            self.steps.append((kind, a, b, draw.choice([1, -1, 0.5])))
            self.widths.append(2 * width if kind == "concat" else width)
            self.parts.append(part)
        self.last = unit(self.widths[-1], 5, stride=(draw.randint(1, 3), draw.randint(1, 2)))
        self.second_output = draw.randrange(1, 7)

    def forward(self, x):
        tensors = [x]
        for (kind, a, b, weight), part in zip(self.steps, self.parts, strict=True):
            if kind == "add":
                tensors.append(tensors[a] + weight * tensors[b].relu() / 2)
            else:
                tensors.append(torch.cat([tensors[a], tensors[b]], 1) if kind == "concat" else part(tensors[a]))
        return self.last(tensors[-1]), tensors[self.second_output]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seed", range(10))
def test_random_graphs(seed, tmp_path):
    model = RandomGraph(seed)
    check_pipeline(model, tmp_path, torch.randn(6, model.widths[0], 9 + seed % 4, 11), tolerance=0.15)


AWKWARD = {
    "pooling before batch norm": lambda: nn.Sequential(
        adder.AdderConv2d(4, 8, 3), nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(8), nn.ReLU(), unit(8, 4)
    ),
    "shared weights": lambda: Graph(
        lambda p, x: p.second(p.layer(p.first(p.layer(x)).relu())),
        layer=adder.AdderConv2d(4, 4, 3, padding=1),
        first=nn.BatchNorm2d(4),
        second=nn.BatchNorm2d(4),
    ),
    "squeeze and excite": lambda: Graph(
        lambda p, x: p.b((y := p.a(x).relu()) * p.gate(y.mean((2, 3), keepdim=True)).sigmoid()),
        a=unit(4, 8),
        gate=nn.Conv2d(8, 8, 1),
        b=unit(8, 4),
    ),
    "upsampling and a skip": lambda: Graph(
        lambda p, x: p.c(
            torch.cat([y := p.a(x).relu(), functional.interpolate(p.b(functional.max_pool2d(y, 2)), scale_factor=2)], 1)
        ),
        a=unit(4, 6),
        b=unit(6, 10),
        c=unit(16, 3),
    ),
    "split and shuffle": lambda: Graph(
        lambda p, x: p.b(
            torch.cat(p.a(x).relu().chunk(2, 1)[::-1], 1).unflatten(1, (2, 4)).transpose(1, 2).flatten(1, 2)
        ),
        a=unit(4, 8),
        b=unit(8, 4, groups=2),
    ),
    "a linear layer on an image": lambda: nn.Sequential(
        unit(4, 3), nn.ReLU(), nn.Flatten(), adder.AdderLinear(360, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Linear(12, 5)
    ),
    "a linear layer on tokens": lambda: Graph(
        lambda p, x: p.norm(p.layer(x.flatten(2).transpose(1, 2)).transpose(1, 2)),
        layer=adder.AdderLinear(4, 6),
        norm=nn.BatchNorm1d(6),
    ),
    "a transposed convolution": lambda: nn.Sequential(
        unit(4, 8), nn.GELU(), nn.ConvTranspose2d(8, 4, 2, 2), unit(4, 4)
    ),
    "the authors' layer": lambda: nn.Sequential(adder.adder2d(4, 8, 3, 2, 1, bias=True), nn.BatchNorm2d(8)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_graphs(name, tmp_path):
    _, _, report = check_pipeline(AWKWARD[name](), tmp_path, torch.randn(16, 4, 10, 12))
    assert all(layer.quantized for layer in report.layers)


def test_batch_norm_scales_of_zero(tmp_path):
    model, x = nn.Sequential(unit(4, 8), nn.ReLU(), unit(8, 4)), torch.randn(8, 4, 6, 6)
    model[0][1].weight.requires_grad_(False)
    settled(model, x)[0][1].weight[:2] = 0
    adder.refresh_batch_norm(model, [x])
    adder_export.export(model, x, tmp_path / "float.onnx")
    check_float(model, tmp_path / "float.onnx", x)
    assert adder_export.quantize(tmp_path / "float.onnx", [x.numpy()], tmp_path / "int8.onnx").relative_error < 0.05


def test_several_inputs_and_outputs(tmp_path):
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = unit(3, 8), unit(2, 8, 1)

        def forward(self, image, depth):
            features = (self.a(image) + self.b(depth)).relu()
            return {"map": features, "mean": features.mean((2, 3)), "echo": depth}

    check_pipeline(Pair(), tmp_path, torch.randn(8, 3, 7, 7), torch.randn(8, 2, 7, 7))


def test_resizing_keeps_tensors_channels_last(tmp_path):
    model = nn.Sequential(unit(4, 8), nn.ReLU(), nn.Upsample((16, 16), mode="bilinear"), unit(8, 4))
    _, target, _ = check_pipeline(model, tmp_path, torch.randn(4, 4, 8, 8))
    assert operators(target).index("Transpose") == len(operators(target)) - 1


def test_dynamic_size(tmp_path):
    down = nn.Sequential(unit(3, 8, stride=2), nn.ReLU(), nn.MaxPool2d(2), unit(8, 4))
    model = Graph(lambda p, x: functional.interpolate(p.down(x), x.shape[2:], mode="bilinear"), down=down)
    source, target, _ = check_pipeline(model, tmp_path, torch.randn(8, 3, 16, 16), dynamic_size=True)
    other = torch.randn(3, 3, 23, 38)
    (expected,) = check_float(model, source, other)
    assert abs(Session(target).run(other.numpy()) - expected).mean() < 0.05


@pytest.mark.parametrize("shortcut", ["plain", "adams", "lm"])
def test_a_resnet_is_one_node_for_each_layer(shortcut, tmp_path):
    model = adder.create_model("resnet20", shortcut=shortcut)
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d) and name.endswith(".bn2"):
            module.largest_gain = 0.3  # as in a trained network; at full gain, random blocks amplify any rounding
    source, target, _ = check_pipeline(model, tmp_path, torch.randn(32, 3, 8, 8), tolerance=0.1)
    plain = [name.removesuffix("WithBranch") for name in operators(source)]
    assert plain == ["Transpose", "DenseConv", *["AdderConv"] * 20, "ImageMean", "DenseConv", "Flatten"]
    plain = [name.removesuffix("WithBranch") for name in operators(target)]
    assert plain == ["QuantizePlanes", "QDenseConv", *["QAdderConv"] * 20, "QImageMean", "QDenseConvToFloat", "Flatten"]


@pytest.mark.parametrize("name", ["upsampling and a skip", "a linear layer on an image", "many batch norms"])
def test_the_twin_has_only_standard_operators_and_the_same_shapes(name, tmp_path):
    dense_block = [Graph(lambda p, x: torch.cat([x, p.a(x)], 1)[:, 2:], a=unit(4, 2)) for _ in range(2)]
    norms = nn.Sequential(*(nn.Sequential(block, nn.MaxPool2d(1), nn.BatchNorm2d(4)) for block in dense_block))
    x = torch.randn(16, 4, 10, 12)
    for path in check_pipeline(AWKWARD.get(name, lambda: norms)(), tmp_path, x)[:2]:
        write_twin(path, tmp_path / "twin.onnx")
        assert not any("Adder" in operator for operator in operators(tmp_path / "twin.onnx"))
        assert ("QuantizeLinear" in operators(tmp_path / "twin.onnx")) == (path.stem == "quantized")
        assert without_library(tmp_path / "twin.onnx", x.numpy())[0].shape == Session(path).run(x.numpy()).shape
