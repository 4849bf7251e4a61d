"""PyTorch's rules for the type in which operands of different types are combined."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ferrule import UnsupportedError, ops
from ferrule.frontend import Context
from ferrule.ir import INT64, DType, Expr, Kind, Operand, Value, finite_range, kind, widened
from ferrule_pytorch.interop.tensors import element_type, torch_type


def result_type(context: Context, output: int = 0) -> DType:
    """The element type that PyTorch gives one of a node's results."""
    declared = context.node.result_types[output]
    assert declared is not None
    return declared.dtype


def is_complex(dtype: DType) -> bool:
    """Whether a cast from this type to a real one would drop an imaginary part."""
    return kind(dtype) is Kind.COMPLEX


def common_type(a: Operand, b: Operand) -> DType:
    """`torch.result_type`: for operators, such as comparisons, whose result does not show it."""

    def stand_in(operand: Operand) -> torch.Tensor | float:
        if isinstance(operand, Value):
            return torch.empty(
                [1] * min(operand.rank, 1), dtype=torch_type(operand.dtype), device="meta"
            )
        return 1 if isinstance(operand, Expr) else operand

    return element_type(torch.result_type(stand_in(a), stand_in(b)))


def converted(operand: Operand, dtype: DType) -> Value:
    """A tensor, a size or a Python scalar as a value of `dtype`. Integers wrap, as in PyTorch."""
    if isinstance(operand, Value):
        return ops.cast(operand, dtype)
    if isinstance(operand, Expr):
        return ops.cast(ops.from_dims(operand), dtype)
    if kind(dtype) in Kind.INTEGER | Kind.BOOL:
        low, high = finite_range(dtype)
        if not isinstance(operand, int) or not low <= operand <= high:
            return ops.cast(
                ops.constant(operand, INT64 if isinstance(operand, int) else None), dtype
            )
    return ops.constant(operand, dtype)


def working(operand: Operand, dtype: DType) -> Value:
    """An operand in the type that a result of `dtype` is computed in.

    That is float32 for a narrow float. A tensor is rounded to `dtype` first, but a scalar is not:
    a float16 tensor may be divided by 100000.
    """
    if isinstance(operand, Value) and is_complex(operand.dtype) and not is_complex(dtype):
        raise UnsupportedError("this operator is converted only for real operands")
    if isinstance(operand, Value) and operand.rank:
        return ops.widen(ops.cast(operand, dtype))
    return converted(operand, widened(dtype))


def promoting(
    formula: Callable[..., Value], arity: int, *, one_step: bool = False
) -> Callable[..., Value]:
    """The converter that applies `formula` in the working type of its node's result.

    The first `arity` arguments are promoted, and the others passed on as they are. A formula of
    `one_step` rounds only once anyway, so operands that all have the result's type stay in it.
    """

    def converter(*arguments: Any, context: Context, **keywords: Any) -> Value:
        dtype, operands = result_type(context), list(arguments[:arity])
        if not (one_step and all(isinstance(x, Value) and x.dtype == dtype for x in operands)):
            operands = [working(operand, dtype) for operand in operands]
        return ops.cast(formula(*operands, *arguments[arity:], **keywords), dtype)

    return converter


def overloads(name: str, suffixes: str = "Tensor Scalar") -> list[str]:
    """The keys of an ATen operator's overloads, which differ in which operands are scalars."""
    return [f"aten::{name}.{suffix}" for suffix in suffixes.split()]
