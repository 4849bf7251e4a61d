"""Calling the operator of a TorchScript node, so that export records it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from ferrule import UnsupportedError
from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.primitives import DTYPES, OVERRIDES, PRIMITIVES, WITH_ROWS
from ferrule_pytorch.torchscript.values import SYMBOLS, Rows, leaves, settled, tensors_in

REFUSED = {
    "aten::from_file": "reads a file",
    "aten::save": "writes a file",
    "prim::IgnoredPythonOp": "calls Python",
    "prim::PythonOp": "calls Python",
}
_GROWING = ("aten::add_", "aten::append", "aten::extend")
_TO_NUMBER = ("aten::Int", "aten::IntImplicit", "aten::ScalarImplicit", "aten::item")

# What a trace does to sizes, as it is on integers. Each takes its operator's arguments.
_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha: a + b * alpha,
    "clone": lambda a, _format: a,
    "detach": operator.pos,
    "div": lambda a, b, mode: a // b if mode == "floor" or _natural(a, b) else None,
    "floor_divide": operator.floordiv,
    "mul": operator.mul,
    "neg": operator.neg,
    "remainder": operator.mod,
    "rsub": lambda a, b, alpha: b - a * alpha,
    "sub": lambda a, b, alpha: a - b * alpha,
    "to": lambda a, *_options: a,
}


class Operators:
    """Calls operators, and tells `memory` what they read and write.

    `permits` is asked, by name, about each operator that does not belong to PyTorch itself.
    """

    def __init__(self, memory: Memory, permits: Callable[[str], bool]) -> None:
        self._memory, self._permits = memory, permits

    def call(self, node: torch.Node, arguments: Sequence[Any]) -> Any:
        """A node's result, or a tuple of them."""
        kind, schema = node.kind(), _schema(node.schema())
        if kind in REFUSED:
            raise UnsupportedError(f"it {REFUSED[kind]}, which a compiled model cannot do")
        if kind in ("aten::__is__", "aten::__isnot__") and self._are_twins(*arguments):
            raise UnsupportedError("whether the two are one tensor is decided at run time")
        if kind in _TO_NUMBER and (number := self._known(arguments[0])) is not None:
            return settled(torch.sym_int(number) if "Int" in kind else number)
        result = self._function(kind, schema, arguments)(*arguments)
        number = self._number(kind, schema, arguments, result)
        self._note_accesses(kind, schema, arguments)
        if number is not None:
            self._memory[result].numbers[result] = settled(number)
        if schema and [str(item.type) for item in schema.returns] == ["float"]:
            result = torch.sym_float(result)
        return settled(result)

    def _function(
        self, kind: str, schema: torch.FunctionSchema | None, arguments: Sequence[Any]
    ) -> Callable[..., Any]:
        if any(_has_rows(item) for item in arguments):
            if kind not in WITH_ROWS:
                raise UnsupportedError("it takes a list whose length is decided at run time")
            return WITH_ROWS[kind]
        if kind in OVERRIDES:
            return OVERRIDES[kind]
        if schema is not None and _is_dispatched(schema):
            if not kind.startswith("aten::") and not self._permits(_full_name(schema)):
                raise UnsupportedError("it is not PyTorch's own, and may be called only with trust")
            return functools.partial(_dispatch, schema)
        if kind == "aten::to" and schema is not None:
            return functools.partial(_move, schema)
        if kind in PRIMITIVES:
            return PRIMITIVES[kind]
        if kind in ("aten::index", "aten::index_put", "aten::index_put_") and schema is not None:
            return functools.partial(_dispatch, schema)
        raise UnsupportedError("Ferrule does not read this operator of TorchScript")

    def _note_accesses(
        self, kind: str, schema: torch.FunctionSchema | None, arguments: Sequence[Any]
    ) -> None:
        for item in arguments[kind in _GROWING :]:
            if isinstance(item, list):
                self._memory[item].read = True
        for formal, item in zip(schema.arguments if schema else (), arguments, strict=False):
            if formal.alias_info is not None and formal.alias_info.is_write:
                in_list = schema is not None and _is_dispatched(schema)
                for written in tensors_in(item) if in_list else [item]:
                    self._memory.write(written)

    def _are_twins(self, a: Any, b: Any) -> bool:
        return self._memory[a] in self._memory[b].twins

    def _known(self, value: Any) -> Any:
        return self._memory[value].numbers.get(value) if isinstance(value, torch.Tensor) else None

    def _number(
        self, kind: str, schema: torch.FunctionSchema | None, arguments: Sequence[Any], result: Any
    ) -> Any:
        """What a result of rank 0 holds, if that follows from sizes and constants."""
        if not isinstance(result, torch.Tensor) or result.ndim or schema is None:
            return None
        if kind == "prim::NumToTensor":
            return None if isinstance(arguments[0], torch.Tensor) else arguments[0]
        operands = tensors_in(arguments)
        if not operands or any(self._known(tensor) is None for tensor in operands):
            return None
        numbers = [self._known(x) if isinstance(x, torch.Tensor) else x for x in arguments]
        function = _ON_SIZES.get(kind.removeprefix("aten::").removesuffix("_"))
        if function and all(tensor.dtype is torch.int64 for tensor in (result, *operands)):
            return function(*numbers)
        fixed = not any(isinstance(leaf, (*SYMBOLS, torch.Tensor)) for leaf in leaves(numbers))
        if fixed and _is_dispatched(schema) and _is_arithmetic(schema):
            return _folded(schema, arguments, numbers)
        return None


