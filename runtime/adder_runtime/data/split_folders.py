"""Which folders of a dataset are its splits."""

from pathlib import Path

from adder_runtime.data import class_folders, label_tables
from adder_runtime.data.class_folders import is_among
from adder_runtime.data.listing import loose_pictures, picture_folders
from adder_runtime.data.names import (
    Role,
    is_numeral,
    role_of,
    says_no_class,
    without_role,
)
from adder_runtime.errors import InputError
from adder_runtime.text import format_list

Divided = dict[Role, dict[Path, str]]
"""For each split, the class of each folder."""


def find(top: Path, notes: list[str]) -> dict[Role | None, Path]:
    """The folder of each split, or none where the folders in `top` are classes."""
    inside = picture_folders(top)
    named = {folder: role for folder in inside if (role := role_of(folder.name))}
    if not named and len(paired := _splits_in_names(top)) > 1:  # Train_Signs and Test_Signs
        named = {folder: role for role, folders in paired.items() for folder in folders}
    others = [folder for folder in inside if folder not in named]
    if not named or (len(set(named.values())) == 1 and _are_classes(list(named), others)):
        return {}
    splits: dict[Role | None, Path] = {}
    for folder, role in named.items():
        if role in splits:
            raise InputError(
                f"both {splits[role]} and {folder} could be the {role} split: merge them, or move one away"
            )
        splits[role] = folder
    notes += [f"Left out, being no split: {folder}" for folder in others]
    return {role: _inside_own_name(folder) for role, folder in splits.items()}


def of_each_class(top: Path) -> Divided:
    """Where each class has its own splits, as in cat/train or train_cat. Empty for any other layout."""
    found = _checked(top, _splits_in_names(top))
    splits_at_the_top = len({role_of(folder.name) for folder in picture_folders(top)} - {None}) > 1
    return found if found or splits_at_the_top else _checked(top, _splits_inside_classes(top))


def _checked(top: Path, found: Divided) -> Divided:
    names = sorted(set(found.get("train", {}).values()))
    if len(found) < 2 or len(names) < 2:
        return {}
    divided = {folder.relative_to(top).parts[0] for folders in found.values() for folder in folders}
    for folder in picture_folders(top):
        if folder.name not in divided and not says_no_class(folder.name):
            raise InputError(f"the classes in {top} are divided into splits, but {folder} is not: divide or move it")
    if all(map(class_folders.groups_in, found["train"])):
        raise InputError(
            f"{top} seems to hold several datasets, each with splits and classes of its own: {format_list(names)}. "
            "Give each its own folder, and name one"
        )
    return found


def _are_classes(named: list[Path], others: list[Path]) -> bool:
    """Whether folders named like one split are classes, as vehicles have a "train". A toss-up is refused."""
    others = [folder for folder in others if not says_no_class(folder.name)]
    folder, inside = named[0], picture_folders(_inside_own_name(named[0]))
    if not others:
        return len(named) > 1 and not inside
    if not any(is_among(one, [other.name for other in others]) for one in inside):
        could_be_a_noun = folder.name.lower() in ("train", "training") or not role_of(folder.name, prefixed=False)
        if could_be_a_noun and not label_tables.find(folder.parent, role_of(folder.name)):
            if loose_pictures(folder) or len(inside) < 2:
                return True
            if class_folders.is_series(inside) or (len(others) > 1 and all(map(picture_folders, others))):
                return True
    raise InputError(
        f"{folder} is named like a split, but lies beside {format_list([one.name for one in others])}, which could be "
        "classes. If it is a class, rename it; if not, put the class folders into train/ and test/, or name it itself"
    )


def _splits_in_names(top: Path) -> Divided:
    """train_cats, test_cats, train_dogs and so on: folders that differ only in the split that they name."""
    named = {folder: without_role(folder.name) for folder in picture_folders(top)}
    trained = {rest for role, rest in named.values() if role == "train"}
    found: Divided = {}
    for folder, (role, rest) in named.items():
        if role and rest in trained and rest and not is_numeral(rest) and not says_no_class(rest):
            found.setdefault(role, {})[folder] = rest
    return found


def _splits_inside_classes(top: Path) -> Divided:
    """cat/train, cat/test, dog/train and so on."""
    found: Divided = {}
    for folder, name in class_folders.find(top, (), []).items():
        splits = {inside: role for inside in picture_folders(folder) if (role := role_of(inside.name))}
        if len(splits) == len(picture_folders(folder)) > 0 and not loose_pictures(folder):
            for inside, role in splits.items():
                found.setdefault(role, {})[inside] = name
    return found


def _inside_own_name(folder: Path) -> Path:
    """train/train/cat and train/images/cat, as archives unpack."""
    role = role_of(folder.name)
    while len(inside := picture_folders(folder)) == 1 and not loose_pictures(folder):
        name = inside[0].name
        if role_of(name) != role and not (says_no_class(name) and picture_folders(inside[0])):
            break
        folder = inside[0]
    return folder
