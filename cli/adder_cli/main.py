"""The adderctl program: its commands, and what becomes of their errors."""

import io
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from adder_cli.failures import explain
from adder_cli.output import print_error

COMMANDS = ("demo", "train", "export", "quantize", "validate", "compare", "run", "bench", "inspect", "bundle", "doctor")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"adderctl {version('adderctl')}")
        raise typer.Exit


def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train AdderNets in PyTorch, export them to ONNX, quantize them, and run them on small devices.

    Start with: adderctl demo
    """


def load_command(name: str) -> Callable[..., None]:
    command: Callable[..., None] = getattr(import_module(f"adder_cli.commands.{name}"), name)
    return command


def create_app() -> typer.Typer:
    # Plain help: rich's would triple the time to answer, and would read brackets in a user's text as markup.
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_program)
    for name in COMMANDS:
        command = load_command(name)
        app.command(short_help=(command.__doc__ or "").partition("\n")[0])(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with 0 when done, 1 when a check failed, and 2 for bad input or usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no error
    try:
        create_app()(arguments, prog_name="adderctl")
    except Exception as error:
        explained = explain(error)
        if explained is None:
            raise
        print_error(explained.message)
        sys.exit(explained.status)
