import copy
import inspect
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from training.cases import assert_close, by_definition, random_case

import adder
from adder import chunked, ops
from adder.ops import adder_conv2d
from adder_runtime.errors import InputError

LAST = torch.channels_last


@pytest.mark.parametrize("name", ["k3", "k3s2", "k1s2", "k5"])
@pytest.mark.parametrize("kind", [adder.AdderConv2d, adder.adder2d])
def test_the_authors_vectors(real_data, name, kind):
    with np.load(real_data / "layer-vectors.npz") as file:
        case = {key.split(".")[1]: torch.tensor(file[key]) for key in file if key.startswith(f"{name}.")}
    outputs, inputs, kernel, _ = case["w"].shape
    layer = kind(inputs, outputs, kernel, int(case["stride"]), int(case["padding"]), bias=False)
    layer.weight.data.copy_(case["w"])
    x = case["x"].float().requires_grad_()
    y = layer(x)
    y.backward(case["dy"].float())
    torch.optim.SGD(layer.parameters(), lr=1).step()
    assert_close(y, case["y"])
    assert_close(x.grad, case["dx"])
    assert_close(case["w"] - layer.weight, case["dw_scaled"])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["native", "chunked"])
@pytest.mark.parametrize("seed", range(40))
def test_random_layers_follow_the_definition(monkeypatch, seed, dtype):
    monkeypatch.setattr(chunked, "CHUNK_ELEMENTS", 500)
    x, weight, bias, geometry = random_case(seed)
    y, dy, dx, dw = by_definition(x, weight, bias, geometry)
    x = [x, x.contiguous(memory_format=LAST), x.mT.contiguous().mT, x.repeat_interleave(2, 3)[..., ::2]][seed % 4]
    x, weight, bias = (None if t is None else t.to(dtype).requires_grad_() for t in (x, weight, bias))
    output = adder_conv2d(x, weight, bias, *geometry)
    output.backward(dy.to(dtype))
    assert_close(output, y)
    assert_close(x.grad, dx)
    assert_close(weight.grad, dw)
    if bias is not None:
        assert_close(bias.grad, dy.double().sum((0, 2, 3)))


def test_a_padded_tap_adds_the_size_of_its_weight():
    layer = adder.AdderConv2d(1, 1, (1, 3), padding=(0, 1))
    layer.load_state_dict({"weight": torch.tensor([[[[-2.0, 1.0, 4.0]]]]), "bias": torch.tensor([0.5])})
    assert layer(torch.full((1, 1, 1, 1), 3.0)).item() == 0.5 - (2 + 2 + 4)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(adder.AdderConv1d, nn.Conv1d), (adder.AdderConv2d, nn.Conv2d), (adder.AdderLinear, nn.Linear)]
)
def test_arguments_and_attributes_are_torchs(ours, theirs):
    def arguments(kind):
        return [(name, parameter.default) for name, parameter in inspect.signature(kind).parameters.items()]

    assert arguments(ours) == [*arguments(theirs), ("eta", 0.2)]
    layer, twin = ours(4, 6, 1), theirs(4, 6, 1)
    assert layer.extra_repr() == twin.extra_repr()
    assert {k: v.shape for k, v in layer.state_dict().items()} == {k: v.shape for k, v in twin.state_dict().items()}
    assert not isinstance(layer, theirs)


def test_weights_start_as_a_unit_normal():
    torch.manual_seed(0)
    for layer in (adder.AdderConv2d(32, 32, 3), adder.AdderLinear(100, 100), adder.adder2d(32, 32, 3)):
        assert layer.weight.std().item() == pytest.approx(1, abs=0.05)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", ["same", "valid", (2, 1)])
