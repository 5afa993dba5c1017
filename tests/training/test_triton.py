"""The GPU kernels: in Triton's interpreter, through its compiler, and on a GPU where there is one."""

import importlib.util

import pytest
import torch
from training.cases import assert_close, by_definition, random_case

from adder.ops import adder_conv2d

triton = pytest.importorskip("triton", reason="Triton is not installed")
pytestmark = pytest.mark.triton


def load_kernels(monkeypatch, interpret):
    """A private copy of the module, since Triton chooses the interpreter when a kernel is defined."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(interpret)))
    spec = importlib.util.find_spec("adder.triton_kernels")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("capability", [75, 90])
@pytest.mark.parametrize("gradient", [False, True])
def test_kernels_compile_for_nvidia(monkeypatch, tmp_path, capability, gradient):
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernels = load_kernels(monkeypatch, interpret=False)
    constants = {"GRADIENT": gradient, "POSITIONS": kernels.TILE_POSITIONS, "CHANNELS": kernels.MAX_TILE_CHANNELS}
    names = kernels.adder_kernel.arg_names
    if capability == 75:  # a launch turns each argument that equals 1 into a constant
        constants |= dict.fromkeys(names[4:-3], 1)
    signature = {
        name: "constexpr" if name in constants else "*fp32" if index < 4 else "i32" for index, name in enumerate(names)
    }
    source = triton.compiler.ASTSource(kernels.adder_kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert ("arith.minnumf" if gradient else "math.absf") in compiled.asm["ttir"]


@pytest.mark.parametrize("seed", range(16))
def test_interpreted_kernels_follow_the_definition(monkeypatch, seed):
    kernels = load_kernels(monkeypatch, interpret=True)
    if seed % 2:  # several tiles on both axes
        kernels.TILE_POSITIONS, kernels.MAX_TILE_CHANNELS = 32, 4 if seed % 4 == 1 else 16
    x, weight, bias, geometry = random_case(seed)
    y, dy, dx, _ = by_definition(x, weight, bias, geometry)
    assert_close(kernels.forward(x, weight, bias, *geometry), y)
    assert_close(kernels.input_gradient(dy, x, weight, *geometry), dx)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("seed", range(16))
def test_operator_follows_the_definition_on_a_gpu(seed):
    x, weight, bias, geometry = random_case(seed)
    y, dy, dx, _ = by_definition(x, weight, bias, geometry)
    x = x.cuda().requires_grad_()
    output = adder_conv2d(x, weight.cuda(), None if bias is None else bias.cuda(), *geometry)
    output.backward(dy.cuda())
    assert_close(output.cpu(), y)
    assert_close(x.grad.cpu(), dx)
