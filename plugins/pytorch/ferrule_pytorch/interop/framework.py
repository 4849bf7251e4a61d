"""PyTorch, as the core's watch over a model's Python needs to know it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from types import FrameType
from typing import Any

import torch
from torch._subclasses import FakeTensor

from ferrule.frontend import Framework
from ferrule_pytorch.interop.conversions import CONVERSIONS
from ferrule_pytorch.interop.unknowns import TorchUnknown

NUMBERS: Mapping[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
"""The tracer's symbolic numbers, with what they stand for."""

_MAKE_FX_GLOBALS = {"fn", "__builtins__"}
"""Those of the lambda that PyTorch evaluates around each function that it traces."""
_SCRIPT_VALUES = (type(None), int, float, complex, str, torch.device, torch.Tensor, list, tuple)


class _PyTorch(Framework):
    packages = ("ferrule_pytorch", "sympy", "torch")
    internals = ("sympy", "torch._dynamo", "torch._ops", "torch._subclasses", "torch.fx")
    relays = ("abc", "functools", "numpy._core.numeric")
    models = (torch.nn.Module,)
    # `borrowed` puts the first three back, and the TorchScript interpreter only reads the last.
    bookkeeping = ("training", "_flat_weights", "_flat_weight_refs", "_interpreted_source")
    registries = ("_parameters", "_buffers", "_modules", "_c")
    atoms = (torch.dtype, torch.device, *NUMBERS)
    conversions = CONVERSIONS
    unknown = TorchUnknown
    carries_state = True

    def is_traced(self, value: object) -> bool:
        return issubclass(type(value), FakeTensor)

    def eager_type(self, value: object) -> type:
        if self.is_traced(value):
            return torch.nn.Parameter if isinstance(value, torch.nn.Parameter) else torch.Tensor
        return next((x for kind, x in NUMBERS.items() if type(value) is kind), type(value))

    def native_attributes(self, item: object) -> MutableMapping[str, Any] | None:
        return _ScriptAttributes(item) if type(item) is torch._C.ScriptModule else None

    def is_library(self, file: str) -> bool:
        return super().is_library(file) or file.startswith("<eval_with_key")

    def is_models(self, frame: FrameType) -> bool:
        return super().is_models(frame) and frame.f_globals.keys() != _MAKE_FX_GLOBALS


PYTORCH = _PyTorch()


class _ScriptAttributes(MutableMapping[str, Any]):
    """A TorchScript module hands out copies of its lists, so they are shown as tuples."""

    def __init__(self, module: Any) -> None:
        concrete: Any = torch._C.ConcreteModuleType
        self._module = module
        self._names = [*concrete.from_jit_type(module._type()).get_attributes()]

    def __iter__(self) -> Iterator[str]:
        names = (name for name in self._names if name != "training")
        return (name for name in names if isinstance(self[name], _SCRIPT_VALUES))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        value = self._module.getattr(name)
        return tuple(value) if isinstance(value, list) else value

    def __setitem__(self, name: str, value: Any) -> None:
        self._module.setattr(name, value)

    def __delitem__(self, name: str) -> None:
        raise TypeError("a TorchScript module keeps its attributes")
