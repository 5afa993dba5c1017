"""Everything that a command prints. Results go to standard output; progress and notes go to standard error."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Protocol

from adder_runtime.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text


class Advance(Protocol):
    """Moves a progress bar on by `steps`, and may change the text after it."""

    def __call__(self, steps: int = 1, note: str | None = None) -> None: ...


class Lines(tuple[str, ...]):
    """A fact's value that takes several lines where there is room."""

    def __str__(self) -> str:
        return "; ".join(self)


class Output:
    """Call `result` once, and `line`, `facts` or `table` for people: each is silent in the other's mode.

    All text is shown as text, never as markup or terminal codes.
    """

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self._stdout = _console(stderr=False)
        self._stderr = _console(stderr=True)

    def result(self, value: object) -> None:
        """A dataclass or a mapping, printed under --json."""
        if self.as_json:
            print(json.dumps(_to_json(value), indent=2))

    def line(self, text: str = "", style: str = "") -> None:
        if not self.as_json:
            self._stdout.print(_text(text, style), soft_wrap=True)

    def facts(self, rows: Mapping[str, object]) -> None:
        """Names and values in two columns, leaving out the values that are None."""
        shown = {printable(name): value for name, value in rows.items() if value is not None}
        if not self.as_json:
            width = max(map(len, shown), default=0)
            for name, value in shown.items():
                for place, line in enumerate(value if isinstance(value, Lines) else [value]):
                    label = "" if place else name
                    self._stdout.print(_text(label.ljust(width), "bold"), "", _text(line), soft_wrap=True)

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
        """A column whose name starts with ">" is aligned right. None is shown as an empty cell."""
        if self.as_json:
            return
        from rich.cells import cell_len

        # Laid out here, because rich's tables break names in mid-word on a narrow terminal.
        cells = [[column.removeprefix(">") for column in columns]]
        cells += ([printable("" if cell is None else str(cell)) for cell in row] for row in rows)
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

        def aligned(row: list[str]) -> str:
            gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
            parts = zip(columns, row, gaps, strict=True)
            return "  ".join(gap + cell if name.startswith(">") else cell + gap for name, cell, gap in parts).rstrip()

        if title:
            self.line(title)
        self.line(aligned(cells[0]), "bold")
        for row in cells[1:]:
            print(aligned(row))

    def note(self, text: str) -> None:
        """A remark beside the result, in either mode."""
        self._stderr.print(_text(text), soft_wrap=True)

    @contextmanager
    def progress(self, description: str, total: int | None = None) -> Iterator[Advance]:
        """A bar that is drawn only on a terminal, and vanishes when done. With no total, it only shows life."""
        from rich import progress

        counted = [] if total is None else [progress.MofNCompleteColumn(), progress.TimeRemainingColumn()]
        with progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            *counted,
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=self._stderr,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not self._stderr.is_terminal,
        ) as bar:
            task = bar.add_task(printable(description), total=total, note="")

            def advance(steps: int = 1, note: str | None = None) -> None:
                bar.advance(task, steps)
                if note is not None:
                    bar.update(task, note=printable(note))

            yield advance


def print_error(message: str) -> None:
    print("error:", "\n  ".join(printable(line) for line in message.strip().split("\n")), file=sys.stderr)


def _console(stderr: bool) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, highlight=False)


def _text(value: object, style: str = "") -> Text:
    from rich.text import Text

    return Text(printable(str(value)), style)


def _to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no NaN
    return str(value) if isinstance(value, PurePath) else value
