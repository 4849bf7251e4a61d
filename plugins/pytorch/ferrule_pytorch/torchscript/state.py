"""The attributes and constants that a TorchScript program reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ferrule import UnsupportedError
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
    """Stored values as a run sees them. `stand_ins` has export's tensors by the real ones' ids."""

    def __init__(self, stand_ins: Mapping[int, torch.Tensor], memory: Memory) -> None:
        self._stand_ins, self._memory = stand_ins, memory
        self._containers: dict[str, Any] = {}
        self._parameters: set[torch.Tensor] = set()

    def admit(self, value: Any) -> Any:
        """A stored value in the interpreter's terms."""
        value = _plain(value)
        if isinstance(value, (tuple, list)):
            return (list if isinstance(value, list) else tuple)(map(self.admit, value))
        if isinstance(value, dict):
            return {key: self.admit(item) for key, item in value.items()}
        if not isinstance(value, torch.Tensor):
            return Module(value) if isinstance(value, _STORED) else value
        tensor = self._stand_ins.get(id(value), value)
        if value.requires_grad:
            self._parameters.add(tensor)
        return tensor

    def attribute(self, module: Module, name: str) -> Any:
        """An attribute: the same object each time. Every module is in eval mode."""
        if name == "training":
            return False
        if name not in module.attributes:
            value = module.attributes[name] = self.admit(_attribute(module.stored, name))
            if isinstance(value, (list, dict)):
                self._containers[f"{name} {id(value)}"] = value
        return module.attributes[name]

    def child(self, container: Module, key: int | str) -> Any:
        """An item of a `ModuleList` or `ModuleDict`."""
        names = [name for name, _ in torch._C.ModuleDict(container.stored).items()]
        return self.attribute(container, key if isinstance(key, str) else names[key])

    def set_attribute(self, module: Module, name: str, value: Any) -> None:
        """Set an attribute, unless the next call would then compute something else."""
        if module.attributes.setdefault(name, value) is not value:
            raise UnsupportedError(_keeps_state(name))

    def requires_grad(self, tensor: torch.Tensor) -> bool:
        """Whether this is a parameter. PyTorch's own modules choose their path by it."""
        return tensor in self._parameters

    def check(self) -> None:
        """Refuse a run that has changed a stored list or dict."""
        for key, container in self._containers.items():
            if self._memory[container].written:
                raise UnsupportedError(_keeps_state(key.partition(" ")[0]))


def _keeps_state(name: str) -> str:
    return (
        f"the model keeps state in `{name}` from one call to the next; "
        "pass that in as an argument and return it"
    )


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
