"""What `export` checks: that the model is sound, and that the file gives its outputs at every size that it takes."""

import contextlib
import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_leaves

from adder.adaptive_rate import AdderLayer
from adder.soundness import check_weights
from adder_export.layer import Array
from adder_export.tracing import Trace
from adder_runtime.errors import CheckError, InputError
from adder_runtime.metadata import ModelInfo
from adder_runtime.session import Session

TOLERANCE = 0.02  # of an output's largest value; a wrong graph is off by far more
# PyTorch rounds each adder output at the size of its large constant, and some networks amplify that. Then the file
# must be about as near the float64 result as PyTorch's float32 is: within this factor.
ROUNDING_ALLOWANCE = 4
CONSTANT = 1e-7  # an output that varies by less than this share of its size ignores the input
LARGEST_PROBE = 1 << 21  # pixels

_FAILURES = (RuntimeError, TypeError, ValueError, AssertionError, IndexError)

Size = tuple[int, ...]


def check_state(model: nn.Module) -> None:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if not tensor.is_floating_point():
            continue
        if isinstance(tensor, nn.Parameter) and tensor.dtype != torch.float32:
            raise InputError(f"only float32 models export, and {name} is {tensor.dtype}: export the float32 original")
        may_be_infinite = not isinstance(tensor, nn.Parameter) and "running_" not in name  # as in a mask
        if tensor.isnan().any() or (tensor.isinf().any() and not may_be_infinite):
            raise InputError(f"the model's {name} holds NaN or infinity")
    check_weights(model)


@dataclass(frozen=True)
class Probe:
    inputs: tuple[Tensor, ...]  # for PyTorch
    feeds: list[Array]  # for the file


