"""A CSV file as spreadsheets save it, with a column that names pictures and one that names their classes."""

import csv
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from adder_runtime.data.names import Role, is_numeral, loosely, role_of
from adder_runtime.errors import InputError
from adder_runtime.files import read_text
from adder_runtime.pictures import SUFFIXES
from adder_runtime.text import format_list

MAX_TABLE_BYTES = 2**28

_FILE_HEADER = re.compile("(image|img|picture|photo|file)s? ?(file)? ?(name|id|path)?s?|id|name|path")
_LABEL_HEADER = re.compile("(label|class|classes|category|target|breed|species|diagnosis|y)s? ?(name|id|index)?")
_SPLIT_HEADER = re.compile("split|set|subset|usage|partition|data ?sets?")
_FLAG_HEADER = re.compile("is (train|test|val|valid|validation)")
_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}(\.0+|,00?)|[0-9](\.[0-9]+)?[Ee]\+0[0-8]")
_NO_LABEL = re.compile(r"[-?]?|#?n/?a|nan|null|#[a-z/0]+[!?]")  # the last is a spreadsheet's error

_Row = tuple[int, list[str]]  # with its line's number


@dataclass(frozen=True)
class Entry:
    """`split` is as the table spells it, and empty where it has none."""

    line: int
    file: str
    label: str
    split: str


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[_Row]
    file_column: int

    @property
    def names_its_labels(self) -> bool:
        return bool(self._columns_called(_LABEL_HEADER))

    @property
    def lists_classes(self) -> bool:
        """Whether no two rows have anything in common, as in a list of the classes' names."""
        return all(len(set(self._column(number))) == len(self.rows) for number in self._label_columns())

    def entries(self, required: bool) -> list[Entry]:
        """The rows that have a label. Unless labels are `required`, a table without any has no entries."""
        rows = zip(self.rows, self._labels(required), self._splits()[1], strict=False)
        entries = [
            Entry(line, cells[self.file_column], label, split)
            for (line, cells), label, split in rows
            if not _NO_LABEL.fullmatch(label.lower())
        ]
        labels = {entry.label for entry in entries}
        words = [entry for entry in entries if not is_numeral(loosely(entry.label).removeprefix("-"))]
        if len(words) == 1 and len(entries) > 4:
            raise InputError(
                f"{self.path}, line {words[0].line}: {words[0].label!r} is no number, as all other labels are"
            )
        for entry in entries:
            if re.fullmatch("-?[0-9]*[.,][0-9]*[1-9][0-9]*", entry.label):
                raise InputError(
                    f"{self.path}, line {entry.line}: the label {entry.label} is a measurement, not a class"
                )
            if len(parts := set(re.split(r"[\s,;|]+", entry.label))) > 1 and parts <= labels:
                raise InputError(f"{self.path}, line {entry.line}: {entry.label!r} is several classes: give it one")
        return entries

    def _column(self, number: int) -> list[str]:
        return [cells[number] for _, cells in self.rows]

    def _columns_called(self, pattern: re.Pattern[str]) -> list[int]:
        return [number for number, name in enumerate(self.header) if pattern.fullmatch(loosely(name))]

    def _splits(self) -> tuple[int | None, list[str]]:
        """The column that gives each row's split, by name or as is_valid does."""
        for number in self._columns_called(_SPLIT_HEADER):
            if any(map(role_of, set(self._column(number)))):
                return number, self._column(number)
        for number in self._columns_called(_FLAG_HEADER):
            flagged = loosely(self.header[number]).split()[1]
            other: Role = "test" if flagged == "train" else "train"
            meanings = dict.fromkeys(("1", "true", "yes"), flagged) | dict.fromkeys(("0", "false", "no"), other)
            return number, [meanings.get(cell.lower(), cell) for cell in self._column(number)]
        return None, [""] * len(self.rows)

    def _label_columns(self) -> list[int]:
        taken = (self.file_column, self._splits()[0])
        others = [
            number
            for number in range(len(self.rows[0][1]))
            if number not in taken and any(self._column(number)) and (not self.header or self.header[number])
        ]
        return [number for number in self._columns_called(_LABEL_HEADER) if number in others] or others

    def _labels(self, required: bool) -> list[str]:
        numbers = self._label_columns()
        columns = [self._column(number) for number in numbers]
        alike = self.names_its_labels and all(_go_together(columns[0], column) for column in columns)
        if len(columns) == 1 or (columns and alike):
            return min(columns, key=lambda column: sum(map(is_numeral, column)))
        marks = [[cell or "0" for cell in row] for row in zip(*columns, strict=True)]
        if self.header and marks and all(row.count("1") == 1 and set(row) <= {"0", "1"} for row in marks):
            return [self.header[numbers[row.index("1")]] for row in marks]
        if not required:
            return []
        seen = f" among {format_list([name for name in self.header if name])}" if self.header else ""
        raise InputError(
            f"cannot tell which column of {self.path} holds the classes{seen}: call that one alone 'label'"
        )


