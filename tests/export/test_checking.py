"""A broken model or a wrong file is refused, and a sound one is not."""

import pytest
import timm
import torch
from export.checks import Graph, check_float, settled, unit
from torch import nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel

import adder
import adder_export
from adder_runtime import Session
from adder_runtime.errors import CheckError, InputError

X = torch.randn(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def classifier(*middle):
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), *middle, *head)


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (lambda: (adder.AdderConv2d(8, 8, 3), nn.ReLU()), "adder layer 2; .* needs a batch norm"),
        (lambda: (adder.AdderConv2d(8, 8, 3), nn.Tanh(), adder.AdderConv2d(8, 8, 3)), "adder layer 2; "),
        (lambda: (unit(8, 8), nn.ReLU()), "adder layer 2.0; its batch norm does not fit"),
        (lambda: (Graph(lambda _, x: x * 0),), "same output for every input"),
    ],
)
def test_a_model_that_ignores_its_input_is_refused(middle, cause, path):
    with pytest.raises(InputError, match=cause):
        adder_export.export(classifier(*middle()), torch.zeros_like(X), path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("running_var", torch.nan, "2.1.running_var holds NaN"),
        ("running_var", torch.inf, "2.1.running_var holds NaN or infinity"),
        ("running_mean", -torch.inf, "2.1.running_mean holds NaN or infinity"),
        ("running_var", -1, "output is NaN or infinite, from 2.1 on"),
    ],
)
def test_a_model_that_is_not_finite_is_refused(name, value, cause, path):
    model = settled(classifier(unit(8, 8)), X)
    getattr(model[2][1], name)[3] = value
    with pytest.raises(InputError, match=cause):
        adder_export.export(model, X, path)


def test_a_convolutions_weights_in_adder_layers_are_refused(path):
    def network(kind):
        return classifier(kind(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), kind(32, 8, 3), nn.BatchNorm2d(8))

    model = network(adder.AdderConv2d)
    with pytest.raises(InputError, match="convert"):
        model.load_state_dict(settled(network(nn.Conv2d), X).state_dict())
        adder_export.export(model, X, path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_only_float32_exports(dtype, path):
    with pytest.raises(InputError, match="float32"):
        adder_export.export(settled(classifier(unit(8, 8)), X).to(dtype), X, path)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.adaptive_avg_pool2d(x, 4),
        lambda x: 2 * x if x.shape[-1] > 300 else x,
        lambda x: 2 * x if x.shape[-2] < 6 else x,
        lambda x: 2 * x if x.shape[-2] * x.shape[-1] > 50_000 else x,
        lambda x: -x if x.shape[-1] % 7 == 0 else x,
        lambda x: -x if x.shape[0] > 40 else x,
    ],
    ids=["adaptive pooling", "wide", "low", "area", "multiple", "batch"],
)
def test_a_file_that_is_wrong_at_another_size_is_refused(function, path):
    with pytest.raises(CheckError, match=r"at \d+x\d+|on a batch of"):
        adder_export.export(Graph(lambda _, x: function(x)), X, path, dynamic_size=True)
    assert not path.exists()


def test_a_sound_model_that_amplifies_pytorchs_rounding_is_written(path):
    model = unit(3, 4)
    model[0].weight.data = torch.where(model[0].weight > 0, 4e5, -4e5)  # float32 then steps by 1
    model.double()
    settled(model, X.double()).float()
    exact = model.double()(X.double()).detach().numpy()
    assert abs(model.float()(X).detach().numpy() - exact).max() > 0.02 * abs(exact).max()
    adder_export.export(model, X, path)
    assert abs(Session(path).run(X.numpy()) - exact).max() < 0.2 * abs(exact).max()


def test_an_untrained_mobilenet_that_was_refreshed_on_noise_is_written(path):
    model, x = adder.convert(timm.create_model("mobilenetv2_100"), report=None), torch.randn(8, 3, 128, 128)
    adder.refresh_batch_norm(model, [x])
    assert adder_export.export(model, x, path).adder_layers == 51


@pytest.mark.parametrize(
    "wrap",
    [
        AveragedModel,
        lambda model: nn.DataParallel(torch.compile(model)),
        lambda model: nn.Sequential(torch.compile(model)),
    ],
    ids=["averaged", "parallel and compiled", "a compiled part"],
)
def test_a_wrapped_model_exports_as_the_model_inside(wrap, path):
    model = settled(classifier(unit(8, 8)), X)
    wrapped = wrap(model)
    before = list(wrapped.state_dict())
    assert adder_export.export(wrapped, X, path).adder_layers == 1
    check_float(model, path, X)
    assert list(wrapped.state_dict()) == before
