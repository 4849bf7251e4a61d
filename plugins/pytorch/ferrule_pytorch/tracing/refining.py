"""What one trace shows of the state that is threaded through it: its sizes, and what is needed."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.ir import Array, Dim, Symbol
from ferrule_pytorch.exported.terms import Term, Terms
from ferrule_pytorch.shapes.input_sizes import Place
from ferrule_pytorch.tracing.cases import Trace
from ferrule_pytorch.tracing.forms import Form, Slot


class Sketch:
    """A trace whose last inputs and outputs are the slots of `forms`."""

    def __init__(self, forms: Sequence[Form], trace: Trace) -> None:
        self._forms, self._trace, self._terms = forms, trace, Terms()
        self._slots = [slot for form in forms for slot in form.slots]
        results = self._terms.of(trace.reader.program, trace.sizes.restated).results
        count = len(results) - len(self._slots)
        self._results = results[:count]
        self._following = dict(zip((x.name for x in self._slots), results[count:], strict=True))

    def refines_sizes(self) -> bool:
        """Whether a fixed size changes, or sizes of one name part."""
        return any(self._shapes()[slot.name] != slot.shape for slot in self._slots)

    def refined(self) -> list[Form]:
        """The forms, with a name of its own for each such size."""
        shapes = self._shapes()

        def leaf(old: object) -> object:
            return (
                dataclasses.replace(old, shape=shapes[old.name]) if isinstance(old, Slot) else old
            )

        return [dataclasses.replace(x, leaves=list(map(leaf, x.leaves))) for x in self._forms]

    def needed(self) -> list[Form]:
        """The forms, less those whose slots seem to reach no result of this call or a later one."""
        names: set[str] = set()
        while True:
            roots = [*self._results, *(self._following[name] for name in names)]
            if (found := self._read_by(roots)) == names:
                break
            names = found
        return [x for x in self._forms if not x.slots or names & {slot.name for slot in x.slots}]

    def may_start_from(self, values: Mapping[str, Array]) -> bool:
        """Whether some slots may have these values. Only a size that grows may be any."""
        named: dict[Dim, int] = {}
        for slot in (slot for slot in self._slots if slot.name in values):
            for axis, (dim, size) in enumerate(
                zip(slot.shape, values[slot.name].shape, strict=True)
            ):
                if isinstance(dim, int):
                    fits = dim == size
                else:
                    fits = self._grows(slot, axis) and named.setdefault(dim, size) == size
                if not fits:
                    return False
        return True

    def _grows(self, slot: Slot, axis: int) -> bool:
        before = self._trace.expressions[Place(slot.name, axis)]
        after = self._following[slot.name].shape[axis]
        return after != before and before in getattr(after, "free_symbols", ())

    def _shapes(self) -> dict[str, tuple[Dim, ...]]:
        groups: dict[object, Dim] = {}

        def dim(name: str, axis: int, before: Dim, after: Any) -> Dim:
            if isinstance(before, int) and before == after:
                return before
            return groups.setdefault((before, after), Symbol(f"{name}.{axis}"))

        return {
            slot.name: tuple(
                dim(slot.name, axis, *sizes)
                for axis, sizes in enumerate(
                    zip(slot.shape, self._following[slot.name].shape, strict=True)
                )
            )
            for slot in self._slots
        }

    def _read_by(self, results: Sequence[Any]) -> set[str]:
        inputs, places = list(self._trace.sizes.inputs), self._trace.sizes.places
        parts = self._terms.within(results)
        names = {inputs[x.arguments[1]] for x in parts if isinstance(x, Term) and x.op == "input"}
        return (names | {places[x].name for x in parts if x in places}) & self._following.keys()
