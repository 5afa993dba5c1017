"""Labels in CSV files: which tables in a dataset hold them, and which picture each row means."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePosixPath

from adder_runtime.data.listing import is_clutter, walk_pictures
from adder_runtime.data.names import Role, is_numeral, loosely, role_of, usual_spellings, words_of
from adder_runtime.data.tables import Table, parse, picture_key
from adder_runtime.errors import InputError

_ANSWERS = re.compile(r"submission|\b(pred(ict(ed|ions?))?|preds|results?|outputs?)\b")

_Index = Mapping[str, list[tuple[Role | None, str]]]
Rows = dict[Role | None, dict[str, str]]
"""For each split, the class of each picture."""


def find(folder: Path, role: Role | None = None) -> list[Path]:
    """The tables in `folder`, or those named for `role`. A model's answers and a sample submission are left out."""
    tables = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".csv", ".tsv") and path.is_file())
    real = (path for path in tables if not is_clutter(path.name) and not _ANSWERS.search(words_of(path.stem)))
    return [path for path in real if role in (None, role_of(path.stem))]


def says_labels(path: Path) -> bool:
    """Whether a table is called train.csv, labels.csv or the like, as against metadata.csv."""
    return bool(role_of(path.stem)) or "label" in path.stem.lower()


def read(top: Path, folders: Mapping[Role | None, Path], notes: list[str], only_named: bool = False) -> Rows:
    """The pictures in `folders` that a table lists, by their paths from `top`.

    With `only_named`, a table counts only if it calls a column label, class or the like.
    """
    roles = {path: role_of(path.stem) for path in find(top)}
    for role, folder in folders.items():
        for place in (place for place in (folder, *folder.parents) if top in place.parents):
            roles |= dict.fromkeys(find(place), role)
    if not roles:
        return {}
    index: dict[str, list[tuple[Role | None, str]]] = defaultdict(list)
    for role, folder in folders.items():
        for file in sorted(walk_pictures(folder, f"{folder.relative_to(top).as_posix()}/".removeprefix("./"))):
            index[picture_key(file)].append((role, file))
    tables = [table for path in roles if (table := parse(path, index)) and (table.names_its_labels or not only_named)]
    found: Rows = defaultdict(dict)
    classes: dict[str, str] = {}
    for table in _with_labels(tables, roles):
        for line, role, file, label in _entries(table, roles[table.path], index, notes):
            if loosely(classes.setdefault(file, label)) != loosely(label):
                raise InputError(f"{table.path}, line {line}: {file} is labelled both {classes[file]!r} and {label!r}")
            found[role][file] = label
    if None in found and len(found) > 1:
        divided = {file for role, rows in found.items() if role for file in rows}
        rest = {file: label for file, label in found.pop(None).items() if file not in divided}
        if rest:
            found["train"] |= rest
    labelled = {None, *found} if found else set()
    unlisted = [
        file for pictures in index.values() for role, file in pictures if role in labelled and file not in classes
    ]
    if unlisted:
        notes.append(f"Left out, having no label in a table: {top / unlisted[0]} ({len(unlisted)} in all)")
    spelling = usual_spellings(classes.values())
    return {role: {file: spelling[classes[file]] for file in sorted(rows)} for role, rows in found.items()}


def in_order(names: Collection[str]) -> list[str]:
    """Numbered classes keep their numbers' order."""
    if all(map(is_numeral, names)):
        return sorted(names, key=int)
    return sorted(names, key=lambda name: (name.casefold(), name))


def _with_labels(tables: list[Table], roles: Mapping[Path, Role | None]) -> list[Table]:
    """Beside the main table, a log, a list of class names or a test's bare list of files can match by accident."""

    def is_beside_the_point(table: Table) -> bool:
        return table.lists_classes and not roles[table.path]

    def rank(table: Table) -> tuple[bool, ...]:
        return not is_beside_the_point(table), table.names_its_labels, roles[table.path] == "train"

    main = max(tables, key=rank, default=None)
    return [
        table
        for table in tables
        if main and (table.names_its_labels or table.header in ([], main.header))
        if not is_beside_the_point(table) or is_beside_the_point(main)
    ]


def _entries(
    table: Table, table_role: Role | None, index: _Index, notes: list[str]
) -> Iterator[tuple[int, Role | None, str, str]]:
    """The line, split, file and label of each row."""
    missing = []
    for entry in table.entries(required=table_role != "test"):
        role = role_of(entry.split) if entry.split else table_role
        if entry.split and not role:
            raise InputError(f"{table.path}, line {entry.line}: the split {entry.split!r} is not train, val or test")
        pictures = _pictures_called(entry.file, role, index)
        if len(pictures) > 1:
            raise InputError(
                f"{table.path}, line {entry.line}: {entry.file!r} could be {pictures[0][1]} or {pictures[1][1]}: "
                "give the path"
            )
        if pictures:
            yield entry.line, role or pictures[0][0], pictures[0][1], entry.label
        else:
            missing.append(entry.line)
    if missing:
        notes.append(f"Left out, naming no picture: {table.path}, line {missing[0]} ({len(missing)} in all)")


def _pictures_called(named: str, role: Role | None, index: _Index) -> list[tuple[Role | None, str]]:
    pictures = index.get(picture_key(named), [])
    if len(pictures) < 2:
        return pictures
    path = PurePosixPath(named.replace("\\", "/").casefold())
    role = role or next(filter(None, map(role_of, reversed(path.parent.parts))), None)
    for fits in (
        lambda own_role, _: own_role == role,
        lambda _, file: file.parent.name == path.parent.name,
        lambda _, file: path.name in (file.name, file.stem),
    ):
        pictures = [one for one in pictures if fits(one[0], PurePosixPath(one[1].casefold()))] or pictures
    return pictures
