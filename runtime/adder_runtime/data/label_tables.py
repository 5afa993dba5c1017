"""Labels in a CSV file, as spreadsheets save it: a column that names pictures, and one that names their classes."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from adder_runtime.data.listing import is_clutter, walk_pictures
from adder_runtime.data.names import Role, is_numeral, loosely, role_of
from adder_runtime.errors import InputError
from adder_runtime.files import read_text
from adder_runtime.pictures import SUFFIXES
from adder_runtime.text import format_list

MAX_TABLE_BYTES = 2**28

_FILE_HEADER = re.compile("(image|img|picture|photo|file)s? ?(file)? ?(name|id|path)?|id|name|path")
_LABEL_HEADER = re.compile("(label|class|classes|category|target|breed|species|diagnosis|y)s? ?(name|id|index)?")
_SPLIT_HEADER = re.compile("split|set|subset|usage|partition|data ?sets?")
_NO_LABEL = ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")

_Index = Mapping[str, list[tuple[Role | None, str]]]
_Row = tuple[int, list[str]]  # with its line's number


@dataclass(frozen=True)
class _Table:
    path: Path
    header: list[str]
    rows: list[_Row]
    file_column: int

    def column(self, number: int) -> list[str]:
        return [cells[number] for _, cells in self.rows]

    def columns_called(self, pattern: re.Pattern[str]) -> list[int]:
        return [number for number, name in enumerate(self.header) if pattern.fullmatch(loosely(name))]


def find(folder: Path, role: Role | None = None) -> list[Path]:
    """The tables in `folder`, or those named for `role`. A competition's sample answers are made up."""
    tables = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".csv", ".tsv") and path.is_file())
    real = (path for path in tables if not is_clutter(path.name) and "submission" not in path.name.lower())
    return [path for path in real if role in (None, role_of(path.stem))]


def read(top: Path, folders: Mapping[Role | None, Path], notes: list[str]) -> dict[Role | None, dict[str, str]]:
    """For each split, the class of each picture in `folders` that a table lists. Paths are relative to `top`."""
    tables = {path: role_of(path.stem) for path in find(top)}
    for role, folder in folders.items():
        for place in (place for place in (folder, *folder.parents) if top in place.parents):
            tables |= dict.fromkeys(find(place), role)
    if not tables:
        return {}
    index: dict[str, list[tuple[Role | None, str]]] = defaultdict(list)
    for role, folder in folders.items():
        for file in sorted(walk_pictures(folder)):
            index[_key(file)].append((role, (folder / file).relative_to(top).as_posix()))
    found: dict[Role | None, dict[str, str]] = defaultdict(dict)
    classes: dict[str, str] = {}
    for path, table_role in tables.items():
        table = _parse(path, index)
        for line, role, file, label in _entries(table, table_role, index, notes) if table else ():
            if loosely(classes.setdefault(file, label)) != loosely(label):
                raise InputError(f"{path}, line {line}: {file} is labelled both {classes[file]!r} and {label!r}")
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
    spelling = _usual_spellings(classes.values())
    return {role: {file: spelling[classes[file]] for file in sorted(rows)} for role, rows in found.items()}


def in_order(names: Collection[str]) -> list[str]:
    """Numbered classes keep their numbers' order."""
    return (
        sorted(names, key=int)
        if all(map(is_numeral, names))
        else sorted(names, key=lambda name: (name.casefold(), name))
    )


def _parse(path: Path, index: _Index) -> _Table | None:
    """The separator and the column that name the most pictures, or None for a table about something else."""
    lines = read_text(path, MAX_TABLE_BYTES).splitlines(keepends=True)
    best: tuple[tuple[int, ...], _Table] | None = None
    for separator in ",;\t|":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise InputError(f"cannot read {path}, line {reader.line_num}: {error}") from error
        width = max((len(cells) for _, cells in rows), default=0)
        rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
        for column in range(min(width, 64)):
            matches = [place for place, (_, cells) in enumerate(rows) if _key(cells[column]) in index]
            if not matches:
                continue
            start, header = _header(rows[: matches[0]])
            table = _Table(path, header, [row for row in rows[start:] if row[1] != header], column)
            named = {rows[place][1][column] for place in matches}
            with_suffix = sum(name.lower().endswith(SUFFIXES) for name in named)
            called_so = column in table.columns_called(_FILE_HEADER)
            # Row numbers and numbered classes would also match pictures that are called 1.jpg and so on.
            rank = (with_suffix, called_so, not header or bool(header[column]), len(named), width)
            if best is None or rank > best[0]:
                best = rank, table
    return best and best[1]


