"""Folders of pictures: the files and classes of one split, from the folders and any tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from adder_runtime.data import class_folders, label_tables, split_folders
from adder_runtime.data.class_folders import first_against, is_among
from adder_runtime.data.dataset import FolderDataset
from adder_runtime.data.listing import loose_pictures, picture_folders, walk_pictures
from adder_runtime.data.names import (
    ROLES,
    Role,
    extended,
    is_container,
    numbers_by_name,
    role_of,
    says_no_class,
)
from adder_runtime.errors import InputError, MissingSplitError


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
    for role, part in parts.items():
        # Calibration reads the training split and no labels, so there any folders will do.
        if (need_labels or split == "test") and min(numbers_by_name(part.class_names, known), default=0) < 0:
            class_folders.refuse_nested_datasets(part.class_folders)
            class_folders.refuse_two_levels([] if role else list(part.class_folders))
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
        files = sorted(walk_pictures(part.folder))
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
        if role_of(only.name) or is_among(only, known) or not picture_folders(only):
            break
        if loose_pictures(only) and len(picture_folders(only)) < 2:
            break
        folder = only
    return folder


def _find_parts(top: Path, known: Sequence[str], notes: list[str]) -> _Parts:
    if divided := split_folders.of_each_class(top):
        return {role: _Part(top, classes) for role, classes in divided.items()}
    folders = split_folders.find(top, notes) or {None: top}
    parts = {role: _Part(folder, class_folders.find(folder, known, notes)) for role, folder in folders.items()}
    trained = list(known)
    if "train" in parts and _names_classes(parts["train"], "train", (), known):
        trained += parts["train"].class_names
    unclear = {role: part.folder for role, part in parts.items() if not _names_classes(part, role, trained, known)}
    rows = label_tables.read(top, unclear, notes) if unclear else {}
    for role, folder in unclear.items():
        if (
            rows
            or all(says_no_class(one.name) for one in parts[role].class_folders)
            or len(parts[role].class_names) < 2
        ):
            parts[role] = _Part(folder)
    rows = rows or _table_beside_folders(top, parts, known, notes)
    if rows:
        parts.pop(None, None)
    return parts | {role: _Part(top, rows=classes) for role, classes in rows.items()}


def _table_beside_folders(top: Path, parts: _Parts, known: Sequence[str], notes: list[str]) -> label_tables.Rows:
    """What a table adds to class folders: the splits, or the classes where the folders only group the pictures."""
    parts, own_notes = {role: part for role, part in parts.items() if part.class_folders}, list[str]()
    try:
        rows = label_tables.read(top, {role: part.folder for role, part in parts.items()}, own_notes, only_named=True)
    except InputError:  # the folders need no table
        return {}
    in_folders = {
        file: name
        for part in (parts.values() if rows else ())
        for file, name in replace(part, folder=top).classes_by_file().items()
    }
    in_table = {file: label for split in rows.values() for file, label in split.items() if file in in_folders}
    names = sorted(set(in_folders.values()))
    if min(numbers_by_name(names, known), default=0) < 0 and (file := first_against(in_folders, in_table)):
        unrelated = max(numbers_by_name(names, sorted(set(in_table.values())))) < 0
        if unrelated and any(map(label_tables.says_labels, label_tables.find(top))):
            notes += own_notes
            return rows
        raise InputError(
            f"{top / file} is in the class folder {in_folders[file]}, but a table labels it {in_table[file]!r}: "
            "move the table away, or the pictures out of their class folders"
        )
    if None not in parts or len(rows) < 2 or len(in_table) < len(in_folders):
        return {}
    return {role: {file: in_folders[file] for file in split if file in in_folders} for role, split in rows.items()}


def _names_classes(part: _Part, role: Role | None, trained: Sequence[str], known: Sequence[str]) -> bool:
    """False for loose pictures, and for folders that only hold them, such as test/unknown and images."""
    folders = list(part.class_folders)
    if role in ("test", "val") and trained and len(folders) == 1:
        return is_among(folders[0], list(dict.fromkeys(trained)))
    unknown = [folder.name for folder in folders if not is_among(folder, known)]
    return not any(map(is_container, unknown)) and sum(map(says_no_class, unknown)) < len(folders)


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
