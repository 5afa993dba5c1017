"""A child process that we talk to through its standard streams: ssh, adb or qemu."""

import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, NoReturn, cast

from adder_runtime.errors import InputError

Explain = Callable[[int, str], str]
"""From a process's exit status and error output to a message with the cause and the remedy."""

_EXIT_SECONDS = 5
_ERROR_BYTES = 4000


class Channel:
    """Whatever ends the conversation early becomes an InputError, so that no partial answer passes for a whole one."""

    def __init__(self, command: Sequence[str], explain: Explain, environment: Mapping[str, str] | None = None) -> None:
        self._explain = explain
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (unlike a pipe, it cannot fill up and block the child)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, env=environment
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)

    def write(self, data: bytes) -> None:
        try:
            self._input.write(data)
            self._input.flush()
        except BrokenPipeError:
            self._fail()

    def read(self, size: int) -> bytes:
        data = self._output.read(size)
        if len(data) < size:
            self._fail()
        return data

    def skip_past(self, line: bytes) -> None:
        if not any(found.endswith(line) for found in self._output):
            self._fail()

    def finish(self) -> str:
        """End the input, and return the rest of the output if the process succeeds."""
        self._end_input()
        text = self._output.read().decode(errors="replace")
        if self._process.wait():
            self._fail()
        return text

    def close(self) -> None:
        self._end_input()
        self._output.close()
        self._wait()
        self._errors.close()

    def _end_input(self) -> None:
        with suppress(BrokenPipeError):
            self._input.close()

    def _wait(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        return self._process.wait()

    def _fail(self) -> NoReturn:
        self._end_input()
        status = self._wait()
        self._errors.seek(0)
        errors = self._errors.read()[-_ERROR_BYTES:].decode(errors="replace")
        raise InputError(self._explain(status, "\n".join(errors.strip().splitlines())))
