from types import SimpleNamespace

import pytest

from ferrule import _native
from ferrule.frontend import discovery

VECTOR_SETS = ("baseline", "avx2", "avx512")


@pytest.fixture(params=[name for name in _native.instruction_sets() if name in VECTOR_SETS])
def isa(request, monkeypatch):
    """Runs a test under each width of vector that this machine has."""
    monkeypatch.setenv("FERRULE_ISA", request.param)
    return request.param


def pytest_report_header():
    return f"instruction sets: {', '.join(_native.instruction_sets())}"


def entry_point(name, module):
    def load():
        if isinstance(module, BaseException):
            raise module
        return module

    distribution = SimpleNamespace(name=f"ferrule-{name}", version="1.0")
    return SimpleNamespace(name=name, dist=distribution, load=load)


@pytest.fixture
def install(monkeypatch):
    """Make these the only plugins: modules by name, or the errors that importing them raises."""

    def replace_plugins(**modules):
        plugins = discovery.Plugins(entry_point(name, module) for name, module in modules.items())
        monkeypatch.setattr(discovery, "installed_plugins", lambda: plugins)
        return plugins

    return replace_plugins
