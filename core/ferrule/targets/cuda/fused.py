"""Turning a fused elementwise program (see csrc/cpu/fusion/program.h) into statements."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.targets.cuda.source import TYPES
from ferrule.targets.rules.elementwise import MAX_ARGUMENTS

_OPERATORS = {
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "bitwise_not": "~{}",
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "where": "{} ? {} : {}",
}
_DIVISIONS = {"divide", "floor_divide", "mod", "fmod"}


def statements(
    views: Sequence[str], functions: Sequence[str], arguments: Sequence[int], dtypes: Sequence[str]
) -> list[str]:
    """What computes and stores the element at the point `at`. The first view is the result's.

    Value `n` is called `vn`; in an epilogue, `v0` is the sum that it starts from.
    """
    result, *operands = views
    values = [f"{view}[at]" for view in operands]
    for step, function in enumerate(functions):
        first = step * MAX_ARGUMENTS
        read = [index for index in arguments[first : first + MAX_ARGUMENTS] if index >= 0]
        names = [f"v{index}" for index in read]
        values.append(_expression(function, names, dtypes[read[0]], dtypes[1 + len(values)]))
    lines = [f"const {TYPES[dtypes[n]]} v{n} = {value};" for n, value in enumerate(values, 1)]
    return [*lines, f"{result}[at] = v{len(values) if functions else 0};"]


def _expression(function: str, names: list[str], operand: str, result: str) -> str:
    if function == "cast":
        (x,) = names
        return f"{x} != 0" if result == "bool" else f"scalar::convert<{TYPES[result]}>({x})"
    if (function, operand) == ("bitwise_not", "bool"):
        return f"!{names[0]}"
    if function in _OPERATORS:
        return _OPERATORS[function].format(*names)
    if function in _DIVISIONS and not operand.startswith("float"):
        names[1] = f"Checks(w).divisor({names[1]})"
    return f"scalar::{function}({', '.join(names)})"
