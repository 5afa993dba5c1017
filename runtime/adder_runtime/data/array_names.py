"""Which arrays of an .npz file are a split's inputs, and which its labels: x_train, trainX, audio_test, y_val."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from adder_runtime.data.names import ROLES, Role, is_numeral, role_of, words_of
from adder_runtime.errors import InputError, MissingSplitError
from adder_runtime.signature import Runnable
from adder_runtime.text import format_list

_INPUT_WORDS = ("images", "image", "imgs", "x", "data", "inputs", "input", "features", "arr0")
_LABEL_WORDS = ("labels", "label", "y", "targets", "target", "masks", "mask", "arr1")
_NAME_WORDS = ("classnames", "classes", "labelnames", "targetnames")
_STUCK_TOGETHER = re.compile("^([xy])(train|test|val|valid)$|^(train|test|val|valid)([xy]|images|labels|data)$")

_Group = Mapping[str, str]
"""One split's keys, by what is left of them without the split's name."""


@dataclass(frozen=True)
class Choice:
    """`inputs` has a key for each of a model's inputs, in their order."""

    role: Role | None
    inputs: list[str]
    labels: str | None


def choose(path: Path, keys: Sequence[str], split: str, need_labels: bool, model: Runnable | None) -> Choice:
    names = [spec.name for spec in model.inputs] if model else None
    if "arr_2" in keys or ("arr_0" in keys and len(names or ()) > 1):
        raise InputError(
            f"the arrays in {path} have no names, so which is which is unknown: "
            "save them as np.savez(file, x_train=..., y_train=..., x_test=..., y_test=...)"
        )
    groups = _groups(keys)
    shared = [spec.name for spec in model.inputs if not model.holds_samples(spec)] if model else []
    label_words = (*_LABEL_WORDS, *(_plain(spec.name) for spec in (model.outputs[:1] if model else ())))
    found: dict[Role | None, Choice] = {}
    for role, group in groups.items():
        everywhere = {word: key for word, key in groups.get(None, {}).items() if word in map(_plain, shared)}
        if inputs := _inputs(everywhere | group, names):
            labels = _first({word: key for word, key in group.items() if key not in inputs}, label_words)
            found[role] = Choice(role, inputs, labels)
    if None in found and len(found) > 1:  # x beside x_test is the training split
        plain = found.pop(None)
        found.setdefault("train", Choice("train", plain.inputs, plain.labels))
    choices = [found[role] for role in (*ROLES[split], None) if role in found]
    if choice := next((one for one in choices if one.labels), None if need_labels else next(iter(choices), None)):
        return choice
    wanted = f"images and labels, or x_{split} and y_{split}" if need_labels else f"x_{split}, or just x"
    if names and len(names) > 1:
        wanted = f"after the model's inputs, {format_list([f'{name}_{split}' for name in names])}"
    sound = any(one.labels or not need_labels for one in found.values())
    raise (MissingSplitError if sound else InputError)(
        f"{path} needs arrays called {wanted}, but has: {format_list(keys, 20)}"
    )


def class_names_key(keys: Sequence[str]) -> str | None:
    return _first(_groups(keys).get(None, {}), _NAME_WORDS)


def training_labels_key(keys: Sequence[str]) -> str | None:
    groups = _groups(keys)
    return _first(groups.get("train", {}), _LABEL_WORDS) or _first(groups.get(None, {}), _LABEL_WORDS)


def _groups(keys: Sequence[str]) -> dict[Role | None, dict[str, str]]:
    groups: dict[Role | None, dict[str, str]] = {}
    for key in keys:
        words = words_of(_STUCK_TOGETHER.sub(r"\1\3 \2\4", key)).split()
        role = next(filter(None, map(role_of, words)), None)
        rest = [word for word in words if not (role and (role_of(word) or word == "set"))]
        groups.setdefault(role, {}).setdefault("".join(rest), key)
    return groups


def _inputs(group: _Group, names: Sequence[str] | None) -> list[str]:
    """By the model's names; else x, or x1, x2 and so on in order; else the array called after the split alone."""
    by_name = [_first(group, (_plain(name), f"x{_plain(name)}")) for name in names or ()]
    if by_name and None not in by_name:
        return [key for key in by_name if key]
    numbered = sorted(
        (word for word in group if word[:1] == "x" and is_numeral(word[1:] or "0")), key=lambda w: (len(w), w)
    )
    if len(numbered) > 1 and (len(names) == len(numbered) if names else "x" not in numbered):
        return [group[word] for word in numbered]
    if len(names or ()) > 1:
        return [by_name[0] or group["x"], *filter(None, by_name[1:])] if "x" in group and all(by_name[1:]) else []
    if key := _first(group, _INPUT_WORDS):
        return [key]
    return [group[""]] if "" in group else []


def _first(group: _Group, words: Sequence[str]) -> str | None:
    return next((group[word] for word in words if word in group), None)


def _plain(name: str) -> str:
    return words_of(name).replace(" ", "")
