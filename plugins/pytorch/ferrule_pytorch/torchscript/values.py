"""What a TorchScript variable holds while its program is being exported.

Tensors are PyTorch's stand-ins, and a number may be symbolic. A boolean that is not known until
run time is a tensor of rank 0: a symbolic one would be decided on PyTorch's assumption that no
free size is 0 or 1.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import is_concrete_float, is_concrete_int

SYMBOLS = (torch.SymInt, torch.SymFloat)
NUMBERS = (int, float, *SYMBOLS)

UNSET = object()
"""A variable that has no value on this path, and that is not read on it."""


class RaisedError(Exception):
    """The program reached a `raise`."""


@dataclass(eq=False)
class Rows:
    """Within a list, stands for as many items as `tensor` has rows, a number that is not fixed."""

    tensor: torch.Tensor


@dataclass(eq=False)
class Module:
    """A module or another stored object, with the attributes that have been read or set."""

    stored: Any
    path: str
    attributes: dict[str, Any] = field(default_factory=dict)

    def path_of(self, name: str) -> str:
        """How the program reaches one of its attributes."""
        return f"{self.path}.{name}".lstrip(".")


def leaves(value: Any) -> list[Any]:
    """What is in a value, with tuples, lists and dicts opened."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value.tensor if isinstance(value, Rows) else value]


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors among a value's leaves."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def settled(number: Any) -> Any:
    """A symbolic number that has no symbol left in it as a plain one. Anything else is kept."""
    if isinstance(number, torch.SymInt) and is_concrete_int(number):
        return int(number)
    if isinstance(number, torch.SymFloat) and is_concrete_float(number):
        return float(number)
    return number


def as_tensor(value: Any) -> torch.Tensor:
    """A number as a tensor of rank 0 that holds it exactly. A tensor is kept."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, bool):
        return torch.scalar_tensor(value, dtype=torch.bool)
    whole = isinstance(value, (int, torch.SymInt))
    return torch.scalar_tensor(value, dtype=torch.int64 if whole else torch.float64)


def decided(flag: Any) -> Any:
    """A boolean as a plain one, if its value is known: when the tensors are real, it always is."""
    return bool(flag) if type(flag) is torch.Tensor and detect_fake_mode() is None else flag


def negation(flag: Any) -> Any:
    """`not`, for a boolean of either kind."""
    return torch.logical_not(flag) if isinstance(flag, torch.Tensor) else not flag


def conjunction(flags: Iterable[Any]) -> Any:
    """`all`, for booleans of either kind."""
    result: Any = True
    for flag in flags:
        if isinstance(flag, torch.Tensor):
            result = flag if result is True else torch.logical_and(result, flag)
        elif not flag:
            return False
    return result


def disjunction(flags: Iterable[Any]) -> Any:
    """`any`, for booleans of either kind."""
    return negation(conjunction(map(negation, flags)))
