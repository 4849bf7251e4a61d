"""Applying an ATen operator that has a converter to terms, and undoing one that gives a view."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule import UnsupportedError, ops
from ferrule.ir import Expr, Value
from ferrule_pytorch.exported.graphs import bound_arguments, operator_name
from ferrule_pytorch.recording.tape import Tape, Term, mapped

aten = torch.ops.aten

RESHAPES = frozenset({aten.view.default, aten.reshape.default, aten._unsafe_view.default})
_KEEP_THE_ORDER = RESHAPES | {
    *(aten.alias.default, aten.detach.default, aten.lift_fresh.default, aten.unsqueeze.default),
    *(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
}
_NARROW = "ferrule::narrow"


@dataclass(frozen=True)
class Call:
    """An operator with all its arguments but the first, as terms, dims and constants."""

    op: Any
    others: Sequence[Any]
    keywords: Mapping[str, Any]


def apply(tape: Tape, op: Any, *arguments: Any, **keywords: Any) -> list[Term]:
    """Run an operator on the examples, and record it.

    Reshapes and slices are recorded with their sizes worked out, since more is known of the free
    sizes now than when they are converted: that there is at least one token, for one.
    """

    def example(item: object) -> object:
        if isinstance(item, Term):
            return item.example
        return tape.sizes.example(item) if isinstance(item, Expr) else item

    run = aten.reshape.default if op in RESHAPES else op
    result = run(*mapped(example, arguments), **mapped(example, keywords))
    examples = [result] if isinstance(result, torch.Tensor) else list(result or ())
    positional, named = bound_arguments(op, arguments, keywords)
    if op in RESHAPES:
        x, shape = arguments
        shape = ops.reshape(Value(x.type), shape).shape
        return tape.emit("aten::view", [x, shape], {}, examples)
    if op is aten.slice.Tensor:
        x, axis, start, stop, step = positional
        first, count = ops.slice_bounds(x.shape[axis], start, stop, step)
        return tape.emit(_NARROW, [x, axis, first, count, step], {}, examples)
    return tape.emit(operator_name(op), positional, named, examples)


def conformed(tape: Tape, x: Term, like: Term) -> Term:
    """A term in the element type and shape of another."""
    if x.example.dtype != like.example.dtype:
        [x] = apply(tape, aten._to_copy.default, x, dtype=like.example.dtype)
    return x if x.shape == like.shape else apply(tape, aten.expand.default, x, like.shape)[0]


def with_view_replaced(tape: Tape, base: Term, call: Call, result: int, view: Term) -> Term:
    """`base`, where `view` has taken the place of one result of `call` on it."""
    op, others = call.op, call.others
    if op in _KEEP_THE_ORDER:
        return apply(tape, aten.view.default, view, base.shape)[0]
    if op in (aten.t.default, aten.transpose.int):
        return apply(tape, op, view, *others)[0]
    if op is aten.permute.default:
        order = [axis % len(base.shape) for axis in others[0]]
        return apply(tape, op, view, list(map(order.index, range(len(order)))))[0]
    if op in (aten.split.Tensor, aten.split_with_sizes.default):
        (_, sizes, axis), _ = bound_arguments(op, [base, *others], call.keywords)
        start = sum(sizes[:result]) if isinstance(sizes, tuple) else sizes * result
        op, others = aten.slice.Tensor, [axis, start, start + view.shape[axis]]
    scatters = {
        aten.slice.Tensor: aten.slice_scatter.default,
        aten.select.int: aten.select_scatter.default,
        aten.diagonal.default: aten.diagonal_scatter.default,
    }
    if op not in scatters:
        raise UnsupportedError(f"the model writes to a tensor through {operator_name(op)}")
    return apply(tape, scatters[op], base, view, *others)[0]
