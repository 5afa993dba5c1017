"""Turning a CNN into an AdderNet: with data, one that keeps what the CNN has learned; without, one to train afresh."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.conversion.dataflow import WEIGHTED, Dataflow, trace_dataflow
from adder.conversion.layerwise import transfer
from adder.conversion.modules import (
    CONVERTIBLE,
    FeatureNorm,
    Normalised,
    adder_like,
    can_trim,
    convert_like,
    is_converted,
    norm_after,
    replace_modules,
)
from adder.conversion.report import Conversion
from adder.conversion.samples import Samples
from adder.errors import ArgumentError
from adder.modes import unwrapped

__all__ = ["Conversion", "FeatureNorm", "Normalised", "convert"]

_converted_kinds: ContextVar[tuple[type[nn.Module], ...]] = ContextVar("converted_kinds", default=CONVERTIBLE)


def _print_report(conversion: Conversion) -> None:
    print(conversion, file=sys.stderr)


def _print_progress(done: int, layers: int) -> None:
    print(
        f"converting: layer {done} of {layers}",
        end="\r" if sys.stderr.isatty() and done < layers else "\n",
        file=sys.stderr,
    )


def convert[Model: nn.Module](
    model: Model,
    data: Iterable[Any] | None = None,
    *,
    like: Mapping[str, Tensor] | None = None,
    remove: float = 0.75,
    keep_first: bool = True,
    keep_last: bool = True,
    keep: Iterable[str] = (),
    drop: Iterable[str] = (),
    stem: int | None = None,
    eta: float | None = DEFAULT_ETA,
    report: Callable[[Conversion], object] | None = _print_report,
    progress: Callable[[int, int], object] | None = None,
) -> Model:
    """Replace the model's convolutions and linear layers with adder layers, in place, and return it.

    With `data`, which is batches of inputs, the model keeps what it has learned. Layers that would cost much accuracy
    for little work are then left, as far as `remove`, a share of the multiplications, allows. `drop` names residual
    blocks to take out, whose work the blocks before them take over. `stem` narrows the window of a first layer,
    which goes on multiplying, to that side. Without `data`, each new layer starts from fresh weights. `like` is the
    state dict of this CNN as converted with data, which is restored.

    A layer gets batch norm unless its output already goes straight into one. `keep` names more modules to leave, with
    all inside them. `report` is told what was done, and `progress` how many of how many layers are done; by default
    both are printed. Make the optimizer afterwards.
    """
    if like is not None:
        if data is not None or not is_converted(like):
            raise ArgumentError("like takes the state dict of a network that was converted with data, and no data")
        return _restore(model, like, eta)
    if not 0 <= remove <= 1:
        raise ArgumentError(f"remove is a share from 0 to 1, not {remove}")
    if data is not None and unwrapped(model) is not model:
        options: Any = {"remove": remove, "keep_first": keep_first, "keep_last": keep_last, "keep": keep, "eta": eta}
        convert(unwrapped(model), data, drop=drop, stem=stem, report=report, progress=progress, **options)
        return model
    if isinstance(model, WEIGHTED):
        raise ArgumentError("convert takes a network, not a single layer: use AdderConv2d or AdderLinear")
    names = [name for name, _ in model.named_modules(remove_duplicate=False)]
    roots, dropped = _modules_named("keep", keep, names), _modules_named("drop", drop, names)
    if (dropped or stem) and data is None:
        raise ArgumentError("drop and stem need data, to fit what remains")
    flow = trace_dataflow(model)
    reasons = {
        **dict.fromkeys(flow.last if keep_last else (), "a last layer"),
        **dict.fromkeys(flow.first if keep_first else (), "a first layer"),
        **{name: "as asked" for name in names if _is_within(name, roots)},
    }
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    conversion = Conversion(dropped=dropped, traced=flow.complete)
    shared = set()
    for name, layer in model.named_modules():
        if name in flow.read_directly or any(owners[id(each)] > 1 for each in layer.parameters(recurse=False)):
            shared.add(name)
        if isinstance(layer, WEIGHTED) and not isinstance(layer, AdderLayer) and not _is_within(name, dropped):
            if reason := reasons.get(name) or _obstacle(name, layer, flow, name in shared):
                conversion.left[name] = reason
            else:
                conversion.converted.append(name)
    if stem is not None:
        stems = flow.first.intersection(conversion.left) - shared
        conversion.trimmed = {
            name: stem for name in sorted(stems) if stem > 0 and can_trim(model.get_submodule(name), stem)
        }
        if not conversion.trimmed:
            raise ArgumentError(f"the model has no padded first convolution whose window can be narrowed to {stem}")
    if data is None:
        _start_afresh(model, conversion, flow, eta)
    else:
        cnn = deepcopy(model).float().eval().requires_grad_(False)
        if not conversion.converted and not conversion.left:
            raise ArgumentError("the model has no convolution or linear layer to convert")
        samples = Samples(data, cnn)
        progress = progress or (_print_progress if report is _print_report else lambda *_: None)
        fixed = shared | flow.last | {name for name, reason in reasons.items() if reason == "as asked"}
        with torch.random.fork_rng([]):
            _restore(model, transfer(cnn, samples, conversion, fixed, eta, remove, progress).state_dict(), eta)
    if report:
        report(conversion)
    return model


def _modules_named(option: str, given: Iterable[str], names: list[str]) -> list[str]:
    roots = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    if unknown := set(roots).difference(names):
        raise ArgumentError(f"{option} names modules that the model does not have: {', '.join(sorted(unknown))}")
    return [root for root in roots if not _is_within(root, set(roots) - {root})]


def _is_within(name: str, roots: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{root}.") for root in roots)


def _restore[Model: nn.Module](model: Model, state: Mapping[str, Tensor], eta: float | None) -> Model:
    convert_like(model, state, eta)
    model.load_state_dict(state)
    return model


@contextmanager
def as_in_format_1() -> Iterator[None]:
    """A factory that calls `convert` then builds what it did for a checkpoint of that format: 1-D layers are left."""
    token = _converted_kinds.set((nn.Conv2d, nn.Linear))
    try:
        yield
    finally:
        _converted_kinds.reset(token)


def _obstacle(name: str, layer: nn.Module, flow: Dataflow, shared: bool) -> str | None:
    if type(layer) not in _converted_kinds.get():
        return f"a {type(layer).__name__} has no adder counterpart"
    if shared:
        return "its weights are also used elsewhere"
    if flow.complete and not flow.calls[name]:
        return "the forward pass does not call it directly"
    if flow.calls[name] > 1 and not flow.is_normalised(name):
        return "it is called several times, and one added batch norm cannot serve them all"
    return None


def _start_afresh(model: nn.Module, conversion: Conversion, flow: Dataflow, eta: float | None) -> None:
    replacements = {}
    for name in conversion.converted:
        layer = model.get_submodule(name)
        replacements[layer] = adder_like(layer, eta, bias=layer.bias is not None)
        if not flow.is_normalised(name):
            replacements[layer] = Normalised(replacements[layer], norm_after(layer))
            conversion.given_batch_norm.append(name)
    replace_modules(model, replacements)
