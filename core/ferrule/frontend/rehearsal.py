"""Whether what a model's Python keeps from one call changes the results of the next.

A trace shows one call. If that call wrote nothing, every call is like it. Otherwise the frontend
traces a rehearsal of several calls. What settles after a call, as a memo does, must leave the
results the same expression of the inputs. What changes in every call, as a counter does, is swapped
for an object that tells if it is read. Together these hold for any number of calls.
"""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from ferrule.errors import UnsupportedError, quoted
from ferrule.frontend.attributes import ABSENT, Framework, Place, Snapshot, name_of
from ferrule.frontend.schedule import needed_nodes
from ferrule.frontend.source import Argument, Reference, SourceGraph
from ferrule.frontend.trees import Trees

_T = TypeVar("_T")

_READS = """abs array bool call contains eq float floordiv format ge getitem gt hash index
    int iter le len lt matmul mod ne neg next pow repr rfloordiv rmatmul rmod rpow rtruediv str
    truediv"""
_UPDATES = "add iadd imul isub mul radd rmul rsub sub"


class Rehearsal:
    """Watches a model from before its first trace.

    Attributes:
        before: The model as it was then.
    """

    def __init__(self, model: object, framework: Framework) -> None:
        self._model, self._framework = model, framework
        self.before, self._generators = Snapshot(model, framework), _generators()
        self._names: list[str] = []

    def is_needed(self) -> bool:
        """Whether the calls so far may have left something for the next."""
        changes = [*self.before.changes(), *self.before.streams]
        self._names = list(map(name_of, changes))
        if _generators() != self._generators:
            self._names.append("random")
        return bool(self._names)

    def perform(self, call: Callable[[], _T], other_call: Callable[[], object]) -> list[_T]:
        """Within a trace, the results of `call` as the first, after `other_call`, and any later."""
        results = [call()]
        self.is_needed()
        self.before.restore()
        other_call()
        results.append(call())
        settled = Snapshot(self._model, self._framework)
        call()
        changing = [*_replaceable(settled.changes()), *settled.streams]
        read: list[str] = []
        for holder, key in changing:
            holder.write(key, _Unreadable(name_of((holder, key)), read))
        try:
            results.append(call())
            read += (x._name for x in Trees().leaves(results[-1]) if type(x) is _Unreadable)
        except Exception:
            if not changing:
                raise
            read += map(name_of, changing)
        finally:
            for holder, key in changing:
                holder.write(key, holder.held.get(key, ABSENT))
        if read:
            raise self.refusal(read[:1])
        return results

    def judge(self, graph: SourceGraph, results: Sequence[object]) -> None:
        """Refuse the model unless the results of `perform` agree.

        Args:
            graph: The trace, whose outputs are the tensors of one result after those of another.
            results: What else there is to each result.
        """
        digests = _digests(graph, {name: name.encode() for name in graph.inputs}, graph.constants)
        count = len(digests) // len(results)
        if digests != digests[:count] * len(results) or len(set(map(repr, results))) > 1:
            raise self.refusal(self._names)

    @staticmethod
    def refusal(names: Iterable[str]) -> UnsupportedError:
        """The error for a model that has state under these names."""
        return UnsupportedError(
            f"the model keeps state between calls, in {', '.join(map(quoted, sorted(set(names))))}"
            ", and its results depend on it. A compiled model is a function of its inputs: pass "
            "the state in as an argument, and return its next value"
        )


def _generators() -> object:
    return random.getstate(), repr(np.random.get_state())  # noqa: NPY002


def _replaceable(changes: Iterable[Place]) -> set[Place]:
    """For a container that grew or shrank, and for an array, the places that refer to it."""
    places: set[Place] = set()
    for holder, key in changes:
        is_item = isinstance(holder.target, (dict, list))
        if holder.is_namespace or (is_item and holder.read().keys() == holder.held.keys()):
            places.add((holder, key))
        elif None in holder.owners:
            raise Rehearsal.refusal([holder.name])
        else:
            places.update(filter(None, holder.owners))
    return places


class _Unreadable:
    """A value that can be counted up or added to, and notes any other use."""

    def __init__(self, name: str, read: list[str]) -> None:
        self._name, self._read = name, read

    def _use(self, *_: object, **__: object) -> NoReturn:
        self._read.append(self._name)
        raise Rehearsal.refusal([self._name])

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # a framework probes what is assigned to an attribute
            raise AttributeError(name)
        self._use()

    def _update(self, *_: object) -> _Unreadable:
        return self

    append = extend = add = update = __setitem__ = _update


for _names, _method in ((_READS, _Unreadable._use), (_UPDATES, _Unreadable._update)):
    for _name in _names.split():
        setattr(_Unreadable, f"__{_name}__", _method)


def _digests(
    graph: SourceGraph, given: Mapping[str, bytes], constants: Mapping[str, Any], depth: int = 0
) -> list[bytes]:
    """For each output, a digest of the expression that it is, whatever its nodes are called."""
    known = dict(given)

    def of_tensor(name: str) -> bytes:
        if name not in known:
            known[name] = of(constants[name])
        return known[name]

    def of(item: object) -> bytes:
        if isinstance(item, Reference):
            return of_tensor(item.name)
        if isinstance(item, Argument):
            return of(item.value)
        if isinstance(item, SourceGraph):
            inner = {name: of((depth, index)) for index, name in enumerate(item.inputs)}
            return of(_digests(item, known | inner, constants, depth + 1))
        if isinstance(item, np.ndarray):
            content = item.tobytes() if item.dtype.kind not in "OT" else item.tolist()
            return of((str(item.dtype), item.shape, content))
        if isinstance(item, (tuple, list)):
            item = b"".join(map(of, item))
        return hashlib.sha256(item if isinstance(item, bytes) else repr(item).encode()).digest()

    for node in needed_nodes(graph):
        operands = [Reference(x) if isinstance(x, str) else x for x in node.inputs]
        digest = of((node.op_type, operands, sorted(node.attributes.items())))
        known.update((name, of((digest, i))) for i, name in enumerate(node.outputs) if name)
    return list(map(of_tensor, graph.outputs))
