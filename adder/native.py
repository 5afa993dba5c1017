"""The native CPU kernels, called on float32 tensors and run on PyTorch's own threads."""

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from adder.geometry import output_shape
from adder_runtime import library_path


class _Axis(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("input", "output", "kernel", "stride", "dilation", "padding")]


class _Shape(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_int64) for name in ("batch", "in_channels", "out_channels", "groups")),
        ("rows", _Axis),
        ("columns", _Axis),
    ]


@functools.cache
def _entry_point(name: str) -> functools.partial[bytes | None]:
    function = getattr(ctypes.CDLL(library_path()), name)
    function.restype = ctypes.c_char_p
    return functools.partial(function)


@functools.cache
def _parallel_for() -> ctypes.c_void_p:
    return ctypes.cast(ctypes.CDLL(torch._C.__file__).torch_parallel_for, ctypes.c_void_p)


def _call(name: str, shape: _Shape, *tensors: Tensor | None) -> None:
    pointers = (ctypes.c_void_p(None if tensor is None else tensor.data_ptr()) for tensor in tensors)
    if error := _entry_point(name)(ctypes.byref(shape), *pointers, _parallel_for()):
        raise RuntimeError(f"adder layer: {error.decode()}")


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=torch.channels_last)


def _check(x: Tensor, weight: Tensor, groups: int, *others: Tensor | None) -> None:
    """The library trusts its pointers, so everything that sizes them is checked here."""
    if any(t is not None and (t.dtype != torch.float32 or not t.is_cpu) for t in (x, weight, *others)):
        raise RuntimeError("adder layer: the native kernels take float32 tensors on the CPU")
    if x.shape[1] != weight.shape[1] * groups:
        raise RuntimeError(f"adder layer: expected {weight.shape[1] * groups} input channels, got {x.shape[1]}")


def _layer_shape(
    x: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], groups: int
) -> _Shape:
    batch, channels, *outputs = output_shape(x, weight, stride, padding, dilation, groups)
    axes = zip(x.shape[2:], outputs, weight.shape[2:], stride, dilation, padding, strict=True)
    return _Shape(batch, x.shape[1], channels, groups, *(_Axis(*axis) for axis in axes))


def forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """`bias - sum |x - weight|` over each window, channels-last."""
    _check(x, weight, groups, bias)
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"adder layer: expected a bias of {weight.shape[0]} values, got {tuple(bias.shape)}")
    shape = _layer_shape(x, weight, stride, padding, dilation, groups)
    y = _empty(shape.batch, shape.out_channels, shape.rows.output, shape.columns.output)
    bias = None if bias is None else bias.contiguous()
    _call("adderctl_forward", shape, _channels_last(x), _channels_last(weight), bias, y)
    return y


@dataclass(frozen=True)
class _Phase:
    """Inputs one stride apart meet the same taps, so their gradient is a correlation of stride 1 over dy."""

    inputs: slice
    taps: slice
    axis: _Axis


def _phases(size: int, outputs: int, kernel: int, stride: int, dilation: int, padding: int) -> Iterator[_Phase]:
    for first in range(min(stride, size)):
        taps = [tap for tap in range(kernel) if (first + padding - tap * dilation) % stride == 0]
        if taps:
            shared = math.gcd(stride, dilation)
            reach = (taps[-1] * dilation - first - padding) // stride
            axis = _Axis(outputs, len(range(first, size, stride)), len(taps), 1, dilation // shared, reach)
            yield _Phase(slice(first, None, stride), slice(taps[0], None, stride // shared), axis)


def input_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    """`sum clamp(weight - x, -1, 1) * grad` over the windows that hold each input, channels-last."""
    _check(x, weight, groups, grad)
    if grad.shape[:2] != (x.shape[0], weight.shape[0]):
        raise RuntimeError(f"adder layer: a gradient of shape {tuple(grad.shape)} does not fit the layer")
    grad = _channels_last(grad)
    transposed = torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)

    def correlate(rows: _Phase, columns: _Phase) -> Tensor:
        part = _channels_last(x[:, :, rows.inputs, columns.inputs])
        taps = _channels_last(transposed[:, :, rows.taps, columns.taps].flip(2, 3))
        result = _empty(*part.shape)
        shape = _Shape(x.shape[0], weight.shape[0], x.shape[1], groups, rows.axis, columns.axis)
        _call("adderctl_input_gradient", shape, grad, taps, part, result)
        return result

    settings = zip(x.shape[2:], grad.shape[2:], weight.shape[2:], stride, dilation, padding, strict=True)
    phases = list(itertools.product(*(_phases(*axis) for axis in settings)))
    if tuple(stride) == (1, 1):
        return correlate(*phases[0])
    dx = _empty(*x.shape).zero_()
    for rows, columns in phases:
        dx[:, :, rows.inputs, columns.inputs] = correlate(rows, columns)
    return dx


def byte_input_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Tensor | None:
    """`input_gradient` on operands rounded to bytes. None for a grouped layer, or values that bytes hold badly."""
    _check(x, weight, groups, grad)
    shape = _layer_shape(x, weight, stride, padding, dilation, groups)
    if grad.shape != (shape.batch, shape.out_channels, shape.rows.output, shape.columns.output):
        raise RuntimeError(f"adder layer: a gradient of shape {tuple(grad.shape)} does not fit the layer")
    dx, done = _empty(*x.shape), torch.zeros((), dtype=torch.int32, device="cpu")
    _call("adderctl_byte_input_gradient", shape, *map(_channels_last, (grad, weight, x)), dx, done)
    return dx if done else None
