"""Lists of class names, as people type and save them."""

import ast
import csv
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from adder_runtime.data.names import is_numeral
from adder_runtime.data.opening import open_dataset
from adder_runtime.data.tables import plain_cell
from adder_runtime.errors import InputError
from adder_runtime.files import read_text

MAX_NAMES_BYTES = 10**7

_HEADER = re.compile(r"[\W_]*((class(es)?|labels?|category|categories|names?|id|index|number)[\W_]*)+", re.IGNORECASE)
_NUMBER_FIRST = re.compile(r"""["']?(?P<number>[0-9]{1,9})["']?(\s*[,;:=|\t]|[.)]?\s)\s*(?P<name>.*?)[,;]*""")
_NUMBER_LAST = re.compile(r"""(?P<name>.*?)\s*[,;:=|\t]\s*["']?(?P<number>[0-9]{1,9})["']?[,;]*""")


def read_class_names(text: str) -> tuple[str, ...]:
    """From a dataset's folder, or from a list that is typed or in a file.

    A list has commas or a line for each name, with or without the labels' numbers; or it is JSON or Python.
    """
    if os.path.isdir(text):  # noqa: PTH112 - unlike Path's, this accepts a list too long to be a path
        names = list(open_dataset(Path(text), "train").class_names or ())
    elif os.path.isfile(text):  # noqa: PTH113
        names = _parse(read_text(Path(text), MAX_NAMES_BYTES), text)
    elif re.search("[,;\n]", text):
        names = _parse(text, "--class-names")
    else:
        raise InputError(f"--class-names {text} is not a file, a folder or a list with commas")
    if not names or not all(names):
        raise InputError(f"--class-names {text} is empty, or has an empty name")
    return tuple(names)


def _parse(content: str, source: str) -> list[str]:
    content = re.sub(r"^\w+\s*[=:]\s*(?=[\[({])", "", content.strip())  # classes = [...]
    if source.lower().endswith(".json") or content[:1] + content[-1:] in ("[]", "{}", "()"):
        return _from_literal(content, source)
    lines = [line.strip() for line in content.splitlines() if line.strip(",; \t")]
    is_table = source.lower().endswith(".csv")
    if is_table and (names := _from_columns(lines, source)):
        return names
    if len(lines) == 1:
        lines, is_table = _cells(lines[0]), False
    headed = len(lines) > 2 and bool(_HEADER.fullmatch(lines[0]))
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [match for line in lines[headed:] if (match := pattern.fullmatch(line))]
        if len(matches) >= max(len(lines) - 1, 2) and _are_labels(matches):
            if len(matches) < len(lines) and pattern.fullmatch(lines[0]):
                raise InputError(f"{source} gives a number for all of its names but one")
            return _in_order(
                [(match["number"], _one_name(match["name"], source, is_table)) for match in matches], source
            )
    if headed and not is_table:
        raise InputError(f"{source} starts with {lines[0]!r}: remove it if it is a heading, or else number the names")
    return [_one_name(line, source, is_table) for line in lines[headed:]]


def _from_columns(lines: list[str], source: str) -> list[str]:
    """A table with headings, which may have a title above them and further columns. Empty for any other."""
    rows = list(map(_cells, lines))
    for start, header in enumerate(rows[:-2]):
        headed = [place for place, cell in enumerate(header) if _HEADER.fullmatch(cell)]
        if len(headed) < 2:
            continue
        columns = [[(*row, *[""] * len(header))[place] for row in rows[start + 1 :]] for place in headed]
        pairs = [(column, list(map(plain_cell, column))) for column in columns]
        numbers = [plain for _, plain in pairs if all(map(is_numeral, plain))]
        names = [column for column, plain in pairs if plain not in numbers]
        if len(numbers) == len(names) == 1:
            return _in_order(list(zip(numbers[0], names[0], strict=True)), source)
    return []


def _are_labels(matches: list[re.Match[str]]) -> bool:
    """Names such as "20 mph" and "30 mph" start with numbers too."""
    return min(int(match["number"]) for match in matches) <= 1 and len({match["name"] for match in matches}) > 1


def _from_literal(content: str, source: str) -> list[str]:
    value = None
    for load in (ast.literal_eval, json.loads):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = load(content)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return list(value)
    if isinstance(value, dict):
        for pairs in (value.items(), [(number, name) for name, number in value.items()]):
            if all(is_numeral(str(number)) and isinstance(name, str) for number, name in pairs):
                return _in_order([(str(number), name) for number, name in pairs], source)
    raise InputError(f"{source} must hold a list of quoted names in label order, or pairs of a number and a name")


def _in_order(pairs: list[tuple[str, str]], source: str) -> list[str]:
    numbered = sorted((int(number), name) for number, name in pairs)
    numbers = [number for number, _ in numbered]
    if numbers not in (list(range(len(pairs))), list(range(1, len(pairs) + 1))):
        raise InputError(f"the numbers in {source} must count up from 0, each once")
    return [name for _, name in numbered]


def _one_name(text: str, source: str, is_table: bool) -> str:
    if (is_table and len(_cells(text)) > 1) or "\t" in text:
        raise InputError(f"{source} has several columns: keep only the one with the names")
    if is_table:
        return _cells(text)[0] if text else ""
    return re.sub(r"""^(["'\u2018\u201c])(.*)["'\u2019\u201d]$""", r"\2", text.rstrip(",;"))


def _cells(line: str) -> list[str]:
    unquoted = re.sub('"[^"]*"', "", line)
    separator = next((one for one in "\t;" if one in unquoted), ",")
    if re.match("[0-9]+;", line) and "," in unquoted:  # 0;cat,1;dog
        separator = ","
    try:
        cells = next(csv.reader([line.rstrip(",;")], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"cannot read the class names: {error}") from error
    return [cell.strip() for cell in cells]
