"""`ferrule doctor`."""

from __future__ import annotations

import typer

from ferrule.cli.display import print_json, print_table, working
from ferrule.tools.doctor import examine


def doctor(*, json: bool) -> None:
    """Report on the installation, and fail if part of it is broken."""
    with working("Checking"):
        items = examine()
    if json:
        print_json(items)
    else:
        rows = ([item.area, item.name, item.status, item.detail] for item in items)
        print_table(["area", "piece", "status", "detail"], rows)
    if any(item.status == "broken" for item in items):
        raise typer.Exit(1)
