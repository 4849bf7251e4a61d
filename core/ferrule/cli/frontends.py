"""`ferrule frontends`."""

from __future__ import annotations

from ferrule.cli.tables import print_table
from ferrule.frontend import discovery
from ferrule.frontend.selection import install_advice


def frontends() -> None:
    """List the installed plugins and what they read."""
    rows = []
    for plugin in discovery.installed_plugins().all:
        package = f"{plugin.distribution} {plugin.version}"
        rows += [(frontend.name, package, frontend.reads) for frontend in plugin.frontends]
        if not plugin.frontends:
            rows.append(
                (
                    "-",
                    package,
                    f"failed to load: {plugin.failure}" if plugin.failure else "extends others",
                )
            )
    if rows:
        print_table(["frontend", "package", "reads"], rows)
    else:
        print(f"No frontend is installed.\n{install_advice()}")
