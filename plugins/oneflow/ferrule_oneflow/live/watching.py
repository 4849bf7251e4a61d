"""Noting what a model's Python does that its job does not show.

That is which operators write in place, and, if sizes are to be freed, what it makes of those.
"""

from __future__ import annotations

import contextlib
import linecache
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import oneflow as flow

from ferrule import UnsupportedError
from ferrule.frontend import Snapshot
from ferrule.ir import Dim, Symbol, dims
from ferrule_oneflow.formulas import Assumption, size_of
from ferrule_oneflow.jobs import Job
from ferrule_oneflow.live import numbers
from ferrule_oneflow.live.aliasing import MARKER, Mark, Note, without_writes
from ferrule_oneflow.live.intercepting import intercepted, replaced
from ferrule_oneflow.live.numbers import Record, Shape, Size, caller, escaped, formula_of, plain

_ONLOOKERS = ("oneflow.nn.graph.", "oneflow.framework.tensor_str", "oneflow.framework.graph_")
"""Modules that read shapes only to describe tensors."""
_IN_PLACE = re.compile(r"[a-z]\w*[^_]_|__i(add|sub|mul|truediv|pow)__|__setitem__")
_IS_INT = re.compile(r"\bis\s+(not\s+)?int\b|\bint\s+is\b")
"""The one test that tells `numbers.INT` from `int`."""
_SHAPE = vars(flow.Tensor)["shape"]