def changes_layout(node: torch.Node) -> bool:
    """Whether a node changes a tensor's sizes or strides in place."""
    schema = _schema(node.schema())
    dispatched = schema is not None and _is_dispatched(schema)
    return dispatched and torch.Tag.inplace_view in _overload(schema).tags


@functools.cache
def _schema(text: str) -> torch.FunctionSchema | None:
    return None if text == "(no schema)" else torch._C.parse_schema(text)


def _full_name(schema: torch.FunctionSchema) -> str:
    return f"{schema.name}.{schema.overload_name}".rstrip(".")


def _is_dispatched(schema: torch.FunctionSchema) -> bool:
    """Whether it is an operator on tensors. Some of those have the names of TorchScript's own."""
    has_tensors = any("Tensor" in str(item.type) for item in (*schema.arguments, *schema.returns))
    return has_tensors and torch._C._dispatch_has_kernel(_full_name(schema))


def _overload(schema: Any) -> Any:
    namespace, name = schema.name.split("::")
    packet = getattr(getattr(torch.ops, namespace), name)
    return getattr(
        packet, schema.overload_name.removesuffix("hacked_twin").rstrip("_") or "default"
    )


def _dispatch(schema: torch.FunctionSchema, *arguments: Any) -> Any:
    positional, keywords = [], {}
    for formal, item in zip(schema.arguments, arguments, strict=True):
        argument = torch.device("cpu") if isinstance(item, torch.device) else item
        if formal.kwarg_only:
            keywords[formal.name] = argument
        else:
            positional.append(argument)
    return _overload(schema)(*positional, **keywords)


def _move(schema: torch.FunctionSchema, x: torch.Tensor, *options: Any) -> torch.Tensor:
    """The overloads of `to` in which the device or the type may be `None`."""
    named = {formal.name: item for formal, item in zip(schema.arguments[1:], options, strict=True)}
    dtype = named.get("dtype")
    return x.to(x.dtype if dtype is None else DTYPES[dtype], copy=named["copy"])


def _has_rows(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, Rows) for item in value)


def _natural(a: Any, b: Any) -> bool:
    """Whether both are sums and products of sizes, so that truncation is rounding down."""

    def natural(number: Any) -> bool:
        if isinstance(number, int):
            return number >= 0
        return bool(number.node.expr.is_nonnegative) and not number.node.expr.is_Add

    return natural(a) and natural(b)


def _is_arithmetic(schema: torch.FunctionSchema) -> bool:
    name = schema.name.removeprefix("aten::")
    return torch.Tag.pointwise in _overload(schema).tags or name in _ON_SIZES


def _folded(schema: torch.FunctionSchema, arguments: Sequence[Any], numbers: Sequence[Any]) -> Any:
    """Arithmetic on fixed sizes, rounded to the types that the trace does it in."""
    with disable_proxy_modes_tracing(), unset_fake_temporarily():
        operands = [
            torch.tensor(number, dtype=item.dtype) if isinstance(item, torch.Tensor) else item
            for item, number in zip(arguments, numbers, strict=True)
        ]
        return _dispatch(schema, *operands).tolist()
