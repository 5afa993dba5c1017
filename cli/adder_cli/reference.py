"""Prints docs/cli.md, from the commands themselves: python -m adder_cli.reference"""

import re
from inspect import Parameter, getdoc, signature
from typing import Literal, get_args, get_origin

from typer.models import ArgumentInfo

from adder_cli.main import COMMANDS, load_command

_INTRODUCTION = """\
# Command line

Generated from the code by `make docs`.

| exit status | meaning |
| --- | --- |
| 0 | done |
| 1 | the work ran, and its result failed a check |
| 2 | bad input or usage; any earlier output is untouched |
| 130 | interrupted |

Results go to standard output; progress, notes and errors go to standard error. With `--json`, standard output holds
one JSON object, or nothing if the command could not run.

| variable | effect |
| --- | --- |
| `ADDERCTL_DATA` | the folder that keeps datasets asked for by name ([data](data.md)) |
| `ADDERCTL_MIRROR` | a server to download those from, in place of their publishers' |
| `ADDERCTL_KERNEL` | a kernel to use in place of the fastest; `adderctl doctor` lists them |
| `ORT_DISABLE_TELEMETRY` | set to 1 by adderctl unless you set it, so that ONNX Runtime reports nothing |
"""


def render() -> str:
    """Reads the functions' signatures, not Typer's help, whose layout changes from release to release."""
    return "\n".join([_INTRODUCTION, *map(_section, COMMANDS)])


def _section(name: str) -> str:
    command = load_command(name)
    parameters = signature(command, eval_str=True).parameters.values()
    required = [
        re.sub(r"^(-\w), --\S+|^--\S+, (-\w)", r"\1\2", _spelling(one))
        for one in parameters
        if one.default is Parameter.empty
    ]
    usage = " ".join(["adderctl", name, *required, "[OPTIONS]"])
    rows = (f"| `{_spelling(one)}` | {_meaning(one)} |" for one in parameters)
    return "\n".join([f"## {name}\n\n    {usage}\n\n{getdoc(command)}\n\n| | |\n| --- | --- |", *rows, ""])


def _spelling(parameter: Parameter) -> str:
    kind, info = get_args(parameter.annotation)
    if get_origin(kind) is not Literal:
        kind = (*get_args(kind), kind)[0]  # of `X | None` or `list[X]`, the X
    value = str(info.metavar or "|".join(get_args(kind)) or parameter.name.upper()).replace("|", "\\|")
    if isinstance(info, ArgumentInfo):
        return value
    declared = [name for name in (info.default, *info.param_decls) if isinstance(name, str)]
    names = ", ".join(declared or ["--" + parameter.name.replace("_", "-")])
    if kind is bool:
        return f"{names}, --no-{names.removeprefix('--')}" if parameter.default and not declared else names
    return f"{names} {value}"


def _meaning(parameter: Parameter) -> str:
    info = get_args(parameter.annotation)[1]
    default = parameter.default
    bounds = f" From {info.min} to {info.max}." if None not in (info.min, info.max) else ""
    unset = default is Parameter.empty or default is None or default is False
    return f"{info.help or ''}{bounds}{'' if unset else f' Default: {default}.'}".replace("|", "\\|").strip()


if __name__ == "__main__":
    print(render(), end="")
