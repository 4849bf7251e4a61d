"""Finding out whether a guard against a degenerate size matters.

Much code asks whether a size is 0 or 1, or two sizes are equal, only to take a short cut to the
same result. Each such question leaves a guard, which would shut out sizes that the model allows. So
PyTorch runs both the model and its trace at such a size: if they agree the guard is relaxed, and if
they do not, that size needs a trace of its own.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import sympy
import torch

from ferrule_pytorch.assumptions import Assumption
from ferrule_pytorch.diagnostics import tracer_settings
from ferrule_pytorch.examples import resized
from ferrule_pytorch.expressions import to_dim
from ferrule_pytorch.input_sizes import InputSizes, Place

Pins: TypeAlias = Mapping[Place, int]
_Runner: TypeAlias = Callable[[Sequence[torch.Tensor]], Sequence[Any]]
_Change: TypeAlias = tuple[tuple[sympy.Symbol, int], ...]
"""The variables that differ from the example, with their values."""

_LARGEST_TRIED = 64
_RELATIVE_TOLERANCE = {2: 2e-2, 4: 1e-4}
"""By the size of a floating-point type, as a share of the largest element."""


class _Verdict(enum.Enum):
    AGREE = enum.auto()
    DIFFER = enum.auto()
    NOT_ALLOWED = enum.auto()


class Prober:
    """Holds a trace against its model at sizes that its guards shut out.

    Attributes:
        special_cases: The sizes of 0 or 1 at which the model does what the trace does not.
    """

    def __init__(
        self, sizes: InputSizes, inputs: Sequence[torch.Tensor], model: _Runner, trace: _Runner
    ) -> None:
        self._inputs = dict(zip(sizes.inputs, inputs, strict=True))
        self._model, self._trace = model, trace
        self._sizes = {place: sizes.restated(size) for place, size in sizes.traced.items()}
        self._example = {
            Place(name, axis).variable: size
            for name, tensor in self._inputs.items()
            for axis, size in enumerate(tensor.shape)
        }
        self._verdict = functools.cache(self._judge)
        self.special_cases: list[Pins] = []

    def relaxed(self, assumption: Assumption) -> Assumption:
        """The assumption, or else a degenerate size at which it proves not to matter."""
        condition = assumption.condition
        if not condition.free_symbols <= self._example.keys():
            return assumption
        allowed = [case for excluded in _exclusions(condition) for case in self._harmless(excluded)]
        if isinstance(condition, sympy.Ne) and sympy.Not(condition) in allowed:
            return Assumption(sympy.true)
        return dataclasses.replace(assumption, condition=sympy.Or(condition, *allowed))

    def unguarded(self) -> Iterator[Assumption]:
        """PyTorch's symbols are positive, so a question about 0 leaves no guard. Try each size."""
        for variable in dict.fromkeys(size for size in self._sizes.values() if size.is_Symbol):
            if self._verdict(((variable, 0),)) is _Verdict.DIFFER:
                yield Assumption(sympy.Ne(variable, 0))

    def _harmless(self, case: sympy.Basic) -> list[sympy.Basic]:
        """The parts of a case in which the trace is right."""
        verdicts = {change: self._verdict(change) for change in self._witnesses(case)}
        agreeing = [change for change, verdict in verdicts.items() if verdict is _Verdict.AGREE]
        if agreeing and _Verdict.DIFFER not in verdicts.values():
            return [case]
        return [sympy.And(*(sympy.Eq(*pair) for pair in change)) for change in agreeing]

    def _witnesses(self, case: sympy.Basic) -> list[_Change]:
        """Sizes that are in the case: by each variable alone, or failing that by all together."""

        def first(changes: Iterable[_Change]) -> list[_Change]:
            found = (item for item in changes if to_dim(case, self._example | dict(item)) == 1)
            return list(itertools.islice(found, 1))

        variables = sorted(case.free_symbols, key=str)
        sizes = sorted({*range(_LARGEST_TRIED + 1), *self._example.values()}, reverse=True)
        alone = [first(((variable, size),) for size in sizes) for variable in variables]
        combinations = itertools.chain(
            ([size] * len(variables) for size in sizes),
            itertools.product((1, 0, 2), repeat=len(variables)),
        )
        return list(itertools.chain(*alone)) or first(
            tuple(zip(variables, values, strict=True)) for values in combinations
        )

    def _judge(self, change: _Change) -> _Verdict:
        """Compare on the example's elements, and on random ones in case those are all alike."""
        values = self._example | dict(change)
        sizes: dict[Place, Any] = {
            place: to_dim(size, values) for place, size in self._sizes.items()
        }
        if any(size < 0 for size in sizes.values()):
            return _Verdict.NOT_ALLOWED
        inputs = [
            resized(tensor, [sizes[Place(name, axis)] for axis in range(tensor.ndim)])
            for name, tensor in self._inputs.items()
        ]
        with tracer_settings(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            verdicts = {self._compare(inputs), self._compare(list(map(_scrambled, inputs)))}
        if _Verdict.DIFFER not in verdicts:
            return _Verdict.AGREE if _Verdict.AGREE in verdicts else _Verdict.NOT_ALLOWED
        if all(value <= 1 for _, value in change):
            changed = dict(change)
            self.special_cases.append(
                {place: changed[size] for place, size in self._sizes.items() if size in changed}
            )
        return _Verdict.DIFFER

    def _compare(self, inputs: Sequence[torch.Tensor]) -> _Verdict:
        try:
            with torch.random.fork_rng(devices=[]):
                expected = self._model([tensor.clone() for tensor in inputs])
        except Exception:
            return _Verdict.NOT_ALLOWED
        try:
            actual = self._trace([tensor.clone() for tensor in inputs])
            for pair in zip(actual, expected, strict=True):
                _assert_close(*map(torch.as_tensor, pair))
        except Exception:
            return _Verdict.DIFFER
        return _Verdict.AGREE


def _exclusions(condition: sympy.Basic) -> list[sympy.Basic]:
    """The cases that a condition shuts out, if they are only an equality or a size of 0 or 1."""
    if isinstance(condition, sympy.Ne):
        return [sympy.Not(condition)]
    if isinstance(condition, (sympy.Gt, sympy.Ge, sympy.Lt, sympy.Le)) and condition.lts.is_Integer:
        least = condition.lts + int(condition.rel_op in "<>")
        if least in (1, 2):
            return [sympy.Eq(condition.gts, size) for size in range(least)]
    return []


def _scrambled(tensor: torch.Tensor) -> torch.Tensor:
    """Random elements. Integers may be indices, so they stay between 0 and the example's."""
    if tensor.is_floating_point() or tensor.is_complex():
        values = torch.randn(tensor.shape)
    elif tensor.dtype is torch.bool or not tensor.numel():
        values = torch.randint(2, tensor.shape)
    else:
        values = torch.rand(tensor.shape).mul(tensor.cpu().double().max() + 1).floor()
    return values.to(tensor)


def _assert_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    tolerance = 0.0
    if expected.numel() and (expected.is_floating_point() or expected.is_complex()):
        largest = expected.abs().double().nan_to_num(0, 0, 0).max().item()
        tolerance = largest * _RELATIVE_TOLERANCE.get(expected.element_size(), 1e-7)
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
