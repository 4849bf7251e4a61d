"""Finding the state that a model keeps in Python objects, by the core's `Rehearsal`.

The calls are compared as terms in symbolic sizes, so the verdict holds at every size.
`writes` does the same for tensors that were there before, and that the model writes to in place.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.utils._sympy import functions

from ferrule import FerruleError
from ferrule.frontend import ConverterMap
from ferrule_pytorch.exported.decompositions import decomposed
from ferrule_pytorch.exported.terms import Evaluation, Sizes, Terms
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.shapes.assumptions import guard_line
from ferrule_pytorch.shapes.input_sizes import InputSizes
from ferrule_pytorch.tracing.cases import Trace
from ferrule_pytorch.tracing.examples import resized
from ferrule_pytorch.tracing.exporting import Call, Exporter, Question
from ferrule_pytorch.tracing.extents import independent

torch.library.define("ferrule::given", "(Tensor x, int call) -> Tensor")
torch.library.register_fake("ferrule::given", lambda x, _call: x.new_empty(x.shape))
_given = torch.ops.ferrule.given.default
"""Marks a tensor as an input of one call. To every other call it is just some tensor."""

_NO_CALL = -1


def changes(call: Call) -> list[str]:
    """The names of what a call has changed in Python objects, or in tensors that hold a number."""
    snapshot = call.watch.snapshot
    return [*snapshot.changes(), *(snapshot.reached[key][0] for key in call.written)]


def kept_state(
    exporter: Exporter,
    trace: Trace,
    inputs: Sequence[torch.Tensor],
    changed: Sequence[str],
    converters: ConverterMap,
    *,
    from_the_start: bool = False,
    paths: Sequence[Trace] = (),
) -> Sequence[str]:
    """Those of the `changed` places through which one call may change a later one's results.

    `from_the_start` is for a model whose first call has a trace of its own: that call comes first.
    `paths` are all the traces of a model that branches on data. A later call may follow any.
    """
    proof = _Proof(exporter, trace, inputs, converters, from_the_start)
    try:
        if proof.repeats(paths or [trace]):
            remembered = [name for name in changed if name not in exporter.rehearsal.unknown]
            return remembered if remembered and not proof.forgets_sizes() else []
    except FerruleError:
        pass
    return exporter.rehearsal.needed or changed


class _Proof:
    """Exports calls in a row, and holds each against the trace."""

    def __init__(
        self,
        exporter: Exporter,
        trace: Trace,
        inputs: Sequence[torch.Tensor],
        converters: ConverterMap,
        from_the_start: bool,
    ) -> None:
        self._exporter, self._trace, self._converters = exporter, trace, converters
        self._inputs, self._from_the_start = list(inputs), from_the_start
        self._shapes = {name: x.type.shape for name, x in trace.sizes.inputs.items()}  # type: ignore[union-attr]
        self._free = [
            [axis for axis, dim in enumerate(shape) if not isinstance(dim, int)]
            for shape in self._shapes.values()
        ]
        self._calls: list[Call] = []
        self._followed: list[Trace] = []

    def repeats(self, paths: Sequence[Trace]) -> bool:
        """Whether every later call at the same sizes computes what the trace of its path does."""
        rehearsed = [path for path in paths if not isinstance(path.reader.structure, Question)]

        def script(inputs: Sequence[torch.Tensor]) -> list[Any]:
            rehearsal = self._exporter.rehearsal
            at_first = self._call(inputs, self._trace).watch.snapshot.reached
            waiting = list(rehearsed)
            while waiting:
                path, known = waiting.pop(), len(rehearsal.unknown)
                rehearsal.settle(functools.partial(self._call_again, inputs, path, at_first))
                if len(rehearsal.unknown) > known:
                    waiting = [other for other in rehearsed if other is not path]
            for path in paths:
                if isinstance(path.reader.structure, Question):
                    self._call(inputs, path)
            return [result for call in self._calls for result in call.results]

        program = self._export(script, self._inputs, self._free)
        restated = self._sizes(program, 0).restated
        calls = range(1, len(self._calls))
        return all(self._agrees(program, restated, call) for call in calls)

    def forgets_sizes(self) -> bool:
        """Whether a call computes the same after a larger one, and after a smaller one."""
        return not any(self._free) or all(map(self._forgets, (2, 0.5)))

    def _forgets(self, scale: float) -> bool:
        count, asked = len(self._inputs), 0

        def script(inputs: Sequence[torch.Tensor]) -> list[Any]:
            nonlocal asked
            earlier = self._call(inputs[count:], self._trace)
            asked = len(detect_fake_mode(inputs).shape_env.guards)  # type: ignore[union-attr]
            return earlier.results + self._call(inputs[:count], self._trace).results

        others = [
            resized(x, [int(n * scale) if axis in free else n for axis, n in enumerate(x.shape)])
            for x, free in zip(self._inputs, self._free, strict=True)
        ]
        try:
            program = self._export(script, self._inputs + others, self._free * 2)
        except FerruleError:  # the source itself cannot make these two calls
            return not self._exporter.rehearsal.needed
        now, before = self._sizes(program, 0), self._sizes(program, count)
        pairs = [(before.traced[x], size) for x, size in now.traced.items() if not size.is_Integer]
        own = {symbol for size in now.traced.values() for symbol in size.free_symbols}
        earlier = {old: new for old, new in pairs if old.is_Symbol and old not in own}
        ordered = {
            function(old, new): new if (function is functions.Min) == (scale > 1) else old
            for old, new in earlier.items()
            for function in (functions.Min, functions.Max)
        }

        def apart(size: sympy.Basic) -> sympy.Basic:
            return sympy.S(size.xreplace(ordered))

        def alike(size: sympy.Basic) -> sympy.Basic:
            return now.restated(sympy.S(size.xreplace(earlier)))

        # The model may ask which call was larger, but nothing else about the earlier one.
        allowed = {sympy.true, sympy.false, *(guard.condition for guard in self._trace.guards)}
        for guard in filter(guard_line, now.shape_env.guards[asked:]):
            if guard.expr.free_symbols & earlier.keys() and alike(guard.expr) not in allowed:
                return False
        terms = Terms()
        results = self._results(terms, program, apart, 1)
        return independent(results, earlier.keys(), terms) and self._agrees(program, alike, 1)

    def _export(
        self, script: Any, inputs: Sequence[torch.Tensor], free: Sequence[Collection[int]]
    ) -> ExportedProgram:
        self._calls, self._followed = [], []
        return decomposed(self._exporter.export(script, inputs, free), self._converters)

    def _call(self, inputs: Sequence[torch.Tensor], path: Trace) -> Call:
        given = [_given(x, len(self._calls)) for x in inputs]
        is_first = self._from_the_start and not self._calls
        self._calls.append(self._exporter.call(given, is_first, path.answers))
        self._followed.append(path)
        return self._calls[-1]

    def _call_again(
        self, inputs: Sequence[torch.Tensor], path: Trace, at_first: Collection[int]
    ) -> Collection[int]:
        """Then forget the elements of each tensor that it overwrote and an earlier call made."""
        versions = _versions(self._calls[-1], at_first)
        call = self._call(inputs, path)
        for key, (name, tensor) in call.watch.snapshot.reached.items():
            if key in versions and tensor._version != versions[key]:
                tensor.copy_(_given(tensor, _NO_CALL))
                self._exporter.rehearsal.unknown.add(f"the elements of {name}")
        return call.written

    def _sizes(self, program: ExportedProgram, start: int) -> InputSizes:
        inputs = program.graph_signature.user_inputs[start:]
        values = {x.name: x.meta.get("val") for x in program.graph.find_nodes(op="placeholder")}
        examples = {name: values[x] for name, x in zip(self._shapes, inputs, strict=False)}
        return InputSizes(examples, _get_shape_env(program.graph_module), self._shapes)

    def _agrees(self, program: ExportedProgram, sizes: Sizes, call: int) -> bool:
        terms, trace = Terms(), self._followed[call]
        expected = terms.of(trace.reader.program, trace.sizes.restated).results
        same_form = self._calls[call].structure == trace.reader.structure
        return same_form and self._results(terms, program, sizes, call) == expected

    def _results(
        self, terms: Terms, program: ExportedProgram, sizes: Sizes, call: int
    ) -> list[Any]:
        start = sum(len(each.results) for each in self._calls[:call])
        results = _OneCall(terms, sizes, call).program(program, {}).results
        return results[start : start + len(self._calls[call].results)]


def _versions(last: Call, at_first: Collection[int]) -> dict[int, int]:
    """How often each tensor that earlier calls have made and kept was written to."""
    snapshot = last.watch.snapshot
    return {
        key: tensor._version
        for key, (_, tensor) in (snapshot.additions().reached | snapshot.reached).items()
        if key not in at_first and PYTORCH.is_traced(tensor)
    }


class _OneCall(Evaluation):
    """Finds the terms of a rehearsal, in which the inputs of one call are the program's."""

    def __init__(self, terms: Terms, sizes: Sizes, number: int) -> None:
        super().__init__(terms, sizes)
        self._number = number

    def operation(self, node: fx.Node, arguments: tuple[Any, ...]) -> Any:
        if node.target is _given:
            x, number = arguments
            if number != _NO_CALL:
                self.call = "" if number == self._number else str(number)
            if number == self._number:
                return x
        return super().operation(node, arguments)
