"""Finding the installed plugins. Each loads alone, so a broken one does not take down the rest."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from importlib import metadata
from typing import Any

import pluggy

from ferrule.errors import UnsupportedError, quoted
from ferrule.frontend.converters import ConverterMap
from ferrule.frontend.plugin import API_VERSION, PROJECT, Frontend, Hooks
from ferrule.frozen import frozen


@frozen
class Plugin:
    """An entry point, with what it gave or the reason why it could not be loaded.

    Attributes:
        rewrites: Its rewrites, by their names after its own and a dot.
    """

    entry: metadata.EntryPoint
    frontends: tuple[Frontend, ...] = ()
    rewrites: Mapping[str, Any] = field(default_factory=dict)
    hooks: pluggy.HookRelay | None = None
    failure: str | None = None

    @property
    def name(self) -> str:
        """The entry point's name."""
        return self.entry.name

    @property
    def distribution(self) -> str:
        """The name of its package, which is read only when asked for."""
        return self.entry.dist.name if self.entry.dist else self.name

    @property
    def version(self) -> str:
        """That of its package."""
        return self.entry.dist.version if self.entry.dist else ""


class Plugins:
    """The plugins behind some entry points."""

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        loaded = list(map(_load, sorted(entry_points, key=lambda entry: entry.name)))
        self.all = [_without_clashes(plugin, loaded) for plugin in loaded]

    @functools.cached_property
    def frontends(self) -> Mapping[str, Frontend]:
        """The working frontends, by name."""
        return {frontend.name: frontend for plugin in self.all for frontend in plugin.frontends}

    @property
    def rewrites(self) -> dict[str, Any]:
        """The plugins' rewrites by name, as `passes.optimize` takes them."""
        return {name: item for plugin in self.all for name, item in plugin.rewrites.items()}

    @property
    def failures(self) -> list[str]:
        """A line for each plugin that could not be loaded."""
        return [
            f"{plugin.distribution} failed to load: {plugin.failure}"
            for plugin in self.all
            if plugin.failure
        ]

    def distribution_of(self, frontend: Frontend) -> str:
        """The name of the package that a frontend came from."""
        return next(plugin.distribution for plugin in self.all if frontend in plugin.frontends)

    def converters_for(self, frontend: Frontend) -> ConverterMap:
        """A frontend's converters, with those that plugins add to it.

        A plugin that fails to give its own, or adds what another has added, is left out with a
        warning.
        """
        maps = [frontend.converters()]
        adders: dict[str, str] = {}
        for plugin in self.all:
            try:
                added = _added_converters(plugin, frontend.name, adders)
            except Exception as error:
                problem = f"{plugin.distribution} adds no converters to {frontend.name}"
                warnings.warn(f"{problem}: {_reason(error)}", RuntimeWarning, stacklevel=2)
            else:
                maps.append(added)
                adders |= {converter.op_type: plugin.distribution for converter in added}
        return ConverterMap(*maps)


@functools.cache
def installed_plugins() -> Plugins:
    """The plugins in this environment, loaded on first use."""
    return Plugins(metadata.entry_points(group=PROJECT))


def _load(entry: metadata.EntryPoint) -> Plugin:
    try:
        hooks = _hooks_of(entry.load())
        frontends = [item for offer in hooks.ferrule_frontends() for item in offer]
        rewrites = [item for offer in hooks.ferrule_rewrites() for item in offer]
        _check_offers(frontends, rewrites)
    except (Exception, SystemExit) as error:
        return Plugin(entry, failure=_reason(error))
    by_name = {f"{entry.name}.{rewrite.name}": rewrite for rewrite in rewrites}
    return Plugin(entry, tuple(frontends), by_name, hooks)


def _hooks_of(module: object) -> pluggy.HookRelay:
    if (version := getattr(module, "FERRULE_API", 1)) != API_VERSION:
        older = "Ferrule" if isinstance(version, int) and version > API_VERSION else "the plugin"
        raise UnsupportedError(
            f"it is built for plugin API {version!r}, and this Ferrule has API {API_VERSION}; "
            f"upgrade {older}"
        )
    manager = pluggy.PluginManager(PROJECT)
    manager.add_hookspecs(Hooks)
    manager.register(module, "plugin")
    manager.check_pending()
    return manager.hook


def _check_offers(frontends: Sequence[Any], rewrites: Sequence[Any]) -> None:
    for frontend in frontends:
        labels = (getattr(frontend, label, None) for label in ("name", "reads"))
        if not isinstance(frontend, Frontend) or not all(isinstance(x, str) for x in labels):
            raise UnsupportedError(
                f"it offers {frontend!r}, which is not an instance of a `Frontend` "
                "with a `name` and `reads`"
            )
    if not all(hasattr(rewrite, "pattern") for rewrite in rewrites):
        raise UnsupportedError("its `ferrule_rewrites` does not return a `Rewrites`")
    for what, items in (("frontends", frontends), ("rewrites", rewrites)):
        names = [item.name for item in items]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UnsupportedError(f"it offers two {what} called {quoted(twice[0])}")


def _without_clashes(plugin: Plugin, plugins: Sequence[Plugin]) -> Plugin:
    """A name belongs to the entry point that is so called, or else to the first that offers it."""
    for what, name in _claims(plugin):
        rivals = [other for other in plugins if (what, name) in _claims(other)]
        owner = next((other for other in rivals if other.name == name), rivals[0])
        if owner is not plugin:
            clash = f"it offers a {what} called {quoted(name)}, as {owner.distribution} does"
            return Plugin(plugin.entry, failure=clash)
    return plugin


def _claims(plugin: Plugin) -> list[tuple[str, str]]:
    frontends = [("frontend", frontend.name) for frontend in plugin.frontends]
    return frontends + [("rewrite", name) for name in plugin.rewrites]


def _added_converters(plugin: Plugin, frontend: str, adders: Mapping[str, str]) -> ConverterMap:
    offers = plugin.hooks.ferrule_converters(frontend=frontend) if plugin.hooks else []
    added = ConverterMap(*offers)
    for op_type in (converter.op_type for converter in added):
        if op_type in adders:
            raise UnsupportedError(f"{adders[op_type]} already adds one for {quoted(op_type)}")
    return added


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, UnsupportedError) else f"{type(error).__name__}: {error}"