def test_padding_is_a_convolutions(padding, mode):
    # On positive inputs, weights of 0 give minus the window's sum, as does a convolution with weights of -1.
    options = {"padding": padding, "padding_mode": mode, "dilation": (1, 2), "bias": False}
    layer, twin = adder.AdderConv2d(2, 3, (4, 3), **options), nn.Conv2d(2, 3, (4, 3), **options)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(twin.weight, -1)
    x = torch.rand(2, 2, 6, 7)
    assert_close(layer(x), twin(x).double())
    assert_close(layer(x[0]), twin(x[0]).double())


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("mode", ["zeros", "reflect", "circular"])
@pytest.mark.parametrize(("padding", "stride"), [("same", 1), (2, 3)])
def test_a_1d_layer_is_a_2d_layer_of_one_row(padding, stride, mode):
    options = {"groups": 2, "padding_mode": mode}
    layer = adder.AdderConv1d(4, 6, 4, stride, padding, 1 + (stride > 1), **options)
    across = padding if padding == "same" else (0, padding)
    twin = adder.AdderConv2d(4, 6, (1, 4), (1, stride), across, (1, 1 + (stride > 1)), **options)
    twin.weight.data.copy_(layer.weight.unsqueeze(2))
    x = torch.randn(2, 4, 19, requires_grad=True)
    ours, theirs = layer(x), twin(x.unsqueeze(2)).squeeze(2)
    torch.testing.assert_close((ours, layer(x[0])), (theirs, theirs[0]))
    dy = torch.randn_like(ours)
    dx, dw = torch.autograd.grad(theirs, (x, twin.weight), dy)
    torch.testing.assert_close(torch.autograd.grad(ours, (x, layer.weight), dy), (dx, dw.squeeze(2)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_model_in_16_bits_is_refused(dtype, autocast):
    model = nn.Sequential(adder.AdderConv2d(2, 3, 3), nn.BatchNorm2d(3)).to(dtype)
    with pytest.raises(InputError, match=r"float32.*autocast"), torch.autocast("cpu", enabled=autocast):
        model(torch.zeros(2, 2, 5, 5, dtype=dtype))


def test_a_16_bit_input_is_widened_where_autocast_has_no_rule():
    layer = adder.AdderConv2d(2, 3, 3, device="meta")
    assert layer(torch.zeros(2, 2, 5, 5, dtype=torch.float16, device="meta")).dtype == torch.float32


@pytest.mark.parametrize("inputs", [1, 3])
@pytest.mark.parametrize("weight_layout", [torch.contiguous_format, LAST])
@pytest.mark.parametrize("input_layout", [torch.contiguous_format, LAST])
def test_output_layout_is_a_convolutions(inputs, weight_layout, input_layout):
    x = torch.randn(2, inputs, 5, 5).clone(memory_format=input_layout)
    layer, twin = (kind(inputs, 4, 3).to(memory_format=weight_layout) for kind in (adder.AdderConv2d, nn.Conv2d))
    assert layer(x).relu_().stride() == twin(x).stride()


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (0, 5)])
def test_linear_works_on_the_last_axis(shape):
    layer = adder.AdderLinear(5, 4)
    nn.init.normal_(layer.bias)
    x = torch.randn(shape)
    assert_close(layer(x), (layer.bias - (x.unsqueeze(-2) - layer.weight).abs().sum(-1)).double())


def test_an_empty_batch_has_zero_gradients():
    layer = adder.AdderConv2d(2, 3, 3)
    x = torch.randn(0, 2, 5, 5, requires_grad=True)
    assert layer(x).shape == (0, 3, 3, 3)
    layer(x).sum().backward()
    assert x.grad.shape == x.shape
    assert not layer.weight.grad.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("value", [float("nan"), -float("nan"), float("inf"), -float("inf")])
def test_nan_and_infinity_reach_just_their_windows(value, dtype):
    layer = adder.AdderConv2d(2, 3, 1, dtype=dtype)
    x = torch.rand(1, 2, 2, 2, dtype=dtype)
    x[0, 1, 0, 1] = value
    assert layer(x).isfinite().all(1).tolist() == [[[True, False], [True, True]]]
    assert not layer(x)[0, :, 0, 1].isfinite().any()


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (torch.zeros(1, 4, 5, 5), "2 channels"),
        (torch.zeros(1, 2, 2, 5), "larger than the padded input"),
        (torch.zeros(5, 5), "4-D"),
        (torch.zeros(1, 2, 5, 5).double(), "float64"),
    ],
)
def test_a_wrong_input_is_named(x, cause):
    with pytest.raises(RuntimeError, match=cause):
        adder.AdderConv2d(2, 3, 3)(x)