class Checker:
    """Use it with the model in eval mode, and without gradients."""

    def __init__(self, model: nn.Module, examples: Sequence[Tensor], info: ModelInfo) -> None:
        self.model, self.examples, self.info = model, [x.detach() for x in examples], info
        self.batched = [x.dim() > 0 and x.shape[:1] == examples[0].shape[:1] for x in examples]
        self.size = tuple(examples[0].shape[2:])
        self.takes_pixels = info.input_format == "uint8-nhwc"
        if self.takes_pixels and (len(self.size) != 2 or examples[0].shape[1] != info.require_preprocess().channels):
            raise InputError("uint8-nhwc needs an NCHW example input with as many channels as the preprocessing has")

    def probe(self, count: int, size: Size | None = None) -> Probe:
        """The example's first sample, and then noise of several kinds, in case the example is all zeros."""
        shapes = self._shapes(count, size or self.size)
        inputs = [
            _varied(x, shape, seed) if is_batch else x
            for seed, (x, shape, is_batch) in enumerate(zip(self.examples, shapes, self.batched, strict=True))
        ]
        feeds = [x.cpu().contiguous().numpy() for x in inputs]
        if self.takes_pixels:
            preprocess = self.info.require_preprocess()
            unit = feeds[0].transpose(0, 2, 3, 1) * preprocess.std + preprocess.mean
            feeds[0] = np.ascontiguousarray(np.rint(255 * unit).clip(0, 255), np.uint8)
            inputs[0] = torch.from_numpy(preprocess.normalize(feeds[0])).to(inputs[0].device)
            feeds[0] = self.info.to_input(feeds[0])
        return Probe(tuple(inputs), feeds)

    def _shapes(self, count: int, size: Size) -> list[Size]:
        """Every input's sides keep their proportion to those of the first."""

        def resized(x: Tensor) -> Size:
            if size == self.size or x.dim() != len(size) + 2:
                return (count, *x.shape[1:])
            sides = zip(x.shape[2:], size, self.size, strict=True)
            return (count, x.shape[1], *(math.ceil(side * new / old) for side, new, old in sides))

        return [resized(x) if batch else tuple(x.shape) for x, batch in zip(self.examples, self.batched, strict=True)]

    def check_model(self) -> None:
        probe = self.probe(4)
        try:
            outputs = [y for y in _outputs(self.model, probe.inputs) if y.dtype.kind == "f" and y.size]
        except _FAILURES as error:
            raise InputError(f"the model does not run on a batch like the example input: {error}") from error
        by_sample = [y.reshape(4, -1) for y in outputs if y.shape[:1] == (4,)]
        # Noise may lie outside what a sound model takes, so one clean sample is enough.
        if any(np.isnan(y).any(1).all() or not np.isfinite(y).any() for y in by_sample):
            raise InputError(f"the model's output is NaN or infinite{self._first_not_finite(probe)}")
        inputs_vary = any(_varies(x) for x, is_batch in zip(probe.feeds, self.batched, strict=True) if is_batch)
        if inputs_vary and by_sample and len(by_sample) == len(outputs) and not any(map(_varies, by_sample)):
            raise InputError(f"the model gives the same output for every input{self._where_signal_ends(probe)}")

    def _module_outputs(self, probe: Probe) -> list[tuple[str, nn.Module, bool, bool]]:
        """For each call of a module, in order: its name, the module, whether its output is finite, and if it varies."""
        names, calls = {module: name for name, module in self.model.named_modules()}, []

        def record(module: nn.Module, _: object, y: object) -> None:
            if isinstance(y, Tensor) and y.dim() and y.numel():
                calls.append((names[module], module, bool(y.isfinite().all()), _varies(y.cpu().numpy())))

        with contextlib.ExitStack() as hooks:
            for module in names:
                hooks.enter_context(module.register_forward_hook(record))
            _outputs(self.model, probe.inputs)
        return calls

    def _first_not_finite(self, probe: Probe) -> str:
        name = next((name for name, _, finite, _ in self._module_outputs(probe) if not finite), "")
        return name and f", from {name} on"

    def _where_signal_ends(self, probe: Probe) -> str:
        calls = self._module_outputs(probe)
        adders = [
            index for index, (_, module, _, varies) in enumerate(calls) if isinstance(module, AdderLayer) and varies
        ]
        if not adders:
            return ""
        name, after = calls[adders[-1]][0], calls[adders[-1] + 1 : adders[-1] + 2]
        if any(isinstance(module, _BatchNorm) for _, module, _, _ in after):
            remedy = "its batch norm does not fit it: train the model, or call adder.refresh_batch_norm"
        else:
            remedy = "its outputs are large and negative, so it needs a batch norm right after it"
        return f". The signal ends after the adder layer {name}; {remedy}"

    def check_file(self, session: Session, trace: Trace, dynamic_size: bool) -> float:
        """The largest error met."""
        cases = [(2, self.size), (1, self.size), *self._other_sizes(trace, dynamic_size)]
        return max(self._compare(session, count, size) for count, size in cases)

    def _other_sizes(self, trace: Trace, dynamic_size: bool) -> Iterator[tuple[int, Size]]:
        """A few ordinary sizes, and for each assumption that tracing made, the nearest sizes that break it."""
        tries = [(count, self.size) for count in (3, 4, 5, *(2**power + 1 for power in range(3, 11)))]
        if dynamic_size and len(self.size) in (1, 2):
            yield 1, tuple(max(side // 2, 1) for side in self.size)
            yield 1, tuple(side + 3 + 2 * axis for axis, side in enumerate(self.size))
            yield 1, (*self.size[:-1], 2 * self.size[-1])
            sides = {*range(2, 34), *(round(2 ** (power / 2)) + odd for power in range(10, 41) for odd in (0, 1))}
            tries += [(2, (side,) * len(self.size)) for side in sides]
            for axis in range(len(self.size)):
                tries += [(2, (*self.size[:axis], side, *self.size[axis + 1 :])) for side in sides]
        tries.sort(key=lambda case: abs(math.log(case[0] * math.prod(case[1]) / (2 * math.prod(self.size)))))
        probed: Counter[str] = Counter()
        for count, size in tries:
            if count * math.prod(size) <= LARGEST_PROBE:
                broken = [name for name in trace.broken_by(self._shapes(count, size)) if probed[name] < 2]
                probed.update(broken)
                if broken:
                    yield count, size

    def _compare(self, session: Session, count: int, size: Size) -> float:
        probe = self.probe(count, size)
        try:
            expected = _outputs(self.model, probe.inputs)
        except _FAILURES:
            return 0.0  # the model itself does not take this size
        where, remedy = "" if count == 2 else f" on a batch of {count}", "so it was not written"
        if size != self.size:
            where, remedy = f" at {'x'.join(map(str, size))}", f"{remedy}: export this model at one fixed size"
        try:
            actual = session.run_all(*probe.feeds)
        except InputError as error:
            raise CheckError(f"the exported model fails{where}, {remedy} ({error.__cause__})") from error
        if [y.shape for y in actual] != [y.shape for y in expected]:
            raise CheckError(f"the exported model's outputs differ in shape from PyTorch's{where}, {remedy}")
        errors = list(map(_distance, actual, expected, strict=True))
        allowed = [TOLERANCE * np.abs(y[np.isfinite(y)].astype(np.float64)).max(initial=0) + 1e-5 for y in expected]
        if not np.less_equal(errors, allowed).all() and (exact := self._in_float64(probe, expected)):
            errors = list(map(_distance, actual, exact, strict=True))
            rounding = np.array(list(map(_distance, expected, exact, strict=True)))
            allowed = np.add(allowed, ROUNDING_ALLOWANCE * rounding).tolist()
        if not np.less_equal(errors, allowed).all():
            raise CheckError(f"the exported model differs from PyTorch by up to {max(errors):.3g}{where}, {remedy}")
        return max(errors, default=0.0)

    def _in_float64(self, probe: Probe, like: list[Array]) -> list[Array] | None:
        try:
            model = copy.deepcopy(self.model).cpu().double()
            exact = _outputs(model, [x.cpu().double() if x.is_floating_point() else x.cpu() for x in probe.inputs])
        except _FAILURES:
            return None  # it makes float32 tensors of its own
        return exact if [y.shape for y in exact] == [y.shape for y in like] else None


def _outputs(model: nn.Module, inputs: Sequence[Tensor]) -> list[Array]:
    return [y.cpu().numpy() for y in tree_leaves(model(*(x.clone() for x in inputs))) if isinstance(y, Tensor)]


def _varied(example: Tensor, shape: Size, seed: int) -> Tensor:
    """Noise takes turns at being white, in large patches, and about the example's own mean and spread."""
    first = example[:1].cpu()
    if first.shape[1:] != shape[1:]:
        first = functional.interpolate(first.double(), shape[2:]).to(first.dtype)
    if not first.is_floating_point():
        return torch.cat([first.roll(shift) for shift in range(shape[0])]).to(example.device)
    samples = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    samples[:1] = first
    if len(shape) in (3, 4) and shape[0] > 2:
        samples[2::3] = functional.interpolate(functional.interpolate(samples[2::3], 3), shape[2:])
    samples[3::3] = first.mean() + samples[3::3] * (first.std(correction=0) or 1)
    return samples.to(example.device)


def _varies(samples: Array) -> bool:
    values = np.nan_to_num(samples.astype(np.float64), posinf=0, neginf=0)
    return bool(np.abs(values - values[0]).max() > CONSTANT * np.abs(values).max())


def _distance(ours: Array, theirs: Array) -> float:
    finite = np.isfinite(theirs)
    return float(np.abs(ours[finite].astype(np.float64) - theirs[finite]).max(initial=0))
