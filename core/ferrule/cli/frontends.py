"""`ferrule frontends`."""

from __future__ import annotations

from collections.abc import Iterator

from ferrule.cli.display import print_json, print_table, say
from ferrule.frontend import discovery
from ferrule.frontend.discovery import Plugin
from ferrule.frontend.selection import install_advice


def frontends(*, json: bool) -> None:
    """List the installed plugins and what they read."""
    plugins = discovery.installed_plugins().all
    if json:
        print_json(list(map(_record, plugins)))
    elif plugins:
        rows = (row for plugin in plugins for row in _rows(plugin))
        print_table(["frontend", "package", "reads"], rows)
    else:
        say(f"No frontend is installed.\n{install_advice()}")


def _record(plugin: Plugin) -> dict[str, object]:
    return {
        "package": plugin.distribution,
        "version": plugin.version,
        "frontends": {frontend.name: frontend.reads for frontend in plugin.frontends},
        "failure": plugin.failure,
    }


def _rows(plugin: Plugin) -> Iterator[tuple[str, str, str]]:
    package = f"{plugin.distribution} {plugin.version}"
    yield from ((frontend.name, package, frontend.reads) for frontend in plugin.frontends)
    if plugin.failure:
        yield "-", package, f"failed to load: {plugin.failure}"
    elif not plugin.frontends:
        yield "-", package, "extends others"
