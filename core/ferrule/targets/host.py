"""Host kernels: ops that no target has, run by their NumPy reference while the GIL is held."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule import _native
from ferrule.errors import FerruleError, ModelError
from ferrule.frozen import frozen
from ferrule.ir import Op, Origin, SequenceType, Symbol, TensorType, Type, dims
from ferrule.ir.interpreter import run_reference
from ferrule.ir.types import cases_of
from ferrule.targets.strings import StringTable

_BYTES_PER_ELEMENT = 64
"""Of its results, a generous guess at what a reference needs: it has float64 temporaries."""


@frozen
class HostKernel:
    """One node. Its first operand is the values of the `symbols` in its attributes."""

    op: Op
    symbols: Sequence[Symbol]
    operands: Sequence[Type]
    results: Sequence[Type]
    origins: tuple[Origin, ...]

    def __call__(self, arguments: list[Any], strings: StringTable) -> list[Any]:
        """Compute the node's results, as the runtime takes them."""
        numbers, *rest = arguments
        sizes = dict(zip(self.symbols, numbers.tolist(), strict=True))
        op = self.op.map_dims(functools.partial(dims.substitute, values=sizes))
        if sizes:
            self._require_memory(sizes, rest)
        try:
            results = run_reference(op, list(map(strings.decode, rest, self.operands)))
            return [
                strings.encode(_checked(*pair)) for pair in zip(results, self.results, strict=True)
            ]
        except MemoryError:
            raise
        except Exception as error:
            where = self.origins[0] if self.origins else op.mnemonic
            if isinstance(error, FerruleError):
                raise type(error)(f"{where}: {error}") from None
            raise ModelError(f"{where}: its host kernel failed with {error!r}") from error

    def _require_memory(self, sizes: dict[Symbol, int], operands: list[Any]) -> None:
        """A size read from data can ask for any amount, and NumPy takes what the system grants."""
        known = dict(sizes)
        for operand, type_ in zip(operands, self.operands, strict=True):
            if isinstance(type_, TensorType):
                pairs = zip(type_.shape, operand.shape, strict=True)
                known.update((dim, size) for dim, size in pairs if isinstance(dim, Symbol))
        elements = sum(
            math.prod(max(dims.bounds(dims.substitute(dim, known))[0], 1) for dim in type_.shape)
            for type_ in self.results
            if isinstance(type_, TensorType)
        )
        _native.require_memory(min(elements, dims.MAX_SIZE) * _BYTES_PER_ELEMENT)


def _checked(value: Any, type_: Type | None) -> Any:
    """Kernels trust their operands, so a plugin's reference is held to its shape function."""
    if isinstance(type_, SequenceType):
        return [_checked(item, type_.element) for item in value]
    if not any(
        (value.dtype, value.ndim) == (case.dtype, case.rank)
        and all(a == b for a, b in zip(case.shape, value.shape, strict=True) if isinstance(a, int))
        for case in cases_of(type_)
    ):
        raise ModelError(f"its reference gave {value.dtype}{list(value.shape)} for a {type_}")
    return np.asarray(value, order="C")
