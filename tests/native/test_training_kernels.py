"""The forward and input-gradient kernels of each instruction set against float64 arithmetic on unfolded windows."""

import random

import pytest
import torch
import torch.nn.functional as F

from adder import native
from adder_runtime.library import available_kernels


def expected(x, weight, grad, stride, padding, dilation, groups):
    x, weight, grad = x.double(), weight.double(), grad.double()
    window = {"kernel_size": weight.shape[2:], "dilation": dilation, "padding": padding, "stride": stride}
    taps = F.unfold(x, **window).unflatten(1, (groups, 1, -1))
    difference = weight.reshape(groups, -1, taps.shape[3], 1) - taps
    by_tap = (difference.clamp(-1, 1) * grad.flatten(2).unflatten(1, (groups, -1, 1))).sum(2)
    return -difference.abs().sum(3).reshape(grad.shape), F.fold(by_tap.flatten(1, 2), x.shape[2:], **window)


def random_layer(seed):
    rng = random.Random(seed)
    groups, inputs, outputs = (
        rng.choice([1, 1, 1, 2, 3]),
        rng.choice([1, 3, 16, 17, 40]),
        rng.choice([1, 5, 16, 33, 70]),
    )
    if seed % 5 == 0:
        groups, inputs, outputs = rng.choice([2, 16, 67]), 1, 1
    kernel, stride, dilation, padding = (
        [rng.randint(low, high) for _ in "hw"] for low, high in ((1, 4), (1, 3), (1, 3), (0, 3))
    )
    size = [
        max(1, (k - 1) * d + 1 - 2 * p) + rng.randint(0, 12) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(rng.randint(1, 3), groups * inputs, *size, generator=generator)
    return x, torch.randn(groups * outputs, inputs, *kernel, generator=generator), (stride, padding, dilation, groups)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("rectified", [False, True])
def test_every_instruction_set_matches_float64(seed, rectified, monkeypatch):
    x, weight, settings = random_layer(seed)
    x = x.relu() if rectified else x
    grad = torch.randn_like(F.conv2d(x, weight, None, *settings))
    y, dx = expected(x, weight, grad, *settings)
    for kernel in available_kernels():
        monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
        actual_y, actual_dx = (
            native.forward(x, weight, None, *settings),
            native.input_gradient(grad, x, weight, *settings),
        )
        assert (actual_y - y).abs().max() <= 2e-6 * y.abs().max(), kernel
        assert (actual_dx - dx).abs().max() <= 1e-5 * dx.abs().max(), kernel


@pytest.mark.parametrize("seed", range(16))
def test_a_deep_layer_with_few_pixels_matches_float64(seed, monkeypatch):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    stride, dilation, padding = ([rng.randint(low, high) for _ in "hw"] for low, high in ((1, 2), (1, 2), (1, 3)))
    x = torch.randn(rng.choice([1, 3, 8, 11]), rng.choice([128, 144]), rng.randint(3, 4), rng.randint(3, 4))
    x = x if seed == 4 else x.relu()
    weight, bias = torch.randn(32, x.shape[1], rng.randint(2, 3), 3), torch.randn(32)
    for operand, value in ((x, torch.nan), (x, torch.inf), (weight, torch.nan), (weight, -torch.inf))[seed : seed + 1]:
        operand[0, 7, 0, 0] = value
    settings = (stride, padding, dilation, 1)
    y = expected(x, weight, F.conv2d(x, weight, None, *settings), *settings)[0] + bias.view(-1, 1, 1)
    for kernel in available_kernels():
        monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
        actual = native.forward(x, weight, bias, *settings)
        torch.testing.assert_close(actual, y.float(), rtol=1e-6, atol=0, equal_nan=True, msg=kernel)


@pytest.mark.parametrize("value", [float("inf"), -float("inf"), float("nan")])
@pytest.mark.parametrize("rectified", [False, True])
def test_infinity_and_nan_reach_only_their_windows(value, rectified, monkeypatch):
    x, weight = torch.randn(4, 20, 6, 6), torch.randn(17, 20, 3, 3)
    x = x.relu() if rectified else x
    x[0, 7, 0, 0] = value
    y, _ = expected(x, weight, torch.zeros(4, 17, 4, 4), 1, 0, 1, 1)
    for kernel in available_kernels():
        monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
        torch.testing.assert_close(
            native.forward(x, weight, None, (1, 1), (0, 0), (1, 1), 1), y.float(), equal_nan=True
        )


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("ADDERCTL_KERNEL", "abacus")
    with pytest.raises(RuntimeError, match="ADDERCTL_KERNEL"):
        native.forward(torch.ones(1, 1, 1, 1), torch.ones(1, 1, 1, 1), None, (1, 1), (0, 0), (1, 1), 1)


@pytest.mark.parametrize("operand", ["x", "weight"])
def test_a_nan_outlasts_the_clamp_of_the_input_gradient(operand, monkeypatch):
    tensors = {"x": torch.randn(1, 20, 6, 6), "weight": torch.randn(5, 20, 1, 1), "grad": torch.randn(1, 5, 6, 6)}
    tensors[operand][0, 7, 0, 0] = float("nan")
    settings = {"stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
    _, dx = expected(**tensors, **settings)
    for kernel in available_kernels():
        monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
        torch.testing.assert_close(native.input_gradient(**tensors, **settings), dx.float(), equal_nan=True)
