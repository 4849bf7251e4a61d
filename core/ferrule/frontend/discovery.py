"""Finding the installed plugins. Each loads alone, so a broken one does not take down the rest."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata

import pluggy

from ferrule.errors import UnsupportedError
from ferrule.frontend.converters import ConverterMap
from ferrule.frontend.plugin import PROJECT, Frontend, Hooks


@dataclass(frozen=True)
class Plugin:
    """An entry point, with the frontends that it gave or the reason why it could not be loaded."""

    distribution: str
    version: str
    frontends: tuple[Frontend, ...] = ()
    failure: str | None = None


class Plugins:
    """The plugins behind some entry points."""

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self._manager = pluggy.PluginManager(PROJECT)
        self._manager.add_hookspecs(Hooks)
        self.all = [
            self._load(entry) for entry in sorted(entry_points, key=lambda entry: entry.name)
        ]

    def _load(self, entry: metadata.EntryPoint) -> Plugin:
        name, version = (entry.dist.name, entry.dist.version) if entry.dist else (entry.name, "")
        key, others = f"{name}:{entry.name}", self._manager.get_plugins()
        try:
            self._manager.register(entry.load(), key)
            self._manager.check_pending()
            offers = self._manager.subset_hook_caller("ferrule_frontends", others)()
            return Plugin(name, version, tuple(frontend for offer in offers for frontend in offer))
        except Exception as error:
            if self._manager.has_plugin(key):
                self._manager.unregister(name=key)
            return Plugin(name, version, failure=f"{type(error).__name__}: {error}")

    @property
    def frontends(self) -> dict[str, Frontend]:
        """The working frontends, by name."""
        return {frontend.name: frontend for plugin in self.all for frontend in plugin.frontends}

    def distribution_of(self, frontend: Frontend) -> str:
        """The name of the package that a frontend came from."""
        return next(plugin.distribution for plugin in self.all if frontend in plugin.frontends)

    def converters_for(self, frontend: Frontend) -> ConverterMap:
        """A frontend's converters, with those that other plugins add to it."""
        try:
            added = self._manager.hook.ferrule_converters(frontend=frontend.name)
            return ConverterMap(frontend.converters(), *added)
        except Exception as error:
            raise UnsupportedError(
                f"a plugin could not give the converters of {frontend.name}: {error!r}"
            ) from error


@functools.cache
def installed_plugins() -> Plugins:
    """The plugins in this environment, loaded on first use."""
    return Plugins(metadata.entry_points(group=PROJECT))