def test_the_chunked_path_never_builds_the_difference_tensor():
    layer = adder.AdderConv2d(32, 32, 3, padding=1, dtype=torch.float64)
    x = torch.randn(1, 32, 48, 48, dtype=torch.float64, requires_grad=True)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        layer(x).sum().backward()
    largest = max(event.nbytes() for event in profile.kineto_results.events())
    assert largest <= chunked.CHUNK_ELEMENTS * 8 < layer.weight.numel() * 48 * 48 * 8 / 20


def test_autocast_leaves_the_output_in_float32():
    stem, layer = nn.Conv2d(3, 8, 1), adder.AdderConv2d(8, 4, 3)
    with torch.autocast("cpu"):
        hidden = stem(torch.randn(2, 3, 5, 5))
        y = layer(hidden)
    assert (hidden.dtype, y.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(y, layer(hidden.float()))
    y.sum().backward()
    assert stem.weight.grad.any()


def test_compile_gives_the_eager_outputs_and_gradients():
    torch.manual_seed(0)
    model = nn.Sequential(adder.adder2d(2, 4, 3, 2, 1, True), nn.Flatten(), adder.AdderLinear(36, 3))
    x = torch.randn(2, 2, 6, 6, requires_grad=True)
    results = []
    for run in (model, torch.compile(model, backend="aot_eager", fullgraph=True)):
        y = run(x)
        results.append((y, *torch.autograd.grad(y.sum(), (x, *model.parameters()))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("seed", range(3))
def test_the_operator_is_registered_as_torch_expects(seed):
    x, weight, bias, geometry = random_case(seed)
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    x = x.contiguous(memory_format=LAST) if seed else x
    outcome = torch.library.opcheck(adder_conv2d, (x.requires_grad_(), weight, bias, *geometry), test_utils=checks)
    assert set(outcome.values()) == {"SUCCESS"}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_of_the_authors_layer_keeps_their_keys(duplicate):
    original = adder.adder2d(input_channel=2, output_channel=3, kernel_size=3, stride=2, padding=1, bias=True)
    layer = duplicate(original)
    assert list(layer.state_dict()) == [name for name, _ in layer.named_parameters()] == ["adder", "b"]
    x = torch.randn(1, 2, 5, 5)
    assert torch.equal(layer(x), original(x))


def test_a_layer_pickled_by_the_authors_class_comes_back_working():
    theirs = nn.Module()
    vars(theirs).update(input_channel=2, output_channel=3, kernel_size=3, stride=2, padding=1, bias=False)
    theirs.adder = nn.Parameter(torch.randn(3, 2, 3, 3))
    layer = adder.adder2d.__new__(adder.adder2d)
    layer.__setstate__(vars(theirs))
    x = torch.randn(1, 2, 5, 5)
    assert_close(layer(x), by_definition(x, theirs.adder, None, ((2, 2), (1, 1), (1, 1), 1))[0])
    assert layer.eta == 0.2


def test_a_gpu_without_triton_gets_few_launches():
    x, weight = torch.empty(128, 16, 32, 32, device="meta"), torch.empty(16, 16, 3, 3, device="meta")
    with torch.autograd.profiler.profile() as profile:
        chunked.forward(x, weight, None, (1, 1), (1, 1), (1, 1), 1)
    assert sum(event.name == "aten::abs_" for event in profile.function_events) == 9  # one for each tap


@pytest.mark.parametrize("failure", [None, subprocess.CalledProcessError(1, "gcc"), RuntimeError("PTXAS error")])
def test_a_triton_that_imports_is_used_only_if_it_runs(monkeypatch, recwarn, failure):
    stand_in = mock.Mock(**{"forward.side_effect": failure})
    monkeypatch.setattr(ops, "find_spec", lambda _: True)
    monkeypatch.setitem(sys.modules, "adder.triton_kernels", stand_in)
    assert ops._gpu_kernels.__wrapped__(torch.device("cpu")) is (chunked if failure else stand_in)
    assert ["--device cpu" in str(warning.message) for warning in recwarn] == [True] * bool(failure)
