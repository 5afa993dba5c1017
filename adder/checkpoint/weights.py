"""Fitting saved weights to a network."""

import re
from dataclasses import replace

import torch
from torch import Tensor, nn

from adder.adaptive_rate import AdderLayer
from adder.conversion.modules import convert_like, is_converted
from adder.layers import AUTHORS_NAMES
from adder.low_bit_layer import LEVELS_KEY
from adder.models import ARCHITECTURES, LayerKind, create_model
from adder.network import Network
from adder_runtime.data.limits import MAX_CLASSES
from adder_runtime.errors import InputError

MAX_CHANNELS = 1024

Weights = dict[str, Tensor]

# What DataParallel, DistributedDataParallel and torch.compile put in a key.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")


def restore(network: Network, weights: Weights, source: str) -> tuple[Network, nn.Module]:
    """Build `network` with these weights, taking its class count and input channels from them."""
    model = _build(network, weights)
    state = model.state_dict()
    matched, _ = _match(model, weights)
    matrices = [key for key, tensor in state.items() if tensor.dim() > 1]
    resized = network
    for field, keys, axis, limit in (
        ("in_channels", matrices[:1], 1, MAX_CHANNELS),
        ("num_classes", matrices[-1:], 0, MAX_CLASSES),
    ):
        for key in keys:
            count = matched[key].shape[axis] if key in matched and matched[key].dim() > 1 else state[key].shape[axis]
            if count != state[key].shape[axis]:
                if not 0 < count <= limit:
                    raise InputError(f"{source} has {field} = {count:,}, and the limit is {limit:,}")
                resized = replace(resized, **{field: count})  # type: ignore[arg-type]
    if resized != network:
        model = _build(resized, weights)
    _load(model, weights, f"{source} does not fit {network.arch}")
    return resized, model


def registry_match(weights: Weights, layer: LayerKind) -> str | None:
    """The name of the registry's network that has just these keys, shortcut coefficients aside."""
    weights = {key: tensor for key, tensor in weights.items() if not key.endswith(".k")}
    for name in ARCHITECTURES:
        with torch.device("meta"):
            model = create_model(name, layer=layer)
        matched, unused = _match(model, weights)
        if not unused and all(key in matched for key, _ in model.named_parameters()):
            return name
    return None


def _build(network: Network, weights: Weights) -> nn.Module:
    """A converted network is its CNN, with the adder layers that its keys show."""
    if not is_converted(weights):
        return network.build()
    model = replace(network, layer="conv").build()
    convert_like(model, weights | {_WRAPPERS.sub("", key): tensor for key, tensor in weights.items()})
    return model


def _load(model: nn.Module, weights: Weights, complaint: str) -> None:
    state = model.state_dict()
    matched, unused = _match(model, weights)
    missing = [key for key in state if key not in matched and not key.endswith("num_batches_tracked")]
    misshapen = [
        f"{key} ({list(tensor.shape)}, not {list(state[key].shape)})"
        for key, tensor in matched.items()
        if key in state and tensor.shape != state[key].shape
    ]
    problems = [
        f"{what} {keys[0]}" + (f" and {len(keys) - 1} more" if len(keys) > 1 else "")
        for what, keys in (("it lacks", missing), ("it also has", unused), ("it has another shape for", misshapen))
        if keys
    ]
    if problems:
        raise InputError(f"{complaint}: {'; '.join(problems)}")
    try:
        model.load_state_dict(state | matched)
    except RuntimeError as error:
        raise InputError(f"{complaint}: {str(error).splitlines()[-1].strip()}") from error


def _match(model: nn.Module, weights: Weights) -> tuple[Weights, list[str]]:
    """The weights under the model's own keys, and the keys that it has no use for."""
    wanted = model.state_dict()
    if weights.keys() == wanted.keys():
        return weights, []
    weights = {key: tensor for key, tensor in weights.items() if key != "n_averaged"}  # an AveragedModel's count
    saved = {_WRAPPERS.sub("", key): key for key in weights}
    if all(key.startswith("model.") for key in saved) and not all(key.startswith("model.") for key in wanted):
        saved = {key.removeprefix("model."): original for key, original in saved.items()}  # Lightning's habit
    adders = {name for name, module in model.named_modules(remove_duplicate=False) if isinstance(module, AdderLayer)}
    sources = {}
    for key in (*wanted, *(f"{name}.{LEVELS_KEY}".lstrip(".") for name in adders)):
        owner, _, name = key.rpartition(".")
        # One way only: a saved `weight` may be a convolution's, which must not become an `adder` unnoticed.
        aliases = [key.removesuffix(name) + AUTHORS_NAMES[name]] if owner in adders and name in AUTHORS_NAMES else []
        for candidate in (key, *aliases):
            if (plain := _WRAPPERS.sub("", candidate)) in saved:
                sources[key] = saved[plain]
    used = set(sources.values())
    return {key: weights[source] for key, source in sources.items()}, [key for key in weights if key not in used]
