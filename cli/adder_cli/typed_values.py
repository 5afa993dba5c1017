"""Preprocessing and class names, as people type and save them."""

import re
from dataclasses import replace

from adder_runtime.errors import InputError
from adder_runtime.preprocess import PRESETS, Preprocess


def override_preprocess(
    base: Preprocess | None, channels: int, mean: str | None, std: str | None, size: str | None, crop: float | None
) -> Preprocess:
    """`base` with the values that were given. Without a base, nothing is guessed."""
    if base is None:
        if missing := [name for name, text in (("--mean", mean), ("--std", std), ("--size", size)) if text is None]:
            raise InputError(
                "the file does not say how its pictures were prepared: "
                f"give --preprocess ({', '.join(PRESETS)}), or else {' and '.join(missing)}"
            )
        base = Preprocess((0,), (1,), (1, 1))
    return replace(
        base,
        mean=base.mean if mean is None else _per_channel("--mean", mean, channels),
        std=base.std if std is None else _per_channel("--std", std, channels),
        size=base.size if size is None else parse_size(size),
        crop_fraction=base.crop_fraction if crop is None else crop,
    )


def _per_channel(option: str, text: str, channels: int) -> tuple[float, ...]:
    try:
        values = tuple(map(float, re.split(r"[,\s]+", text.strip("()[], "))))
    except ValueError:
        values = ()
    if len(values) not in (1, channels):
        wanted = "one number" if channels == 1 else f"one number, or {channels} with commas between them"
        raise InputError(f"{option} needs {wanted}, with a point for decimals, not {text!r}")
    if max(map(abs, values)) > 1:
        raise InputError(f"{option} applies to pixels from 0 to 1: divide {text} by 255")
    return values * (channels // len(values))


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})(?:\s*[x\u00d7, ]\s*(\d{1,9}))?", text.strip("()[] "), re.IGNORECASE)
    if match is None:
        raise InputError(f"--size is a side, as in 224, or HEIGHTxWIDTH, as in 120x160, not {text!r}")
    return int(match[1]), int(match[2] or match[1])
