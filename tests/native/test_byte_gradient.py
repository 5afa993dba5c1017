"""The input gradient on bytes, on each instruction set, against the definition in float64."""

import random

import pytest
import torch
from torch import nn
from training.cases import assert_close, by_definition

import adder
from adder import native
from adder_runtime.library import available_kernels

SAME = ((1, 1), (1, 1), (1, 1), 1)


def random_layer(seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    kernel, stride, dilation, padding = (
        [pick.randint(a, b) for _ in "hw"] for a, b in ((1, 4), (1, 3), (1, 2), (0, 3))
    )
    size = [
        max(1, (k - 1) * d + 1 - 2 * p) + pick.randint(2, 6) for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    inputs, outputs = pick.choice([1, 3, 16, 17, 40]), pick.choice([1, 5, 16, 33, 70])
    x = torch.randn(1 + seed % 11, inputs, *size)
    return x.relu() if seed % 2 else x, torch.randn(outputs, inputs, *kernel), (stride, padding, dilation, 1)


@pytest.mark.parametrize("seed", range(33))
def test_every_instruction_set_is_near_the_definition_and_equal_to_the_others(seed, monkeypatch):
    x, weight, geometry = random_layer(seed)
    _, dy, dx, _ = by_definition(x, weight, None, geometry)
    results = []
    for kernel in available_kernels():
        monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
        results.append(native.byte_input_gradient(dy, x, weight, *geometry))
        assert_close(results[-1], dx, 0.03)
        assert torch.equal(results[-1], results[0]), kernel


def layer_and_gradient():
    torch.manual_seed(0)
    x, weight = torch.randn(3, 8, 6, 6).relu(), torch.randn(12, 8, 3, 3)
    return x, weight, by_definition(x, weight, None, SAME)[1]


def both_gradients(x, weight, dy):
    layer = adder.AdderConv2d(8, 12, 3, padding=1)
    layer.weight.data = weight
    x = x.clone().requires_grad_()
    (exact,) = torch.autograd.grad(layer(x), x, dy)
    adder.use_fast_gradient(nn.Sequential(layer))
    (fast,) = torch.autograd.grad(layer(x), x, dy)
    return fast, exact


@pytest.mark.parametrize(
    ("inputs", "weights", "offset", "on_bytes"),
    [
        (1, 1, 0, True),
        (1e4, 1, 0, True),
        (1, 1e4, 0, True),
        (1, 1, 1e4, True),
        (99, 99, 0, False),
        (0.01, 0.01, 0, False),
    ],
)
def test_operands_of_any_size_stay_right(inputs, weights, offset, on_bytes):
    x, weight, dy = layer_and_gradient()
    fast, exact = both_gradients(x * inputs + offset, weight * weights + offset, dy)
    assert_close(fast, exact, 0.03)
    assert torch.equal(fast, exact) != on_bytes


@pytest.mark.parametrize("scale", [0, 1e-38, 1e-25, 1e25])
def test_each_image_keeps_its_gradient_whatever_its_size(scale):
    x, weight, dy = layer_and_gradient()
    dy[1] *= scale
    for fast, exact in zip(*both_gradients(x, weight, dy), strict=True):
        assert_close(fast, exact.double(), 0.03)


def test_small_gradients_beside_a_large_one_count_on_average():
    x, weight, dy = torch.zeros(1, 8, 64, 64), torch.ones(12, 8, 3, 3), torch.full((1, 12, 64, 64), 0.001)
    dy[0, 0, 0, 0] = 1
    fast, exact = both_gradients(x, weight, dy)
    assert fast.sum().item() == pytest.approx(exact.sum().item(), rel=0.01)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("operand", range(3))
def test_nan_and_infinity_give_the_exact_gradient(operand, value, monkeypatch):
    operands = layer_and_gradient()
    operands[operand][2, 7, 1, 2] = value
    for kernel in available_kernels():
        monkeypatch.setenv("ADDERCTL_KERNEL", kernel)
        torch.testing.assert_close(*both_gradients(*operands), rtol=0, atol=0, equal_nan=True)


def test_threads_change_nothing():
    torch.manual_seed(0)
    arguments = (torch.randn(20, 32, 24, 24), torch.randn(20, 32, 24, 24), torch.randn(32, 32, 3, 3), *SAME)
    before, results = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        results.append(native.byte_input_gradient(*arguments))
    torch.set_num_threads(before)
    assert torch.equal(*results)


def test_a_grouped_layer_keeps_the_exact_gradient():
    x, weight = torch.randn(2, 8, 4, 4), torch.randn(8, 4, 1, 1)
    assert native.byte_input_gradient(x, x, weight, (1, 1), (0, 0), (1, 1), 2) is None
