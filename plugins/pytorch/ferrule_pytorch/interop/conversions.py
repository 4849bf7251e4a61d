"""What a traced model gets for `int`, `float` and `len`. The builtins would fix a free number."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._subclasses import FakeTensor


def _converting(builtin: type, symbolic: Callable[[Any], Any]) -> Callable[..., Any]:
    def convert(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) != 1 or keywords:
            return builtin(*arguments, **keywords)
        [number] = arguments
        if type(number) is FakeTensor:
            number = number.item()
        if type(number) is torch.SymBool:
            number = torch.sym_ite(number, 1, 0)
        return (symbolic if type(number) in (torch.SymInt, torch.SymFloat) else builtin)(number)

    return convert


def _int(number: torch.SymInt | torch.SymFloat) -> Any:
    return number if type(number) is torch.SymInt else torch.sym_int(number)


def _len(value: Any, /) -> Any:
    return value.shape[0] if type(value) is FakeTensor and value.ndim else len(value)


CONVERSIONS: Mapping[Callable[..., Any], Callable[..., Any]] = {
    float: _converting(float, torch.sym_float),
    int: _converting(int, _int),
    len: _len,
}
