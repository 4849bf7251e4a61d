"""Stopping a trace whose reasoning about free sizes has run away.

PyTorch asks SymPy about each operator's sizes. That takes it minutes or more for some expressions,
such as those of an image that is scaled by the ratio of a number to its own side. Work is counted
in the expressions that SymPy builds, so the speed of the machine plays no part.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import sympy
from torch import fx

from ferrule import UnsupportedError
from ferrule.frontend import printable
from ferrule_pytorch.interop.diagnostics import running_line
from ferrule_pytorch.tracing.patching import patched, rerouted

ALLOWANCE, RESERVE = 5_000, 25_000
"""What each operator may build, in about half a second, and what all may together beyond that."""


class _Exhausted(BaseException):
    """It is no `Exception`, since PyTorch and SymPy go on after most of those."""


@contextlib.contextmanager
def bounded_effort() -> Iterator[None]:
    """Refuse the model that is traced meanwhile if its operators take too much."""
    allowance, reserve = ALLOWANCE, RESERVE

    def build(original: Callable[..., Any], *arguments: Any) -> Any:
        nonlocal allowance, reserve
        if allowance:
            allowance -= 1
        elif (reserve := reserve - 1) < 0:
            raise _Exhausted(running_line())
        return original(*arguments)

    def record(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        nonlocal allowance
        allowance = ALLOWANCE
        return original(*arguments, **keywords)

    try:
        with (
            rerouted(sympy.Basic.__new__, build),
            patched(fx.proxy.TracerBase, "create_node", record),
        ):
            yield
    except _Exhausted as stop:
        place = f" at {printable(str(stop))}" if str(stop) else ""
        raise UnsupportedError(
            f"PyTorch's tracer would take too long to reason about the free sizes{place}, as it "
            "does where an image is scaled by a ratio of its own sizes. Fix the sizes in `shapes`, "
            "or export the model to ONNX with free sizes and compile that"
        ) from None
