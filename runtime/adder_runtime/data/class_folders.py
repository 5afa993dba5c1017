"""Whether the folders in a dataset are really its classes. What could as well be something else is refused."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from adder_runtime.data.listing import loose_pictures, picture_folders
from adder_runtime.data.names import is_container, is_unlabelled, loosely, numbers_by_name, role_of, usual_spellings
from adder_runtime.errors import InputError
from adder_runtime.text import format_list


def find(folder: Path, known: Sequence[str], notes: list[str]) -> dict[Path, str]:
    """The class of each folder inside. `known` are a model's classes."""
    # macOS may store an accent apart from its letter.
    names = {inside: unicodedata.normalize("NFC", inside.name) for inside in picture_folders(folder)}
    unlabelled = [inside for inside, name in names.items() if is_unlabelled(name) and not is_among(inside, known)]
    if 0 < len(unlabelled) < len(names) - 1:
        notes += [f"Left out, being no class: {inside}" for inside in unlabelled]
        names = {inside: name for inside, name in names.items() if inside not in unlabelled}
    spelling = usual_spellings(list(names.values()))
    return {inside: name if name in known else spelling[name] for inside, name in names.items()}


def is_among(folder: Path, names: Sequence[str]) -> bool:
    return numbers_by_name([folder.name], names)[0] >= 0


def is_series(folders: Iterable[Path]) -> bool:
    """Whether these are called 2019 and 2020, or day1 and day2."""
    names = [folder.name for folder in folders]
    stems = {re.sub(r"[\W\d_]", "", name.casefold()) for name in names}
    return all(re.match("(19|20)[0-9]{2}", name) for name in names) or (len(stems) == 1 and stems != {""})


def groups_in(folder: Path) -> list[Path]:
    """The subfolders that could be classes: two or more that hold all of the pictures, and are no series."""
    inside = picture_folders(folder)
    if not inside or loose_pictures(folder):
        return []
    if len(inside) == 1:
        return groups_in(inside[0])
    return [] if is_series(inside) else inside


def refuse_nested_datasets(classes: Mapping[Path, str]) -> None:
    """Archives often hold a second copy of themselves, and a project's folder holds its data beside its plots."""
    names = set(map(loosely, classes.values()))
    for folder, name in classes.items():
        inside = [one.name for one in picture_folders(folder)]
        alike = (names - {loosely(name)}) & set(map(loosely, inside))
        copies = len(alike) > 1 and (not loose_pictures(folder) or len(alike) == len(names) - 1)
        divided = len({role_of(one, prefixed=False) for one in inside} - {None}) > 1
        if copies or divided or (is_container(name) and groups_in(folder)):
            raise InputError(
                f"{folder} lies among the classes, but seems to be a dataset of its own, with {format_list(inside, 4)} "
                "in it: name that folder itself, or move it away"
            )


def refuse_two_levels(folders: Sequence[Path]) -> None:
    """Splits that are called tr and te, or fold1 and fold2, show in having the same folders inside."""
    groups = {folder: {loosely(one.name) for one in groups_in(folder)} for folder in folders}
    alike = [folder for folder in folders if groups[folder]]
    shared = (
        sorted(set.intersection(*(groups[folder] for folder in alike))) if 2 * len(alike) >= len(folders) > 0 else []
    )
    if len(alike) > 1 and len(shared) > 1 and (len(shared) >= len(alike) or is_series(alike)):
        raise InputError(
            f"the classes in {folders[0].parent} could be {format_list([one.name for one in alike], 4)}, or "
            f"{format_list(shared, 4)}, which each of those holds. If the first are splits, call them train and test; "
            "if they are the classes, move them into a folder called train"
        )


def first_against(in_folders: Mapping[str, str], in_table: Mapping[str, str]) -> str | None:
    """A file on which the two disagree. A table may call the folders' classes otherwise, or divide them further."""
    names = set(map(loosely, in_folders.values()))
    folders_of: dict[str, set[str]] = defaultdict(set)
    labels_of: dict[str, set[str]] = defaultdict(set)
    for file, label in in_table.items():
        folders_of[label].add(in_folders[file])
        labels_of[in_folders[file]].add(label)
    for file, label in in_table.items():
        mixed = len(labels_of[in_folders[file]]) > 1 and (loosely(label) in names or len(folders_of[label]) > 1)
        if mixed and loosely(label) != loosely(in_folders[file]):
            return file
    return None
