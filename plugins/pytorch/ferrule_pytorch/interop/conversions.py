"""What a traced model gets for `int`, `float` and `len`. The builtins would fix a free number."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._subclasses import FakeTensor


def _convert(
    builtin: type, symbolic: Callable[[Any], Any], /, *arguments: Any, **keywords: Any
) -> Any:
    if len(arguments) != 1 or keywords:
        return builtin(*arguments, **keywords)
    [number] = arguments
    if type(number) is FakeTensor:
        number = number.item()
    if type(number) is torch.SymBool:
        number = torch.sym_ite(number, 1, 0)
    return (symbolic if type(number) in (torch.SymInt, torch.SymFloat) else builtin)(number)


def _int(number: torch.SymInt | torch.SymFloat) -> Any:
    return number if type(number) is torch.SymInt else torch.sym_int(number)


def _len(value: Any, /) -> Any:
    return value.shape[0] if type(value) is FakeTensor and value.ndim else len(value)


CONVERSIONS: Mapping[Callable[..., Any], Callable[..., Any]] = {
    float: functools.partial(_convert, float, torch.sym_float),
    int: functools.partial(_convert, int, _int),
    len: functools.partial(_len),
}
"""Python calls a `partial` as it does a builtin, so an error arises at the same instruction."""
