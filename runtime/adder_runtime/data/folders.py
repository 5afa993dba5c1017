"""Folders of pictures: which of them are splits, which are classes, and which only wrap the others."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from adder_runtime.data import label_tables
from adder_runtime.data.dataset import FolderDataset
from adder_runtime.data.listing import loose_pictures, picture_folders, walk_pictures
from adder_runtime.data.names import ROLES, Role, extended, is_container, numbers_by_name, role_of, says_no_class
from adder_runtime.errors import InputError, MissingSplitError
from adder_runtime.text import format_list


@dataclass(frozen=True)
class _Part:
    """One split, or all of undivided data. Its classes come from `class_folders`, or from a table's `rows`."""

    folder: Path
    class_folders: Mapping[Path, str] = field(default_factory=dict)
    rows: Mapping[str, str] = field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        return sorted(set(self.class_folders.values())) or label_tables.in_order(set(self.rows.values()))

    def classes_by_file(self) -> Mapping[str, str]:
        return self.rows or {
            file: name
            for folder, name in self.class_folders.items()
            for file in sorted(walk_pictures(folder, f"{folder.relative_to(self.folder).as_posix()}/"))
        }


_Parts = dict[Role | None, _Part]


def read(root: Path, split: str, need_labels: bool = True, known: Sequence[str] = ()) -> FolderDataset:
    """The classes are the training split's, then any others. `known` are a model's, which are never wrappers."""
    top = unwrap(root, known)
    notes: list[str] = []
    parts = _find_parts(top, known, notes)
    present = [role for role in (None, *ROLES[split]) if role in parts]
    role = next((role for role in present if parts[role].class_names), next(iter(present), None))
    if not present or (need_labels and split == "test" and role and not parts[role].class_names):
        other = next((part for part in parts.values() if part.class_names), None)
        if other is None:
            raise _no_classes(next(iter(parts.values())).folder)
        raise MissingSplitError(
            f"{top} has no {split} folder with classes in it: to use other pictures, name {other.folder} itself"
        )
    part = parts[role]
    if not part.class_names:
        files = sorted(walk_pictures(part.folder)) if role else loose_pictures(part.folder)
        if need_labels or not files:
            raise _no_classes(part.folder)
        labels = np.zeros(len(files), np.int64)
        return FolderDataset(
            root=part.folder,
            files=files,
            labels=labels,
            class_names=None,
            labelled=False,
            split=role and split,
            source=str(part.folder),
        )
    if part.class_folders and (loose := loose_pictures(part.folder)):
        notes.append(f"Left out, being in no class folder: {part.folder / loose[0]} ({len(loose)} in all)")
    class_names, label_of = extended(parts.get("train", part).class_names, part.class_names)
    classes = part.classes_by_file()
    return FolderDataset(
        root=part.folder,
        files=list(classes),
        labels=np.array([label_of[name] for name in classes.values()], np.int64),
        class_names=class_names,
        split=role and split,
        source=str(part.folder) + (f", its {role} pictures" if role and part.folder == top else ""),
        notes=tuple(notes),
    )


def unwrap(folder: Path, known: Sequence[str] = ()) -> Path:
    """Step through the single folders that unpacking an archive leaves around a dataset."""
    while len(inside := picture_folders(folder)) == 1 and not label_tables.find(folder):
        only = inside[0]
        if role_of(only.name) or _is_among(only, known) or not picture_folders(only):
            break
        if loose_pictures(only) and len(picture_folders(only)) < 2:
            break
        folder = only
    return folder


def split_folders(top: Path, notes: list[str]) -> dict[Role | None, Path]:
    """The folder of each split, or none where the folders in `top` are classes."""
    inside = picture_folders(top)
    named = {folder: role for folder in inside if (role := role_of(folder.name))}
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


