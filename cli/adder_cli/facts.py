"""Results in words, for the terminal and the report alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from adder_cli.output import Lines
from adder_runtime.data import seen
from adder_runtime.metadata import ModelInfo
from adder_runtime.text import format_bytes, format_count, format_list

if TYPE_CHECKING:
    from adder_export.summary import LayerSummary

Facts = dict[str, object]

LAYER_COLUMNS = ("layer", "operator", "output", ">bits", ">adds", ">mults", ">bytes", "fast", "fused")


def info_facts(info: ModelInfo) -> Facts:
    facts: Facts = {"input": info.input_format}
    if preprocess := info.preprocess:
        mean, std = (", ".join(f"{value:.4g}" for value in values) for values in (preprocess.mean, preprocess.std))
        crop = f", the central {preprocess.crop_fraction:.1%} of a picture" if preprocess.crop_fraction < 1 else ""
        facts["input"] = (
            f"{_shape(preprocess.size)} {'grey' if preprocess.channels == 1 else 'RGB'}{crop}, as {info.input_format}"
        ) + " in BGR order" * info.bgr
        facts["normalisation"] = f"mean {mean}; std {std}"
    facts["classes"] = format_list(info.class_names) if info.class_names else "unnamed"
    for key, value in (info.provenance or {}).items():
        if key == seen.KEY:
            value = f"{sum(record['samples'] for record in value):,} samples"
        facts.setdefault(key.replace("_", " "), None if value is None else _in_words(value))
    return facts


def layer_totals(layers: Sequence[LayerSummary]) -> dict[str, int | None]:
    """A layer with no count has a free size or a loop, which makes the totals unknown."""
    unknown = any(layer.additions is None for layer in layers)
    keys = ("additions", "multiplications")
    return {key: None if unknown else sum(getattr(layer, key) or 0 for layer in layers) for key in keys}


def total_facts(layers: Sequence[LayerSummary], file_bytes: int) -> Facts:
    counts = {key: total and f"{format_count(total)} a sample" for key, total in layer_totals(layers).items()}
    return {"size": format_bytes(file_bytes), **counts}


def float_facts(reasons: Iterable[tuple[str, str | None]]) -> Facts:
    """From pairs of a node's name and why it works in float."""
    names: dict[str, list[str]] = {}
    for name, reason in reasons:
        if reason:
            names.setdefault(reason, []).append(name)
    return {"in float": Lines(f"{format_list(group)}: {reason}" for reason, group in names.items()) or None}


def layer_row(layer: LayerSummary) -> tuple[object, ...]:
    return (
        layer.name,
        layer.operator,
        _shape(layer.output_shape[1:]),
        layer.bits if layer.weight_shape else None,
        format_count(layer.additions) if layer.additions else None,
        format_count(layer.multiplications) if layer.multiplications else None,
        format_bytes(layer.bytes) if layer.bytes else None,
        "yes" if layer.fast_path else "no",
        ", ".join(layer.fused),
    )


def _in_words(value: object) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={item}" for name, item in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _shape(sides: Sequence[object] | None) -> str:
    return "x".join(str(side) if isinstance(side, int) else "?" for side in sides or ())
