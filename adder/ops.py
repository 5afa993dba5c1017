"""The `adderctl::adder_conv2d` operator and the AdderNet paper's gradients.

    Y  = -sum |X - W|
    dX =  sum clamp(W - X, -1, 1) * dY
    dW =  sum (X - W) * dY  =  a convolution's weight gradient - W * sum dY

The adaptive rate is not applied here: see `adder.adaptive_rate`.
"""

import functools
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from adder import chunked, native
from adder.geometry import output_shape


@torch.library.custom_op("adderctl::adder_conv2d", mutates_args=())
def adder_conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    fast_gradient: bool = False,
) -> Tensor:
    """Like `conv2d`, the result is channels-last if the input or the weight is, and contiguous otherwise.

    With `fast_gradient`, a CPU computes dX on bytes.
    """
    _check_operands(x, weight, bias)
    output_shape(x, weight, stride, padding, dilation, groups)
    output = _kernels(x).forward(x, weight, bias, stride, padding, dilation, groups)
    return _with_layout(output, _layout(x, weight))


@adder_conv2d.register_fake
def _adder_conv2d_fake(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    _check_operands(x, weight, bias)
    shape = output_shape(x, weight, *settings[:4])
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_layout(x, weight))


@torch.library.custom_op("adderctl::adder_conv2d_input_gradient", mutates_args=())
def _input_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    fast: bool,
) -> Tensor:
    kernels, arguments = _kernels(x), (grad, x, weight, stride, padding, dilation, groups)
    result = native.byte_input_gradient(*arguments) if fast and kernels is native else None
    return _with_layout(kernels.input_gradient(*arguments) if result is None else result, _layout(x))


@_input_gradient.register_fake
def _input_gradient_fake(grad: Tensor, x: Tensor, *_: Any) -> Tensor:
    return torch.empty_like(x, memory_format=_layout(x))


def _save_for_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, *ctx.geometry, ctx.fast_gradient = inputs
    ctx.save_for_backward(x, weight)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight = ctx.saved_tensors
    stride, padding, dilation, groups = ctx.geometry
    wants_x, wants_weight, wants_bias = ctx.needs_input_grad[:3]
    grad_x = _input_gradient(grad, x, weight, *ctx.geometry, ctx.fast_gradient) if wants_x else None
    grad_weight, grad_sum = None, grad.sum((0, 2, 3))
    if wants_weight:
        _, correlation, _ = torch.ops.aten.convolution_backward(
            grad, x, weight, None, stride, padding, dilation, False, [0, 0], groups, [False, True, False]
        )
        grad_weight = correlation.addcmul_(weight, grad_sum.view(-1, 1, 1, 1), value=-1)
    return grad_x, grad_weight, grad_sum if wants_bias else None, *[None] * 5


adder_conv2d.register_autograd(_backward, setup_context=_save_for_backward)

# An output is a large constant plus a small signal, which 16 bits would round away. PyTorch takes no such rule for
# other devices, where the layers widen their input themselves.
for _device in ("cpu", "cuda"):
    torch.library.register_autocast("adderctl::adder_conv2d", _device, torch.float32)


def _kernels(x: Tensor) -> ModuleType:
    """The module whose `forward` and `input_gradient` serve this tensor."""
    if x.dtype == torch.float32 and x.numel() > 0:
        if x.is_cpu:
            return native
        if x.is_cuda:
            return _gpu_kernels(x.device)
    return chunked


@functools.cache
def _gpu_kernels(device: torch.device) -> ModuleType:
    """Triton's, if they run. A Triton that imports may still lack a C compiler, Python's headers or this GPU."""
    if not find_spec("triton"):
        return chunked
    one = torch.ones(1, 1, 1, 1, device=device)
    try:
        kernels = import_module("adder.triton_kernels")
        kernels.forward(one, one, None, (1, 1), (0, 0), (1, 1), 1)
    except Exception as error:  # from a compiler, a driver or Triton itself
        warnings.warn(
            f"Triton cannot run on {device}, so adder layers use plain PyTorch there, which is far slower. Triton "
            "needs a recent GPU, a C compiler and Python's headers (python3-dev). The CPU has fast kernels "
            f"(--device cpu). The cause was {type(error).__name__}: {error}",
            stacklevel=1,
        )
        return chunked
    return kernels


def _check_operands(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    for name, operand in (("weight", weight), ("bias", bias)):
        if operand is not None and (operand.dtype, operand.device) != (x.dtype, x.device):
            raise RuntimeError(
                f"the input is {x.dtype} on {x.device}, but the {name} is {operand.dtype} on {operand.device}"
            )
    if not x.is_floating_point():
        raise RuntimeError(f"expected a floating-point input, got {x.dtype}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"expected a bias of shape {list(weight.shape[:1])}, got {list(bias.shape)}")


def _layout(*tensors: Tensor) -> torch.memory_format:
    # A symbolic channel stride is height * width; comparing it would put a guard on an export's dynamic size.
    last = any(isinstance(t.stride(1), int) and t.stride(1) == 1 and t.stride(2) > 1 for t in tensors)
    return torch.channels_last if last else torch.contiguous_format


def _with_layout(tensor: Tensor, layout: torch.memory_format) -> Tensor:
    """`contiguous`, but never a view, which autograd would not let a caller change in place, and with the usual
    strides on axes of size 1 too, because the next layer reads the layout from them."""
    if tensor.storage_offset() or not tensor.is_contiguous(memory_format=layout):
        return tensor.clone(memory_format=layout)
    _, channels, height, width = tensor.shape
    inner = (1, width * channels, channels) if layout == torch.channels_last else (height * width, width, 1)
    return tensor.new_empty(0).set_(tensor.untyped_storage(), 0, tensor.shape, (channels * height * width, *inner))