def _header(rows: list[_Row]) -> tuple[int, list[str]]:
    """Where the entries start, and the columns' names. Titles and remarks may come above them."""

    def rank(place: int) -> tuple[int, int, int]:
        cells = [loosely(cell) for cell in rows[place][1] if cell]
        return (
            sum(bool(_FILE_HEADER.fullmatch(one) or _LABEL_HEADER.fullmatch(one)) for one in cells),
            len(cells),
            -place,
        )

    place = max(range(len(rows)), key=rank, default=None)
    if place is None or rank(place)[:2] < (0, 2):
        return len(rows), []
    return place + 1, rows[place][1]


def _entries(
    table: _Table, table_role: Role | None, index: _Index, notes: list[str]
) -> Iterator[tuple[int, Role | None, str, str]]:
    """The line, split, file and label of each row."""
    split_column = next((n for n in table.columns_called(_SPLIT_HEADER) if any(map(role_of, table.column(n)))), None)
    labels = _labels(table, split_column, required=table_role != "test")
    missing = []
    for (line, cells), label in zip(table.rows, labels, strict=False):
        if label.lower() in _NO_LABEL:
            continue
        role = table_role if split_column is None else role_of(cells[split_column])
        named = cells[table.file_column]
        pictures = _pictures_called(named, role, index)
        if len(pictures) > 1:
            raise InputError(
                f"{table.path}, line {line}: {named!r} could be {pictures[0][1]} or {pictures[1][1]}: give the path"
            )
        if pictures:
            yield line, role or pictures[0][0], pictures[0][1], re.sub(r"^([0-9]+)[.,]0+$", r"\1", label)
        else:
            missing.append(line)
    if missing:
        notes.append(f"Left out, naming no picture: {table.path}, line {missing[0]} ({len(missing)} in all)")


def _pictures_called(named: str, role: Role | None, index: _Index) -> list[tuple[Role | None, str]]:
    path = PurePosixPath(named.replace("\\", "/").casefold())
    role = role or next(filter(None, map(role_of, reversed(path.parent.parts))), None)
    pictures = index.get(_key(named), [])
    for fits in (
        lambda own_role, _: own_role == role,
        lambda _, file: file.parent.name == path.parent.name,
        lambda _, file: path.name in (file.name, file.stem),
    ):
        pictures = [one for one in pictures if fits(one[0], PurePosixPath(one[1].casefold()))] or pictures
    return pictures


def _labels(table: _Table, split_column: int | None, required: bool) -> list[str]:
    others = [
        number
        for number in range(len(table.rows[0][1]))
        if number not in (table.file_column, split_column) and any(table.column(number))
        if not table.header or table.header[number]
    ]
    named = [number for number in table.columns_called(_LABEL_HEADER) if number in others]
    columns = [table.column(number) for number in named or others]
    if len(columns) == 1 or (named and all(_go_together(columns[0], column) for column in columns)):
        labels = min(columns, key=lambda column: sum(map(is_numeral, column)))
        for (line, _), label in zip(table.rows, labels, strict=True):
            if re.fullmatch("-?[0-9]*[.,][0-9]*[1-9][0-9]*", label):
                raise InputError(f"{table.path}, line {line}: the label {label} is a measurement, not a class")
        return labels
    marks = list(zip(*map(table.column, others), strict=True))
    if table.header and marks and all(row.count("1") == 1 and set(row) <= {"0", "1"} for row in marks):
        return [table.header[others[row.index("1")]] for row in marks]
    if not required:
        return []
    seen = f" among {format_list([name for name in table.header if name])}" if table.header else ""
    raise InputError(f"cannot tell which column of {table.path} holds the classes{seen}: call that one alone 'label'")


def _go_together(first: list[str], second: list[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _usual_spellings(labels: Collection[str]) -> dict[str, str]:
    """Typed "Cat" and "cat" are one class, where the letters "A" and "a" are two."""
    counts = Counter(labels)
    usual: dict[str, str] = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        usual.setdefault(loosely(label), label)
    return {label: label if len(label) == 1 and label.isalpha() else usual[loosely(label)] for label in counts}


def _key(file: str) -> str:
    """A spreadsheet may lack a picture's folder and suffix, and drops the zeros of 007."""
    name = file.replace("\\", "/").rpartition("/")[2]
    return loosely(name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name)
