"""Preprocessing and class names, as people type and save them."""

import csv
import json
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from adder_runtime.data import open_dataset
from adder_runtime.errors import InputError
from adder_runtime.preprocess import PRESETS, Preprocess, Preset
from adder_runtime.text import format_bytes

MAX_NAMES_BYTES = 10**7


def find_preset(name: str) -> Preset:
    if preset := PRESETS.get(name.lower().replace("cifar-", "cifar").replace("_", "-")):
        return preset
    raise InputError(f"unknown preprocessing {name!r}; choose from {', '.join(PRESETS)}")


def override_preprocess(
    base: Preprocess | None, channels: int, mean: str | None, std: str | None, size: str | None, crop: float | None
) -> Preprocess:
    """`base` with the values that were given. Without a base, nothing is guessed."""
    if base is None:
        if missing := [name for name, text in (("--mean", mean), ("--std", std), ("--size", size)) if text is None]:
            raise InputError(
                "the checkpoint does not say how its pictures were prepared: "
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


def read_class_names(text: str) -> tuple[str, ...]:
    """From a list with commas, a text file with a name on each line, a JSON list, or a dataset's folder."""
    if os.path.isdir(text):  # noqa: PTH112 - unlike Path's, this accepts a list too long to be a path
        names = list(open_dataset(text, "train").class_names or ())
    elif os.path.isfile(text):  # noqa: PTH113
        names = _read_names(Path(text))
    elif "," in text:
        names = _split(text)
    else:
        raise InputError(f"--class-names {text} is not a file, a folder or a list with commas")
    if not names or not all(names):
        raise InputError(f"--class-names {text} is empty, or has an empty name")
    return tuple(names)


def _read_names(path: Path) -> list[str]:
    if path.stat().st_size > MAX_NAMES_BYTES:
        raise InputError(f"{path} is past the limit of {format_bytes(MAX_NAMES_BYTES)} for class names")
    content = path.read_text("utf-8-sig", errors="replace")
    if "\ufffd" in content or "\0" in content:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8")
    if path.suffix.lower() == ".json":
        with suppress(ValueError, RecursionError):
            if isinstance(names := json.loads(content), list) and all(isinstance(name, str) for name in names):
                return names
        raise InputError(f"{path} must hold a JSON list of names, in label order")
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    if len(lines) == 1:
        return _split(lines[0])
    if path.suffix.lower() != ".csv":
        return lines
    rows = [_split(line) for line in lines]
    if any(len(row) > 1 for row in rows):
        raise InputError(f"{path} has several columns: keep only the one with the names")
    return [name for row in rows for name in row]


def _split(line: str) -> list[str]:
    try:
        row = next(csv.reader([line.strip().rstrip(",")], skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"cannot read the class names: {error}") from error
    return [name.strip() for name in row]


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