def parse(path: Path, pictures: Container[str]) -> Table | None:
    """By the separator and the column that name the most `pictures`. None is a table about something else."""
    lines = read_text(path, MAX_TABLE_BYTES).splitlines(keepends=True)
    best: tuple[tuple[int, ...], Table] | None = None
    for separator in (one for one in ",;\t|" if one == "," or any(one in line for line in lines[:100])):
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, list(map(plain_cell, cells))) for cells in reader if "".join(cells).strip()]
        except csv.Error as error:
            raise InputError(f"cannot read {path}, line {reader.line_num}: {error}") from error
        width = max((len(cells) for _, cells in rows), default=0)
        rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
        # Row numbers, widths and numbered classes would also match pictures that are called 1.jpg and so on.
        columns = range(min(width, 64))
        with_suffix = [
            n for n in columns if 2 * sum(cells[n].lower().endswith(SUFFIXES) for _, cells in rows) > len(rows)
        ]
        for column in with_suffix or columns:
            matches = [place for place, (_, cells) in enumerate(rows) if picture_key(cells[column]) in pictures]
            if not matches:
                continue
            start, header = _header(rows[: matches[0]])
            table = Table(path, header, [row for row in rows[start:] if row[1] != header], column)
            named = {rows[place][1][column] for place in matches}
            whole_names = sum(name.lower().endswith(SUFFIXES) for name in named)
            called_so = bool(header and _FILE_HEADER.fullmatch(loosely(header[column])))
            rank = (whole_names, called_so, not header or bool(header[column]), len(named), width)
            if best is None or rank > best[0]:
                best = rank, table
    return best and best[1]


def plain_cell(cell: str) -> str:
    """A spreadsheet may write the whole number 10 as 10.0, 10,00 or 1.0E+01."""
    cell = cell.strip()
    if _WHOLE_NUMBER.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    return cell


def picture_key(file: str) -> str:
    """A spreadsheet may lack a picture's folder and suffix, and drops the zeros of 007."""
    name = file.replace("\\", "/").rpartition("/")[2]
    return loosely(name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name)


def _header(rows: list[_Row]) -> tuple[int, list[str]]:
    """Where the entries start, and the columns' names. Titles and remarks may come above them."""

    def rank(place: int) -> tuple[int, int, int]:
        cells = [loosely(cell) for cell in rows[place][1] if cell]
        known = sum(bool(_FILE_HEADER.fullmatch(one) or _LABEL_HEADER.fullmatch(one)) for one in cells)
        return known, len(cells), -place

    place = max(range(len(rows)), key=rank, default=None)
    if place is None or rank(place)[:2] < (0, 2):
        return len(rows), []
    return place + 1, rows[place][1]


def _go_together(first: list[str], second: list[str]) -> bool:
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))
