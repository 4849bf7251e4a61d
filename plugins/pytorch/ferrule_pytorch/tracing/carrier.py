"""Threading state through a call: into the model's cells before it, and out of them after it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from ferrule import UnsupportedError
from ferrule.frontend import Snapshot, quoted
from ferrule.ir import Array, Shape
from ferrule_pytorch.interop.framework import PYTORCH
from ferrule_pytorch.interop.tensors import to_array
from ferrule_pytorch.tracing.forms import Contents, Form
from ferrule_pytorch.tracing.patching import patched
from ferrule_pytorch.tracing.sharing import Sharing


class Carrier:
    """Makes some cells of a model into inputs and outputs, one of each for each slot.

    Attributes:
        at_first: What the first call finds in each cell: `start`, or else what it holds now.
        sharing: What the calls have shown of the memory of the state.
    """

    def __init__(
        self, model: object, forms: Sequence[Form], start: Sequence[object] | None = None
    ) -> None:
        self._model, self.forms = model, forms
        self.slots = [slot for form in forms for slot in form.slots]
        self.at_first = self.contents() if start is None else list(map(Contents.of, start))
        self._copies = [[_copied(leaf) for leaf in each.leaves] for each in self.at_first]
        self.sharing = Sharing()
        self.note_sharing(self.at_first)

    def shapes(self) -> dict[str, Shape]:
        """The shape of each slot."""
        return {slot.name: slot.shape for slot in self.slots}

    def examples(self) -> dict[str, torch.Tensor]:
        """A tensor for each slot."""
        return {slot.name: torch.zeros(slot.example, dtype=slot.dtype) for slot in self.slots}

    def first_values(self) -> dict[str, Array] | None:
        """A copy of what the first call finds in each slot, if it finds every cell in form."""
        values: dict[str, Array] = {}
        for form, contents in zip(self.forms, self.at_first, strict=True):
            if (leaves := form.match(contents)) is None:
                return None
            for slot, leaf in zip(form.slots, leaves, strict=True):
                values[slot.name] = to_array(slot.tensor(leaf))
        return values

    def contents(self) -> list[Contents]:
        """What is in each cell."""
        return [Contents.of(form.cell.get()) for form in self.forms]

    @contextlib.contextmanager
    def preserving(self) -> Iterator[None]:
        """Put back what is in the cells now."""
        with contextlib.ExitStack() as stack:
            for form in self.forms:
                stack.enter_context(form.cell.holding(form.cell.get()))
            yield

    @contextlib.contextmanager
    def keeping_elements(self) -> Iterator[None]:
        """Put back the elements of the model's own tensors."""
        leaves = (leaf for contents in self.contents() for leaf in contents.leaves)
        copies = [(x.data, _copied(x)) for x in leaves if isinstance(x, torch.Tensor)]
        try:
            yield
        finally:
            for tensor, old in copies:
                if not torch.equal(tensor, old):
                    tensor.copy_(old)

    @contextlib.contextmanager
    def lending(self, state: Sequence[torch.Tensor], is_first: bool) -> Iterator[Turn]:
        """Fill the cells from these inputs or, for the first call, with copies of what they had."""
        if is_first:
            copies = zip(self.at_first, self._copies, strict=True)
            values = [each.spec.unflatten(map(_cloned, leaves)) for each, leaves in copies]
        else:
            leaves = (slot.leaf(x) for slot, x in zip(self.slots, state, strict=True))
            values = [form.filled(leaves) for form in self.forms]
        with contextlib.ExitStack() as stack:
            for form, value in zip(self.forms, values, strict=True):
                stack.enter_context(form.cell.holding(value))
            if any(slot.kind is not torch.Tensor for slot in self.slots):
                for kind in (torch.SymInt, torch.SymFloat):
                    stack.enter_context(patched(kind, "__repr__", _text))
            yield Turn(self, values)

    def tensors(self, contents: Sequence[Contents]) -> dict[str, torch.Tensor]:
        """The tensors in the cells, by their paths."""
        return {
            form.cell.path + key: leaf
            for form, each in zip(self.forms, contents, strict=True)
            for key, leaf in zip(each.keys, each.leaves, strict=True)
            if isinstance(leaf, torch.Tensor)
        }

    def note_sharing(
        self, contents: Sequence[Contents], weights: Collection[int] | None = None
    ) -> None:
        """Note what these contents share. `weights` has the ids of what no call has made."""
        if not self.forms:
            return
        with contextlib.ExitStack() as stack:
            for form in self.forms:
                stack.enter_context(form.cell.holding(None))
            rest = Snapshot.of(self._model, PYTORCH)
        containers = {a.cell.path: b.containers for a, b in zip(self.forms, contents, strict=True)}
        weights = rest.reached if weights is None else weights
        self.sharing.note_values(self.tensors(contents), containers, rest, weights)


class Turn:
    """One call, from when the cells have been filled with `values`."""

    def __init__(self, carrier: Carrier, values: Sequence[object]) -> None:
        self._carrier, self._values = carrier, values
        self._before = [Contents.of(value) for value in values]
        self._versions = {x: (y, y._version) for x, y in carrier.tensors(self._before).items()}

    def following(self) -> list[torch.Tensor]:
        """The next value of each slot."""
        tensors: list[torch.Tensor] = []
        for form, contents in zip(self._carrier.forms, self._carrier.contents(), strict=True):
            if (leaves := form.match(contents)) is None:
                raise changing_form(form.cell.path)
            tensors += (slot.tensor(x) for slot, x in zip(form.slots, leaves, strict=True))
        return tensors

    def finish(self, snapshot: Snapshot) -> None:
        """Undo the call's changes to the cells, so that its snapshot shows only the others."""
        carrier = self._carrier
        carrier.note_sharing(carrier.contents(), snapshot.reached)
        versions = self._versions.items()
        carrier.sharing.note_writes(name for name, (x, old) in versions if x._version != old)
        lent = {id(container) for each in self._before for container in each.containers}
        for holder in snapshot.holders:
            if id(holder.owner) in lent:
                holder.restore()
        for form, value in zip(carrier.forms, self._values, strict=True):
            form.cell.set(value)


def changing_form(path: str) -> UnsupportedError:
    """The error for a cell that no `Form` describes."""
    return UnsupportedError(
        f"{quoted(path)} does not keep one form from call to call. State must be tensors, ints and "
        "floats of fixed types and ranks, alone or in tuples, lists and dicts of a fixed length"
    )


def _text(original: Callable[[Any], str], number: Any) -> str:
    """The text of a carried number would be its symbol's name, in every step."""
    caller = sys._getframe(2)  # beyond the patch's own frame
    if PYTORCH.models_call(caller) and has_free_unbacked_symbols(number):
        raise UnsupportedError("the model makes text of a number that changes from call to call")
    return original(number)


def _copied(leaf: Any) -> Any:
    return leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf


def _cloned(leaf: Any) -> Any:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else leaf
