"""The `ferrule` command. It exits with 0 on success, 1 on a failure and 2 on a usage error."""

from __future__ import annotations

import io
import os
import sys

from ferrule.cli.commands import app
from ferrule.errors import FerruleError, printable

__all__ = ["main"]


def main() -> None:
    """Run the command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may be in any script
    try:
        app(prog_name="ferrule")
    except Exception as error:
        if os.environ.get("FERRULE_TRACEBACK"):
            raise
        sys.exit(_message(error))


def _message(error: Exception) -> str:
    if isinstance(error, FerruleError):
        return f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        return "DeviceError: there is not enough memory"
    if isinstance(error, OSError):
        return f"DeviceError: {printable(str(error))}"
    return (
        f"Ferrule or a plugin has a bug: {printable(repr(error))}\n"
        "To see where, set FERRULE_TRACEBACK=1."
    )
