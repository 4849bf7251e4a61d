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
    views: Sequence[str],
    run: int,
    functions: Sequence[str],
    arguments: Sequence[int],
    dtypes: Sequence[str],
    sums: str | None = None,
) -> list[str]:
    """What computes and stores the run at the point `at`. The first view is the result's.

    Value `n` is called `vn`. An epilogue starts from the run `sums`, as `v0`. A view may hold its
    value in a narrower type than the program's.
    """
    result, *operands = views
    types = [TYPES[dtype] for dtype in dtypes]
    runs = {0: sums} if sums else {}
    runs |= {n: f"{view}.read<{types[n]}, {run}>(at)" for n, view in enumerate(operands, 1)}
    lines, last = [], 0
    for step, function in enumerate(functions):
        first, last = step * MAX_ARGUMENTS, len(views) + step
        read = [index for index in arguments[first : first + MAX_ARGUMENTS] if index >= 0]
        value = _expression(function, [f"v{n}" for n in read], dtypes[read[0]], dtypes[last])
        lines.append(f"  const {types[last]} v{last} = {value};")
    return [
        f"const auto compute = [&]({', '.join(f'{types[n]} v{n}' for n in runs)}) {{",
        *lines,
        f"  return v{last};",
        "};",
        f"{result}.write(at, mapped(compute,",
        *(f"  {text}{',' if n < len(operands) else '));'}" for n, text in runs.items()),
    ]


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