class Watch:
    """Observes one trace."""

    def __init__(self, *, follows_sizes: bool) -> None:
        self._follows_sizes, self._record = follows_sizes, Record()
        self._notes: list[Note] = []
        self._shapes: dict[int, tuple[Any, Shape]] = {}
        self._eager: list[tuple[Any, Note]] = []

    @contextlib.contextmanager
    def observe(self, model: Snapshot) -> Iterator[None]:
        """Enter this around the model's own code."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(intercepted(self._call, model))
            if self._follows_sizes:
                stack.enter_context(replaced(flow, "Size", numbers.FLOW_SIZE))
                for namespace in _may_shadow_int(model):
                    stack.enter_context(replaced(namespace, "int", numbers.INT))
            yield
        if any(note.mark is Mark.WRITTEN for note in self._notes):
            for tensor, note in self._eager:
                self._mark(tensor, note)

    def finish(self, job: Job, *, is_eager: bool) -> tuple[Job, Record]:
        """The job without markers or writes, and the record in terms of the job's own tensors."""
        markers = [node for node in job.nodes if node.op_type == MARKER]
        if len(markers) != len(self._notes):
            raise UnsupportedError(f"the model uses {MARKER}, which Ferrule needs for itself")
        notes = dict(zip(markers, self._notes, strict=True))
        job, operands, layouts = without_writes(
            job, notes, is_eager=is_eager, sizes_vary=self._follows_sizes
        )
        symbols: dict[Symbol, Dim] = {
            size_of(str(number), axis): size_of(operands[marker], axis)
            for number, marker in enumerate(markers)
            for axis in range(len(job.operand_shape(marker)))
        }
        record = self._record
        branches = [
            Assumption(dims.substitute(x.condition, symbols), x.reason) for x in record.branches
        ]
        return job, Record(
            [dims.substitute(formula, symbols) for formula in dict.fromkeys(record.computed)],
            [*branches, *layouts],
            [(dims.substitute(formula, symbols), place) for formula, place in record.escapes],
        )

    def _mark(self, tensor: Any, note: Note) -> Any:
        """A lazy tensor does not know its name in the job, so an operator is put on it."""
        self._notes.append(note)
        return getattr(flow._C, MARKER)(tensor)

    def _call(
        self,
        name: str,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        module, place = caller()
        if module.startswith(_ONLOOKERS):
            return function(*arguments, **keywords)
        first, *others = [*arguments, *keywords.values()] or [None]
        is_tensor = isinstance(first, flow.Tensor) and name != "__init__"
        if self._follows_sizes and is_tensor:
            if first.is_lazy and (answer := self._size_query(name, first, others)) is not None:
                return answer
            self._note_hidden_sizes(name, first, others)
        if self._follows_sizes:
            arguments, keywords = plain(arguments), {k: plain(x) for k, x in keywords.items()}

        def call() -> Any:
            if name in ("copy_", "fill_", "zero_"):
                return _overwrite(first, *plain(others))
            return function(*arguments, **keywords)

        if name in ("tensor", "__init__"):
            result = call()
            self._eager.append((first if result is None else result, Note(Mark.NEW, place)))
            return result
        return self._with_marks(name, call, first, others, place) if is_tensor else call()

    def _with_marks(
        self, name: str, call: Callable[[], Any], tensor: Any, others: list[Any], place: str
    ) -> Any:
        if name in ("numpy", "item", "tolist") and not tensor.is_lazy:
            self._eager.append((tensor, Note(Mark.INSPECTED, place)))
            if isinstance(result := call(), np.ndarray):
                result.flags.writeable = False  # the job would not show a write to it
            return result
        if name == "contiguous" and tensor.is_lazy:
            return self._mark(tensor, Note(Mark.CONTIGUOUS, place))
        if name == "set_data":
            self._mark(tensor, Note(Mark.REBOUND, place))
        has_flag = any(other is True for other in others)
        if name == "clone" or (name, has_flag) in (("to", True), ("slice", False)):
            return flow._C.identity(call())  # the job would not show that it is a copy
        if not (has_flag or _IN_PLACE.fullmatch(name)):
            return call()
        self._mark(tensor, Note(Mark.TARGET, place))
        result = call()
        self._mark(tensor, Note(Mark.WRITTEN, place))
        return result

    def _shape(self, tensor: Any) -> Any:
        shape = _SHAPE.__get__(tensor)
        if not tensor.is_lazy:
            return shape
        if id(tensor) not in self._shapes:
            name = str(len(self._notes))
            self._mark(tensor, Note(Mark.MEASURED, ""))
            sizes = (Size(x, size_of(name, axis), self._record) for axis, x in enumerate(shape))
            self._shapes[id(tensor)] = tensor, Shape(sizes)
        return self._shapes[id(tensor)][1]

    def _size_query(self, name: str, tensor: Any, others: list[Any]) -> Any:
        """The answer, if the function is one that tells a tensor's sizes."""
        if name in ("shape", "size"):
            is_whole = not others or others[0] is None
            return self._shape(tensor) if is_whole else self._shape(tensor)[others[0]]
        if name in ("numel", "nelement"):
            return math.prod(self._shape(tensor))
        if name == "__len__" and tensor.ndim:
            return escaped(self._shape(tensor)[0])
        if name == "set_data":
            self._shapes.pop(id(tensor), None)
        return None

    def _note_hidden_sizes(self, name: str, tensor: Any, others: list[Any]) -> None:
        """Repeat what OneFlow's C++ decides from sizes, only so that it is recorded."""
        if name in ("__getitem__", "__setitem__"):
            for axis, part in _slices(others[0]):
                self._note_bound(tensor, axis, part.start)
                self._note_bound(tensor, axis, part.stop)
        elif name == "stride":
            list(map(escaped, self._shape(tensor)[1:]))
        elif name in ("split", "chunk"):
            size = self._shape(tensor)[others[1] if others[1:] else 0]
            if isinstance(given := others[0], int):
                length = given if name == "split" else -(-size // given)
                count = -(-size // length)
                _ = count == plain(count), size - (plain(count) - 1) * length

    def _note_bound(self, tensor: Any, axis: int, bound: Any) -> None:
        """OneFlow cuts a slice's bounds to the axis, and leaves no op for a slice of all of it."""
        if not isinstance(bound, int) or plain(bound) == 0:
            return
        size, reach = self._shape(tensor)[axis], abs(bound)
        if plain(reach) < plain(size):
            _ = size - reach if plain(bound) < 0 else None
        elif not isinstance(holds := dims.less_equal(formula_of(size), formula_of(reach)), int):
            reason = f"a slice at {caller()[1]} reaches the end of its axis in the example"
            self._record.branches.append(Assumption(holds, reason))


def _overwrite(tensor: Any, value: Any = 0) -> Any:
    """OneFlow traces this form as a write, where it fails or loses the write with the others."""
    tensor[...] = flow.tensor(value) if isinstance(value, np.ndarray) else value
    return tensor


def _may_shadow_int(model: Snapshot) -> list[dict[str, Any]]:
    """The model's namespaces, if their source is at hand and shows that no test would notice."""
    verdicts: dict[int, tuple[dict[str, Any], bool]] = {}
    namespaces = {x.__code__.co_filename: x.__globals__ for x in model.functions}
    for file, namespace in namespaces.items():
        text = "".join(linecache.getlines(file))
        _, is_safe = verdicts.get(id(namespace), (None, "int" not in namespace))
        verdicts[id(namespace)] = namespace, is_safe and bool(text) and not _IS_INT.search(text)
    return [namespace for namespace, is_safe in verdicts.values() if is_safe]


def _slices(index: object) -> Iterator[tuple[int, slice]]:
    """Each slice of an index, with its axis; after an ellipsis that counts from the back."""
    parts = [x for x in (index if isinstance(index, tuple) else (index,)) if x is not None]
    shift = 0
    for position, part in enumerate(parts):
        if part is Ellipsis:
            shift = len(parts)
        elif isinstance(part, slice):
            yield position - shift, part
