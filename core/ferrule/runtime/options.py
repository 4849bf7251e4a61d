"""The options that say how a graph is compiled, checked before any work is done."""

from __future__ import annotations

import numbers
import re

from ferrule.errors import InputError, UnsupportedError
from ferrule.frozen import frozen

_PRECISIONS = ("tf32", "float16", "bfloat16")


@frozen
class Options:
    """`ferrule.compile` describes each."""

    target: str = "cpu"
    threads: int | None = None
    opt_level: int = 2
    precision: str | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"cpu|cuda(:[0-9]{1,9})?", str(self.target)):
            raise InputError(f"`target` must be 'cpu', 'cuda' or 'cuda:N', not {self.target!r}")
        if self.precision is not None and str(self.precision) not in _PRECISIONS:
            raise InputError(
                f"`precision` must be None, 'tf32', 'float16' or 'bfloat16', not {self.precision!r}"
            )
        if self.precision not in (None, "bfloat16") and self.gpu is None:
            raise UnsupportedError(f"precision={self.precision!r} is for CUDA only")
        self._whole_number("opt_level", 0, 2)
        if self.threads is not None:
            self._whole_number("threads", 1, 2**31 - 1)
        if self.seed is not None:
            self._whole_number("seed", 0, 2**63 - 1)

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that is the target, if one is."""
        kind, _, number = str(self.target).partition(":")
        return int(number or 0) if kind == "cuda" else None

    def _whole_number(self, name: str, low: int, high: int) -> None:
        given = getattr(self, name)
        if (
            isinstance(given, bool)
            or not isinstance(given, numbers.Integral)
            or not low <= int(given) <= high
        ):
            raise InputError(f"`{name}` must be a whole number from {low} to {high}, not {given!r}")
        object.__setattr__(self, name, int(given))