def _find_parts(top: Path, known: Sequence[str], notes: list[str]) -> _Parts:
    folders = split_folders(top, notes)
    if not folders and (parts := _splits_inside_classes(top)):
        return parts
    folders = folders or {None: top}
    parts = {role: _Part(folder, _class_folders(folder)) for role, folder in folders.items()}
    trained = [
        *known,
        *(
            parts["train"].class_names
            if "train" in parts and _names_classes(parts["train"], "train", (), known)
            else ()
        ),
    ]
    unclear = {role: part.folder for role, part in parts.items() if not _names_classes(part, role, trained, known)}
    rows = label_tables.read(top, unclear, notes) if unclear else {}
    for role, folder in unclear.items():
        if rows or len(parts[role].class_folders) < 2:
            parts[role] = _Part(folder)
    if rows:
        parts.pop(None, None)
    return parts | {role: _Part(top, rows=classes) for role, classes in rows.items()}


def _names_classes(part: _Part, role: Role | None, trained: Sequence[str], known: Sequence[str]) -> bool:
    """False for loose pictures, and for folders that only hold them, such as test/unknown and images."""
    folders = list(part.class_folders)
    if role in ("test", "val") and trained and len(folders) == 1:
        return _is_among(folders[0], list(dict.fromkeys(trained)))
    unknown = [folder.name for folder in folders if not _is_among(folder, known)]
    return not any(map(is_container, unknown)) and sum(map(says_no_class, unknown)) < len(folders)


def _are_classes(named: list[Path], others: list[Path]) -> bool:
    """Whether folders named like one split are classes, as vehicles have a "train". A toss-up is refused."""
    others = [folder for folder in others if not says_no_class(folder.name)]
    folder, inside = named[0], picture_folders(_inside_own_name(named[0]))
    if not others:
        return len(named) > 1 and not inside
    if not any(_is_among(one, [other.name for other in others]) for one in inside):
        could_be_a_noun = folder.name.lower() in ("train", "training") or not role_of(folder.name, prefixed=False)
        if could_be_a_noun and not label_tables.find(folder.parent, role_of(folder.name)):
            if loose_pictures(folder) or len(inside) < 2:
                return True
            dated = all(re.match("(19|20)[0-9]{2}", one.name) for one in inside)
            if dated or (len(others) > 1 and all(map(picture_folders, others))):
                return True
    raise InputError(
        f"{folder} is named like a split, but lies beside {format_list([one.name for one in others])}, which could be "
        "classes. If it is a class, rename it; if not, put the class folders into train/ and test/, or name it itself"
    )


def _splits_inside_classes(top: Path) -> _Parts:
    """cat/train, cat/test, dog/train and so on."""
    found: dict[Role, dict[Path, str]] = {}
    undivided = []
    for folder, name in _class_folders(top).items():
        splits = {inside: role for inside in picture_folders(folder) if (role := role_of(inside.name))}
        if splits and len(splits) == len(picture_folders(folder)) and not loose_pictures(folder):
            for inside, role in splits.items():
                found.setdefault(role, {})[inside] = name
        elif not says_no_class(folder.name):
            undivided.append(folder)
    if len(found) < 2 or len(found.get("train", ())) < 2:
        return {}
    if undivided:
        raise InputError(f"the classes in {top} are divided into splits, but {undivided[0]} is not: divide or move it")
    return {role: _Part(top, folders) for role, folders in found.items()}


def _inside_own_name(folder: Path) -> Path:
    """train/train/cat and train/images/cat, as archives unpack."""
    role = role_of(folder.name)
    while len(inside := picture_folders(folder)) == 1 and not loose_pictures(folder):
        name = inside[0].name
        if role_of(name) != role and not (says_no_class(name) and picture_folders(inside[0])):
            break
        folder = inside[0]
    return folder


def _class_folders(folder: Path) -> dict[Path, str]:
    """macOS may store an accent apart from its letter."""
    return {inside: unicodedata.normalize("NFC", inside.name) for inside in picture_folders(folder)}


def _is_among(folder: Path, names: Sequence[str]) -> bool:
    return numbers_by_name([folder.name], names)[0] >= 0


def _no_classes(folder: Path) -> InputError:
    if loose_pictures(folder) or picture_folders(folder):
        return InputError(
            f"the pictures in {folder} have no classes: put them in a folder for each, as in cat/1.jpg, "
            "or list each file and its label in a .csv file"
        )
    return InputError(
        f"{folder} holds no dataset: expected a folder of pictures for each class, "
        "train.npz and test.npz, or the unpacked files of CIFAR or MNIST"
    )
