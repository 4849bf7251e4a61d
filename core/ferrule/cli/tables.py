"""Printing tables, in which text from a model is never taken for markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ferrule.errors import printable

_UNBOUNDED_WIDTH = 10_000


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Fit the table to a terminal; in a pipe, keep each row on one line."""
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = _UNBOUNDED_WIDTH
    console.print(table)
