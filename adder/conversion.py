"""Turning a CNN into an AdderNet that is ready to train."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor, nn

from adder.adaptive_rate import DEFAULT_ETA, AdderLayer
from adder.dataflow import WEIGHTED, Dataflow, trace_dataflow
from adder.layers import AdderConv2d, AdderLinear
from adder_runtime.text import printable

Model = TypeVar("Model", bound=nn.Module)

_CONV_SETTINGS = (
    "in_channels",
    "out_channels",
    "kernel_size",
    "stride",
    "padding",
    "dilation",
    "groups",
    "padding_mode",
)
_SETTINGS = (*_CONV_SETTINGS, "in_features", "out_features")


@dataclass
class Conversion:
    """What `convert` did, by layer name. `left` gives the reason for each layer that still multiplies."""

    converted: list[str] = field(default_factory=list)
    given_batch_norm: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    traced: bool = True

    def __str__(self) -> str:
        lines = [f"adder layers: {len(self.converted)} converted, with new weights; {len(self.left)} left"]
        for name in self.converted:
            lines.append(f"  {name}: converted" + (", batch norm added" if name in self.given_batch_norm else ""))
        lines += [f"  {name}: left, {reason}" for name, reason in self.left.items()]
        if not self.traced:
            lines.append("The forward pass could not be traced in full, so first and last mean as defined.")
        return "\n".join(map(printable, lines))


class Normalised(nn.Sequential):
    """An adder layer and its new batch norm. It shows the layer's settings, which a forward pass may read."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self[0], name) if name in _SETTINGS else super().__getattr__(name)


class FeatureNorm(nn.BatchNorm1d):
    """Batch norm over the last axis, where a linear layer puts its features."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 2:
            return super().forward(input)
        return super().forward(input.reshape(-1, self.num_features)).reshape(input.shape)


def _print_report(conversion: Conversion) -> None:
    print(conversion, file=sys.stderr)


def convert(
    model: Model,
    *,
    keep_first: bool = True,
    keep_last: bool = True,
    keep: Iterable[str] = (),
    eta: float | None = DEFAULT_ETA,
    report: Callable[[Conversion], object] | None = _print_report,
) -> Model:
    """Replace the model's `nn.Conv2d` and `nn.Linear` layers with adder layers, in place, and return it.

    Each new layer starts from fresh weights, and gets batch norm unless its output already goes straight into one.
    `keep` names more modules to leave, with all inside them. `report` is told what was done; by default it is printed.
    Make the optimizer afterwards.
    """
    if isinstance(model, WEIGHTED):
        raise ValueError("convert takes a network, not a single layer: use AdderConv2d or AdderLinear")
    places = list(model.named_modules(remove_duplicate=False))
    kept = [keep] if isinstance(keep, str) else list(keep)
    if unknown := set(kept).difference(name for name, _ in places):
        raise ValueError(f"keep names modules that the model does not have: {', '.join(sorted(unknown))}")
    flow = trace_dataflow(model)
    reasons = {
        **dict.fromkeys(flow.last if keep_last else (), "a last layer"),
        **dict.fromkeys(flow.first if keep_first else (), "a first layer"),
        **{name: "as asked" for name, _ in places if any(f"{name}.".startswith(f"{root}.") for root in kept)},
    }
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    conversion = Conversion(traced=flow.complete)
    replacements = {}
    for name, layer in model.named_modules():
        if not isinstance(layer, WEIGHTED) or isinstance(layer, AdderLayer):
            continue
        if reason := reasons.get(name) or _obstacle(name, layer, flow, owners):
            conversion.left[name] = reason
            continue
        replacements[layer] = _counterpart(layer, eta, add_norm=not flow.is_normalised(name)).train(layer.training)
        conversion.converted.append(name)
        if not flow.is_normalised(name):
            conversion.given_batch_norm.append(name)
    for name, module in places:
        if module in replacements:
            model.set_submodule(name, replacements[module])
    if report:
        report(conversion)
    return model


def _obstacle(name: str, layer: nn.Module, flow: Dataflow, owners: Counter[int]) -> str | None:
    if type(layer) not in (nn.Conv2d, nn.Linear):
        return f"a {type(layer).__name__} has no adder counterpart"
    if name in flow.read_directly or owners[id(layer.weight)] > 1:
        return "its weights are also used elsewhere"
    if flow.complete and not flow.calls[name]:
        return "the forward pass does not call it directly"
    if flow.calls[name] > 1 and not flow.is_normalised(name):
        return "it is called several times, and one added batch norm cannot serve them all"
    return None


def _counterpart(layer: Any, eta: float | None, add_norm: bool) -> nn.Module:
    placement = {"device": layer.weight.device, "dtype": layer.weight.dtype}
    options = {"bias": layer.bias is not None, "eta": eta, **placement}
    if isinstance(layer, nn.Linear):
        linear = AdderLinear(layer.in_features, layer.out_features, **options)
        return Normalised(linear, FeatureNorm(layer.out_features, **placement)) if add_norm else linear
    conv = AdderConv2d(**{name: getattr(layer, name) for name in _CONV_SETTINGS}, **options)
    return Normalised(conv, nn.BatchNorm2d(layer.out_channels, **placement)) if add_norm else conv
