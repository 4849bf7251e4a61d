"""What tracing took for granted about sizes. Each assumption becomes a check in every run."""

from __future__ import annotations

import ast
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from torch.export import ExportedProgram

from ferrule.frontend import Argument, SourceNode
from ferrule.ir import Slot
from ferrule_pytorch.interop.diagnostics import users_line
from ferrule_pytorch.interop.trees import trees
from ferrule_pytorch.shapes.expressions import parse_guard
from ferrule_pytorch.shapes.input_sizes import InputSizes, Place

ARTIFICIAL_MINIMUM = 2
"""By default PyTorch traces as if no size were 0 or 1, and then lets the program run on them."""

_SIZE = re.compile(r"(L\[.+\])\.size\(\)\[(\d+)\]")
_STORAGE = re.compile(r"\.(stride|storage_offset)\(\)")


@dataclass(frozen=True)
class Assumption:
    """A condition on the variables of `InputSizes`, and the line of the model that needed it.

    Where `unless` holds, the condition is known not to matter. One that `is_required` is no branch:
    PyTorch raises an error where it fails.
    """

    condition: sympy.Basic
    location: str = ""
    unless: sympy.Basic = sympy.false
    is_required: bool = False


def assertion_nodes(assumptions: Sequence[Assumption], sizes: InputSizes) -> list[SourceNode]:
    """Nodes that check the assumptions, and the ties between sizes."""
    distinct: dict[sympy.Basic, Assumption] = {}
    for assumption in (*map(Assumption, sizes.ties()), *assumptions):
        distinct.setdefault(assumption.condition, assumption)
    nodes = []
    for condition, assumption in distinct.items():
        if is_checked(condition, sizes):
            symbols = condition.free_symbols | assumption.unless.free_symbols
            places = sorted((sizes.places[symbol] for symbol in symbols), key=str)
            nodes.append(
                SourceNode(
                    "sizes",
                    "ferrule::assume",
                    [place.name for place in places],
                    [],
                    {
                        "condition": Argument(condition),
                        "unless": Argument(assumption.unless),
                        "axes": [place.axis for place in places],
                        "variables": [place.variable for place in places],
                    },
                    location=assumption.location,
                )
            )
    return nodes


def is_checked(condition: sympy.Basic, sizes: InputSizes) -> bool:
    """A condition on sizes that come from data is asserted by nodes of the graph itself."""
    return condition is not sympy.true and condition.free_symbols <= sizes.places.keys()


def guards(sizes: InputSizes) -> Iterator[Assumption]:
    """The way that each question about sizes was answered in tracing and in decomposing."""
    for guard in sizes.shape_env.guards if sizes.shape_env else ():
        # A size of -1 cannot be worked out beside a size of 0.
        is_required = getattr(guard.sloc.framework_loc, "name", "") == "infer_size"
        is_required &= isinstance(guard.expr, sympy.Ne) and guard.expr.rhs == 0
        yield Assumption(sizes.restated(guard.expr), guard_line(guard), is_required=is_required)


def guard_line(guard: Any) -> str:
    """The line that asked a guard's question, if it is the model's own."""
    frame = guard.sloc.framework_loc
    return users_line([frame] if isinstance(frame, traceback.FrameSummary) else [])


def without_artificial_minimum(assumption: Assumption) -> Assumption:
    """Let sizes of 0 and 1 past a guard that only says, in disguise, that there are none.

    Working out a view's strides leaves such guards as `batch*length != batch`.
    """
    condition, variables = assumption.condition, list(assumption.condition.free_symbols)
    if assumption.location or not isinstance(condition, sympy.Ne):
        return assumption
    if len(variables) == 1 or any(side.is_Integer and side for side in condition.args):
        return assumption
    larger = {
        x: ARTIFICIAL_MINIMUM + sympy.Dummy(integer=True, nonnegative=True) for x in variables
    }
    difference = sympy.expand((condition.lhs - condition.rhs).xreplace(larger))
    if difference.is_zero is not False:
        return assumption
    return Assumption(condition, unless=sympy.Or(*(x < ARTIFICIAL_MINIMUM for x in variables)))


def ranges(program: ExportedProgram, sizes: InputSizes) -> Iterator[Assumption]:
    """The bounds that a program declares."""
    for symbol, bounds in program.range_constraints.items():
        if symbol.is_Symbol:
            size = sizes.restated(symbol)
            if bounds.lower.is_Integer:
                low = 0 if bounds.lower == ARTIFICIAL_MINIMUM else bounds.lower
                yield Assumption(sympy.Ge(size, low))
            if bounds.upper.is_Integer:
                yield Assumption(sympy.Le(size, bounds.upper))


def restore_symbols(env: Any) -> None:
    """Give the `ShapeEnv` of a loaded program the exporter's view of the sizes.

    Loading takes a derived size such as `2*s` for a symbol, and forgets that sizes were held to be
    2 or more, which would now leave guards.
    """
    for size, example in list(env.backed_var_to_val.items()):
        if not size.is_Symbol:
            del env.backed_var_to_val[size]
            if len(size.free_symbols) == 1 and size.is_polynomial():
                (symbol,) = size.free_symbols
                env.backed_var_to_val.setdefault(symbol, max(sympy.solve(size - example, symbol)))
    for size, bounds in list(env.var_to_range.items()):
        if not size.is_Symbol:
            del env.var_to_range[size]
        elif env.backed_var_to_val.get(size, 0) >= ARTIFICIAL_MINIMUM:
            env.var_to_range[size] = type(bounds)(
                max(bounds.lower, ARTIFICIAL_MINIMUM), bounds.upper
            )


def saved_guards(
    code: Sequence[str], parameters: dict[str, object], sizes: InputSizes
) -> Iterator[Assumption]:
    """The guards of a program that was saved, which are Python's text over its arguments."""

    def size_of(text: str) -> sympy.Expr | None:
        match = _SIZE.fullmatch(text)
        argument, axis = (match[1], int(match[2])) if match else (text, None)
        place = Place(_input_name(argument, parameters), axis)
        return sizes.restated(sizes.traced[place]) if place in sizes.traced else None

    for guard in code:
        if not _STORAGE.search(guard):  # Ferrule takes any strides
            yield Assumption(parse_guard(guard, size_of))


def _input_name(text: str, parameters: dict[str, object]) -> str:
    """From `L['past'][0].key` to `past.0.key`."""
    keys: list[object] = []
    node = ast.parse(text, mode="eval").body
    while isinstance(node, (ast.Subscript, ast.Attribute)):
        key = node.attr if isinstance(node, ast.Attribute) else getattr(node.slice, "value", None)
        keys.insert(0, key)
        node = node.value
    match keys:
        case ["flat_args", int(index)] if "flat_args" not in parameters:  # from a strict export
            leaf = dict(enumerate(trees.leaves(trees.named_parameters(parameters)[0]))).get(index)
            return leaf.name if isinstance(leaf, Slot) else ""
        case [first, index, *rest] if first not in parameters:  # one of *args or of **kwargs
            keys = [f"{first}_{index}" if isinstance(index, int) else index, *rest]
    return ".".join(map(str, keys))
