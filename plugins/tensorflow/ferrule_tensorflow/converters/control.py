"""Branches and loops, in the form that the translation gives all of TensorFlow's.

A branch takes no arguments: it reads the tensors around it. `lists` has the position, among the
results, of each list's items. With `witnessed` there is one more result, which is true, for a
`Witness` to read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap, Subgraph
from ferrule.ir import BOOL, Value, dims, require
from ferrule_tensorflow.tensor_lists import TensorList

converters = ConverterMap()

_Branch = Callable[[], list[Value]]


def truth(x: Value) -> Value:
    """A scalar is true unless it is zero or empty text, and any other tensor unless it is empty."""
    if x.rank:
        return ops.from_dims(x.size) > 0
    return x if x.dtype == BOOL else ops.not_equal(x, ops.zeros([], x.dtype))


converters.add("ToBool")(truth)


def _with_sequences(values: Sequence[Value], lists: Sequence[int]) -> list[Value]:
    """What crosses a region's edge must have one type, however its list was made."""
    return [
        TensorList(*values[index : index + 2]).sequence() if index in lists else value
        for index, value in enumerate(values)
    ]


def _choose(condition: Value, if_true: _Branch, if_false: _Branch) -> list[Value]:
    """`ops.if_else`, except that what both branches give is known outside for what it is."""
    given: list[list[Value]] = []

    def recorded(branch: _Branch) -> list[Value]:
        given.append(branch())
        return given[-1]

    results = ops.if_else(condition, lambda: recorded(if_true), lambda: recorded(if_false))
    return [
        a if a is b else result for result, a, b in zip(results, given[0], given[-1], strict=True)
    ]


def _results(branch: Subgraph, lists: Sequence[int], witnessed: bool) -> list[Value]:
    return [*_with_sequences(branch(), lists), *[ops.constant(True)] * witnessed]


@converters.add("If")
def if_(
    condition: Value, *, branches: Sequence[Subgraph], lists: Sequence[int], witnessed: bool = False
) -> list[Value]:
    if_true, if_false = (functools.partial(_results, item, lists, witnessed) for item in branches)
    return _choose(truth(condition), if_true, if_false)


@converters.add("Case")
def case(
    index: Value, *, branches: Sequence[Subgraph], lists: Sequence[int], witnessed: bool = False
) -> list[Value]:
    """The last branch also runs for an index that is out of range."""
    index = ops.where(index < 0, len(branches), index)

    def among(first: int, last: int) -> list[Value]:
        if first == last:
            return _results(branches[first], lists, witnessed)
        middle = (first + last) // 2
        return _choose(
            index <= middle, lambda: among(first, middle), lambda: among(middle + 1, last)
        )

    return among(0, len(branches) - 1)


@converters.add("While")
def while_(
    *initial: Value,
    condition: Subgraph,
    body: Subgraph,
    lists: Sequence[int],
    witnessed: bool = False,
) -> list[Value]:
    """What the body hands back untouched, as it does every weight, is read from outside."""
    carried = [
        index for index, name in enumerate(body.graph.inputs) if body.graph.outputs[index] != name
    ]
    carried_lists = [index for index in lists if index in carried]
    unchanged: list[bool] = []

    def among_all(values: Sequence[Value]) -> list[Value]:
        given = dict(zip(carried, values, strict=False))
        return [given.get(index, value) for index, value in enumerate(initial)]

    def only_carried(values: Sequence[Value]) -> list[Value]:
        ready = _with_sequences(values, carried_lists)
        return [*(ready[index] for index in carried), *[ops.constant(True)] * witnessed]

    def step(*before: Value) -> list[Value]:
        results = body(*among_all(before))
        after = only_carried(results)
        unchanged[:] = (a is b for a, b in zip(before, after, strict=True))
        return [truth(*condition(*results)), *after]

    start = only_carried(initial)
    finals = ops.while_loop(truth(*condition(*initial)), start, step)
    finals = [a if same else b for a, b, same in zip(start, finals, unchanged, strict=True)]
    return [*among_all(finals), *finals[len(carried) :]]


@converters.add("Witness")
def witness(has_run: Value) -> list[Value]:
    """Keeps control flow with an assertion in it from being removed as dead code."""
    require(dims.equal(ops.to_dim(has_run), 1), "control flow with an assertion has not run")
    return []
