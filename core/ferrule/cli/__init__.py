"""The `ferrule` command. It exits with 0 on success, 1 on a failure and 2 on a usage error."""

from __future__ import annotations

import sys

import typer

from ferrule.cli.frontends import frontends
from ferrule.cli.run import run
from ferrule.errors import FerruleError

__all__ = ["main"]

_app = typer.Typer(
    name="ferrule",
    help="Compile trained models and run them, at any input size.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_app.command()(run)
_app.command()(frontends)


def main() -> None:
    """Run the command line."""
    try:
        _app(prog_name="ferrule")
    except FerruleError as error:
        sys.exit(f"{type(error).__name__}: {error}")
