"""What commands print: results on standard output, and notes and progress on standard error.

Text from a model is never taken for markup, and never reaches a terminal unescaped.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ferrule.errors import printable
from ferrule.progress import shown

_GAP = "  "
_STYLES = {"ok": "green", "differs": "bold red", "broken": "bold red", "missing": "yellow"}


def say(text: str = "") -> None:
    """Print part of the result."""
    print(text, flush=True)


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    print(text, file=sys.stderr, flush=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Collection[str] = ()
) -> None:
    """Fit a table to a terminal. In a pipe it is plain text, with each row on one line."""
    cells = [[printable(cell) for cell in row] for row in rows]
    console = Console()
    if not console.is_terminal:
        lines = [list(headers), *cells] if any(headers) else cells
        say("\n".join(_aligned(lines, [header in numeric for header in headers])))
        return
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        if header in numeric:
            table.add_column(header, justify="right", no_wrap=True)
        else:
            table.add_column(header, overflow="fold")
    for row in cells:
        pairs = zip(headers, row, strict=True)
        table.add_row(*(Text(c, _STYLES.get(c, "") if h == "status" else "") for h, c in pairs))
    console.print(table)


def _aligned(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> Iterator[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        cells = zip(row, pads, to_right, strict=True)
        yield _GAP.join(pad + cell if right else cell + pad for cell, pad, right in cells).rstrip()


def print_json(document: object) -> None:
    """Print strict JSON, in which a NaN or an infinity is `null`."""
    say(json.dumps(_plain(document), indent=2, allow_nan=False))


def _plain(item: object) -> object:
    if dataclasses.is_dataclass(item):
        item = {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return list(map(_plain, item))
    if isinstance(item, complex):
        return _plain([item.real, item.imag])
    return None if isinstance(item, float) and not math.isfinite(item) else item


@contextlib.contextmanager
def working(
    doing: str = "Reading the model", *, animated: bool = True
) -> Iterator[Callable[[str], None]]:
    """Show on a terminal what is being done, and keep what frameworks print out of the result."""
    with contextlib.redirect_stdout(sys.stderr), shown(doing, animated=animated) as progress:
        yield progress
