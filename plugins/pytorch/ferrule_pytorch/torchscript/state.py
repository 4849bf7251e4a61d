"""The attributes and constants that a TorchScript program reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.values import Module, tensors_in

_STORED = (torch._C.ScriptModule, torch._C.ScriptObject)


def constant_of(node: torch.Node) -> Any:
    """The value of a `prim::Constant`."""
    return node.output().toIValue()


def stored_tensors(graph: torch.Graph, module: Any) -> dict[str, torch.Tensor]:
    """The tensors among a graph's constants and the attributes that it names, by identifier."""
    known = {} if module is None else {next(graph.inputs()).unique(): ("", module)}
    found: dict[int, tuple[str, torch.Tensor]] = {}
    for node in _nodes(graph):
        if node.kind() == "prim::Constant":
            path, value = "constant", constant_of(node)
        elif node.kind() == "prim::GetAttr" and node.input().unique() in known:
            path, owner = known[node.input().unique()]
            path, value = f"{path}_{node.s('name')}", _attribute(owner, node.s("name"))
        else:
            continue
        if isinstance(value, _STORED):
            known[node.output().unique()] = path, value
        for tensor in tensors_in(_plain(value)):
            found.setdefault(id(tensor), (re.sub(r"\W", "_", path).strip("_"), tensor))
    return {f"{path}_{index}": tensor for index, (path, tensor) in enumerate(found.values())}


class State:
    """Stored values as a run sees them. `stand_ins` has export's tensors by the real ones' ids.

    The stored objects are never changed. What a run sets goes into `kept` by its path, where the
    next run finds it.
    """

    def __init__(
        self, stand_ins: Mapping[int, torch.Tensor], memory: Memory, kept: dict[str, Any]
    ) -> None:
        self._stand_ins, self._memory, self._kept = stand_ins, memory, kept
        self._containers: dict[str, Any] = {}
        self._parameters: set[torch.Tensor] = set()

    def admit(self, value: Any, path: str = "") -> Any:
        """A stored value in the interpreter's terms."""
        value = _plain(value)
        if isinstance(value, (tuple, list)):
            items = (self.admit(item, f"{path}.{index}") for index, item in enumerate(value))
            return list(items) if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {key: self.admit(item, f"{path}.{key}") for key, item in value.items()}
        if not isinstance(value, torch.Tensor):
            return Module(value, path) if isinstance(value, _STORED) else value
        tensor = self._stand_ins.get(id(value), value)
        if value.requires_grad:
            self._parameters.add(tensor)
        return tensor

    def attribute(self, module: Module, name: str) -> Any:
        """An attribute: the same object each time. Every module is in eval mode."""
        if name == "training":
            return False
        if name not in module.attributes:
            path = module.path_of(name)
            stored = self.admit(_attribute(module.stored, name), path)
            value = module.attributes[name] = self._kept.get(path, stored)
            if any(isinstance(part, (list, dict)) for part in _parts(value)):
                self._containers[path] = value
        return module.attributes[name]

    def child(self, container: Module, key: int | str) -> Any:
        """An item of a `ModuleList` or `ModuleDict`."""
        names = [name for name, _ in torch._C.ModuleDict(container.stored).items()]
        return self.attribute(container, key if isinstance(key, str) else names[key])

    def set_attribute(self, module: Module, name: str, value: Any) -> None:
        """Set an attribute, for this run and the next."""
        module.attributes[name] = self._kept[module.path_of(name)] = value
        self._containers.pop(module.path_of(name), None)

    def requires_grad(self, tensor: torch.Tensor) -> bool:
        """Whether this is a parameter. PyTorch's own modules choose their path by it."""
        return tensor in self._parameters

    def finish(self) -> None:
        """Keep the stored lists and dicts that the run has changed."""
        for path, value in self._containers.items():
            containers = (part for part in _parts(value) if isinstance(part, (list, dict)))
            if any(self._memory[part].written for part in containers):
                self._kept[path] = value


def _parts(value: Any) -> Iterator[Any]:
    """A value, and all that is in it."""
    yield value
    if isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _parts(item)


def _attribute(owner: Any, name: str) -> Any:
    is_module = isinstance(owner, torch._C.ScriptModule)
    read = getattr(owner, "getattr" if is_module else "__getattr__")
    return read(name)


def _plain(value: Any) -> Any:
    if isinstance(value, torch.jit.ScriptModule):
        return value._c
    if isinstance(value, torch._C.ScriptList):
        return list(value)
    return dict(value.items()) if isinstance(value, torch._C.ScriptDict) else value


def _nodes(block: Any) -> Iterator[torch.Node]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)
