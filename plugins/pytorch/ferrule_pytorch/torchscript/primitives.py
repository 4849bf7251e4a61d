"""TorchScript's own operators, on numbers, strings and containers, which export does not record."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule_pytorch.torchscript.values import (
    NUMBERS,
    SYMBOLS,
    UNSET,
    RaisedError,
    Rows,
    as_tensor,
    conjunction,
    disjunction,
    negation,
    settled,
)

# In TorchScript an element type is its place in this list.
_DTYPE_NAMES = """
    uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool qint8
    quint8 qint32 bfloat16
"""
DTYPES: list[torch.dtype] = [getattr(torch, name) for name in _DTYPE_NAMES.split()]

_CPU = torch.device("cpu")
_REAL_FUNCTIONS = """
    acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 log log10 log1p sin sinh sqrt tan
    tanh
"""
_STRING_METHODS = "endswith isdigit lower replace startswith strip upper"


def compare(relation: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """A relation between numbers. It is left to run time unless it holds at every size or none."""
    if isinstance(a, SYMBOLS) or isinstance(b, SYMBOLS):
        whole = isinstance(a, (int, torch.SymInt)) and isinstance(b, (int, torch.SymInt))
        if whole and isinstance(difference := settled(a - b), int):
            return relation(difference, 0)
        return relation(as_tensor(a), as_tensor(b))
    return relation(a, b)


def equal(a: Any, b: Any) -> Any:
    """`==`, through tuples and lists."""
    if isinstance(a, (tuple, list)):
        return len(a) == len(b) and conjunction(map(_equal_items, a, b))
    return compare(operator.eq, a, b)


def _equal_items(a: Any, b: Any) -> Any:
    if isinstance(a, torch.Tensor) or isinstance(b, torch.Tensor):
        raise UnsupportedError("it compares lists of tensors")
    return equal(a, b)


def _identical(a: Any, b: Any) -> Any:
    both_given = a is not None and b is not None
    return equal(a, b) if both_given and bool in (type(a), type(b)) else a is b


def _contains(container: Any, item: Any) -> Any:
    if isinstance(container, list):
        return disjunction(_equal_items(other, item) for other in container)
    return item in container


def _truth(value: Any) -> Any:
    return value.reshape(()) != 0 if isinstance(value, torch.Tensor) else negation(equal(value, 0))


def _number(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(dtype).item()
    return (torch.sym_float if dtype.is_floating_point else torch.sym_int)(value)


def _real_function(name: str, x: Any) -> Any:
    if isinstance(x, SYMBOLS):
        return getattr(torch, name)(as_tensor(x).double()).item()
    return getattr(math, name)(x)


def _extreme(choose: Callable[[Any, Any], Any], *numbers: Any) -> Any:
    items = numbers[0] if len(numbers) == 1 else numbers
    if not all(isinstance(item, NUMBERS) for item in items):
        raise UnsupportedError("it takes the least or greatest of something other than numbers")
    return functools.reduce(choose, items)


def _length(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape[0]
    return sum(item.tensor.shape[0] if isinstance(item, Rows) else 1 for item in value)


def _item(container: Any, key: Any) -> Any:
    if not isinstance(container, list):
        return container[key]
    if not any(isinstance(item, Rows) for item in container):
        return container[key]
    return (container[0].tensor if len(container) == 1 else _stacked(container)).select(0, key)


def _stacked(items: list[Any]) -> torch.Tensor:
    return torch.cat([item.tensor if isinstance(item, Rows) else item[None] for item in items])


def _stack(items: list[Any], dim: int) -> torch.Tensor:
    return _stacked(items).movedim(0, dim)


def _concatenate(items: list[Any], dim: int) -> torch.Tensor:
    def joined(rows: torch.Tensor) -> torch.Tensor:
        axis = dim % (rows.ndim - 1)
        return rows.movedim(0, axis).flatten(axis, axis + 1)

    return torch.cat(
        [joined(item.tensor) if isinstance(item, Rows) else item for item in items], dim
    )


def _unbind(x: torch.Tensor, dim: int) -> list[Any]:
    fixed = isinstance(settled(x.shape[dim]), int)
    return list(x.unbind(dim)) if fixed else [Rows(x.movedim(dim, 0))]


def _tensor(data: Any, dtype: int | None = None, *_placement: Any, copy: bool = True) -> Any:
    wanted = None if dtype is None else DTYPES[dtype]
    if isinstance(data, torch.Tensor):
        return data.to(wanted or data.dtype, copy=copy)
    return torch.tensor(data, dtype=wanted)


def _to_list(x: torch.Tensor, _rank: int, _element: int) -> Any:
    if x.ndim:
        return [_to_list(row, _rank, _element) for row in x.unbind()]
    return x.clone() if x.dtype is torch.bool else x.item()


def _range_length(start: Any, stop: Any, step: int) -> Any:
    """It may be negative, which to a loop is the same as 0."""
    return (stop - start + step - 1) // step if step > 0 else (start - stop - step - 1) // -step


def _format(template: str, *items: Any) -> str:
    for item in items:
        known = not isinstance(item, (torch.Tensor, *SYMBOLS))
        template = template.replace("{}", str(item) if known else "?", 1)
    return template


def _raise(message: str, _kind: str | None = None) -> None:
    raise RaisedError(message)


def _nothing(*_arguments: Any) -> None:
    return None


def _same(value: Any) -> Any:
    return value


def _extend(items: list[Any], more: list[Any]) -> list[Any]:
    items.extend(more)
    return items


def _set_item(container: Any, key: Any, item: Any) -> Any:
    container[key] = item
    return container


WITH_ROWS: dict[str, Callable[..., Any]] = {
    "aten::__getitem__": _item,
    "aten::add_": _extend,
    "aten::append": lambda items, item: _extend(items, [item]),
    "aten::cat": _concatenate,
    "aten::concat": _concatenate,
    "aten::extend": _extend,
    "aten::len": _length,
    "aten::stack": _stack,
}
"""All that can be done with a list whose length is not fixed."""

OVERRIDES: dict[str, Callable[..., Any]] = {
    "aten::_shape_as_tensor": lambda x: torch.tensor(x.shape, dtype=torch.int64),
    "aten::is_floating_point": torch.is_floating_point,
    "aten::size": lambda x, dim=None: list(x.shape) if dim is None else x.shape[dim],
    "aten::unbind": _unbind,
}
"""Operators on tensors that are not called as they are."""

PRIMITIVES: dict[str, Callable[..., Any]] = {
    # Numbers and booleans
    "aten::Bool": _truth,
    "aten::Float": lambda value: _number(value, torch.float64),
    "aten::FloatImplicit": lambda value: _number(value, torch.float64),
    "aten::Int": lambda value: _number(value, torch.int64),
    "aten::IntImplicit": lambda value: _number(value, torch.int64),
    "aten::ScalarImplicit": lambda x: x.item(),
    "aten::__and__": operator.and_,
    "aten::__derive_index": lambda index, start, step: start + index * step,
    "aten::__is__": _identical,
    "aten::__isnot__": lambda a, b: negation(_identical(a, b)),
    "aten::__lshift__": operator.lshift,
    "aten::__not__": negation,
    "aten::__or__": operator.or_,
    "aten::__range_length": _range_length,
    "aten::__rshift__": operator.rshift,
    "aten::__xor__": operator.xor,
    "aten::add": operator.add,
    "aten::ceil": math.ceil,
    "aten::div": operator.truediv,
    "aten::divmod": lambda a, b: (a // b, a % b),
    "aten::eq": equal,
    "aten::floor": math.floor,
    "aten::floordiv": operator.floordiv,
    "aten::ge": functools.partial(compare, operator.ge),
    "aten::gt": functools.partial(compare, operator.gt),
    "aten::le": functools.partial(compare, operator.le),
    "aten::lt": functools.partial(compare, operator.lt),
    "aten::mul": operator.mul,
    "aten::ne": lambda a, b: negation(equal(a, b)),
    "aten::neg": operator.neg,
    "aten::pow": operator.pow,
    "aten::remainder": operator.mod,
    "aten::round": round,
    "aten::sub": operator.sub,
    "prim::abs": abs,
    "prim::max": functools.partial(_extreme, torch.sym_max),
    "prim::min": functools.partial(_extreme, torch.sym_min),
    **{
        f"aten::{name}": functools.partial(_real_function, name) for name in _REAL_FUNCTIONS.split()
    },
    # Containers and strings
    "aten::Delete": operator.delitem,
    "aten::Size": list,
    "aten::__contains__": _contains,
    "aten::__getitem__": _item,
    "aten::_set_item": _set_item,
    "aten::_unwrap_optional": _same,
    "aten::add_": _extend,
    "aten::all": conjunction,
    "aten::any": lambda items: disjunction(map(_truth, items)),
    "aten::append": WITH_ROWS["aten::append"],
    "aten::clear": lambda container: container.clear(),
    "aten::copy": lambda container: container.copy(),
    "aten::dict": dict,
    "aten::extend": _extend,
    "aten::format": _format,
    "aten::get": dict.get,
    "aten::insert": list.insert,
    "aten::items": lambda mapping: list(mapping.items()),
    "aten::keys": list,
    "aten::len": _length,
    "aten::list": list,
    "aten::pop": lambda container, *arguments: container.pop(*arguments),
    "aten::reverse": list.reverse,
    "aten::slice": lambda items, start, stop, step: items[start:stop:step],
    "aten::str": lambda value: _format("{}", value),
    "aten::sum": sum,
    "aten::update": dict.update,
    "aten::values": lambda mapping: list(mapping.values()),
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::TupleIndex": operator.getitem,
    "prim::Uninitialized": lambda: UNSET,
    "prim::unchecked_cast": _same,
    "prim::unchecked_unwrap_optional": _same,
    **{f"aten::{name}": getattr(str, name) for name in _STRING_METHODS.split()},
    # Tensors
    "aten::__interpolate": torch.nn.functional.interpolate,
    "aten::as_tensor": functools.partial(_tensor, copy=False),
    "aten::cpu": _same,
    "aten::device": lambda *_name: _CPU,
    "aten::dim": lambda x: x.ndim,
    "aten::numel": lambda x: x.numel(),
    "aten::tensor": _tensor,
    "prim::NumToTensor": as_tensor,
    "prim::data": lambda x: x.detach(),
    "prim::device": lambda _x: _CPU,
    "prim::dtype": lambda x: DTYPES.index(x.dtype),
    "prim::is_cpu": lambda _x: True,
    "prim::is_cuda": lambda _x: False,
    "prim::is_nested": lambda x: x.is_nested,
    "prim::is_quantized": lambda x: x.is_quantized,
    "prim::is_sparse": lambda x: x.is_sparse,
    "prim::layout": lambda _x: 0,
    "prim::shape": lambda x: list(x.shape),
    "prim::tolist": _to_list,
    "prim::type": lambda device: device.type,
    # The world outside: that of a plain call from Python, with nothing printed
    "aten::has_torch_function": lambda *_tensors: False,
    "aten::is_autocast_cpu_enabled": lambda: False,
    "aten::is_autocast_enabled": lambda *_device: False,
    "aten::is_grad_enabled": lambda: True,
    "aten::is_scripting": lambda: True,
    "aten::set_grad_enabled": _nothing,
    "aten::wait": _same,
    "aten::warn": _nothing,
    "prim::Print": _nothing,
    "prim::RaiseException": _raise,
}
"""By name, for every overload that is not an operator of PyTorch's dispatcher."""
