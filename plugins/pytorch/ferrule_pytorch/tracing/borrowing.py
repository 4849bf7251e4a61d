"""Running the user's modules in eval mode, and giving them back as they were."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.jit import ScriptModule

_REGISTRIES = ("_parameters", "_buffers", "_modules")


@contextlib.contextmanager
def borrowed(model: object) -> Iterator[list[nn.Module]]:
    """Put modules in eval mode for a while, and yield those whose mode the user should set.

    A function's modules are not known beforehand, so each is taken over as it is called. `eval()`
    is not used, since a subclass may do things in it that cannot be undone.
    """
    saved: list[tuple[dict[str, Any], dict[str, Any]]] = []
    seen: set[int] = set()
    training: list[nn.Module] = []
    notable: list[nn.Module] = []
    thread = threading.get_ident()

    def borrow(root: nn.Module, _: object = None) -> None:
        if id(root) in seen or _is_the_tracers(root) or threading.get_ident() != thread:
            return
        for module in root.modules():
            if id(module) not in seen:
                seen.add(id(module))
                tables = (vars(module), *(getattr(module, name) for name in _REGISTRIES))
                saved.extend((table, table.copy()) for table in tables if isinstance(table, dict))
                if getattr(module, "training", False):
                    training.append(module)
                    module.training = False
                    if root is owner or _reads_its_mode(module):
                        notable.append(module)

    owner = getattr(model, "__self__", model)
    if isinstance(owner, nn.Module):
        borrow(owner)
    try:
        with nn.modules.module.register_module_forward_pre_hook(borrow):
            yield notable
    finally:
        for table, contents in saved:
            table.clear()
            table.update(contents)
        for module in training:
            module.training = True


def _is_the_tracers(module: nn.Module) -> bool:
    return type(module).__module__.startswith(("torch._", "torch.export", "torch.fx"))


def _reads_its_mode(module: nn.Module) -> bool:
    """A library may wrap a plain function in a module of its own, which no `eval()` reaches."""
    classes = (kind for kind in type(module).__mro__ if kind is not nn.Module)
    members = (inspect.unwrap(x) for kind in classes for x in vars(kind).values() if callable(x))
    codes = (x.__code__ for x in members if inspect.isfunction(x))
    return isinstance(module, ScriptModule) or any("training" in code.co_names for code in codes)
