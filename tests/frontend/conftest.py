from types import SimpleNamespace

import pytest

from ferrule.frontend import importing
from ferrule.frontend.discovery import Plugins
from frontend.toy import Toy, offering


def entry_point(name, module):
    def load():
        if isinstance(module, Exception):
            raise module
        return module

    distribution = SimpleNamespace(name=f"ferrule-{name}", version="1.0")
    return SimpleNamespace(name=name, dist=distribution, load=load)


@pytest.fixture
def install(monkeypatch):
    """Make these the only plugins: modules by name, or the errors that importing them raises."""

    def replace_plugins(**modules):
        plugins = Plugins(entry_point(name, module) for name, module in modules.items())
        monkeypatch.setattr(importing, "installed_plugins", lambda: plugins)
        return plugins

    return replace_plugins


@pytest.fixture(autouse=True)
def _toy_is_installed(install):
    install(toy=offering(Toy()))
