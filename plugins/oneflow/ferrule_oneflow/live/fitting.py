"""One job for all sizes, from traces that differ only in their numbers.

An attribute that differs between the traces is given the formula that has its value in each: a size
of its operand, or one that the model's Python computed. Nothing rests on a coincidence. Where two
formulas fit, every run checks that they agree; where one never varied, that it still has not.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ferrule import UnsupportedError
from ferrule.frontend import Argument, ConverterMap, Reference, SourceNode, quoted
from ferrule.ir import UNKNOWN, Dim, Expr, TensorType, dims
from ferrule_oneflow import formulas
from ferrule_oneflow.formulas import Assumption, size_of
from ferrule_oneflow.jobs import Job

_Values = tuple[int, ...]
"""What a number is in each trace."""

_HOLD_SIZES = ("slice", "slice_update", "narrow", "expand", "reduce_mean")
"""OneFlow puts the operand's own sizes into the attributes of these, with no Python to see it."""
_NEVER_VARIED = "a size that was the same in every trace has changed; give a larger example"
_AMBIGUOUS = "two sizes that were equal in every trace differ"


def generalize(
    jobs: Sequence[Job],
    computed: Sequence[Dim],
    assumptions: Iterable[Assumption],
    converters: ConverterMap,
) -> Job:
    """The first job, with formulas for its sizes and with checks of `assumptions` and its own."""
    fitter = _Fitter(jobs, computed, converters)
    nodes = [part for index in range(len(jobs[0].nodes)) for part in fitter.nodes_for(index)]
    checks = [
        formulas.assumption_node(f"assumption {number}", assumption)
        for number, assumption in enumerate(dict.fromkeys([*assumptions, *fitter.assumptions()]))
    ]
    return dataclasses.replace(jobs[0], nodes=[*checks, *nodes])


class _Fitter:
    def __init__(self, jobs: Sequence[Job], computed: Sequence[Dim], converters: ConverterMap):
        self._jobs, self._converters = jobs, converters
        self._made_at = {x: i for i, node in enumerate(jobs[0].nodes) for x in node.outputs}
        self._cache: dict[Dim, _Values] = {}
        self._equal: dict[tuple[Dim, Dim], None] = {}
        self._computed: dict[_Values, list[Dim]] = defaultdict(list)
        for formula in dict.fromkeys(computed):
            self._hold_if_constant(formula)
            self._computed[_course(self._values(formula))].append(formula)

    def assumptions(self) -> Iterator[Assumption]:
        """What the formulas that were chosen rest on."""
        for a, b in self._equal:
            if a != b:
                yield Assumption(
                    dims.equal(a, b), _NEVER_VARIED if isinstance(b, int) else _AMBIGUOUS
                )

    def nodes_for(self, index: int) -> list[SourceNode]:
        """A node of the first job, after those that give its sizes."""
        twins = [job.nodes[index] for job in self._jobs]
        node, sizes = twins[0], list[SourceNode]()

        def referred(item: object) -> object:
            if isinstance(item, tuple):
                return tuple(map(referred, item))
            if not isinstance(item, Expr):
                return item
            sizes.append(formulas.size_node(f"{node.name}/size.{len(sizes)}", item))
            return Reference(sizes[-1].name, as_dim=True)

        if node.op_type in _HOLD_SIZES:
            for formula in self._own_sizes(index):
                self._hold_if_constant(formula)
        attributes = dict(node.attributes)
        for name in self._relevant(node):
            given = [twin.attributes[name] for twin in twins]
            if len(set(map(repr, given))) > 1:
                attributes[name] = Argument(referred(self._fit_attribute(index, name, given)))
        types = [
            self._free_type(*pair) for pair in zip(node.outputs, node.result_types, strict=True)
        ]
        return [*sizes, dataclasses.replace(node, attributes=attributes, result_types=types)]

    def _relevant(self, node: SourceNode) -> list[str]:
        """The attributes that bear on the result."""
        if (converter := self._converters.find(node.op_type)) is None:
            return []
        has_size = node.op_type.startswith("upsample_") and node.attributes["output_size"]
        return [
            name
            for name in node.attributes
            if name not in converter.ignores and not (has_size and "scale" in name)
        ]

    def _free_type(self, tensor: str | None, type_: TensorType | None) -> TensorType | None:
        if type_ is None:
            return None
        axes = zip(*(job.shapes[str(tensor)] for job in self._jobs), strict=True)
        return type_.with_shape(sizes[0] if len(set(sizes)) == 1 else UNKNOWN for sizes in axes)

    def _fit_attribute(self, index: int, name: str, given: list[Any]) -> object:
        node = self._jobs[0].nodes[index]
        is_list = isinstance(given[0], tuple)
        rows = given if is_list else [(item,) for item in given]
        columns = list(zip(*rows, strict=False))
        if node.op_type == "reshape" and sum(len(set(column)) > 1 for column in columns) == 1:
            fitted = [column[0] if len(set(column)) == 1 else None for column in columns]
        else:
            fitted = [self._fit(index, column) for column in columns]
        if node.op_type == "reshape" and fitted.count(None) == 1:
            fitted[fitted.index(None)] = -1  # it follows from the number of elements
        if None in fitted or len(set(map(len, rows))) > 1:
            raise UnsupportedError(
                f"`shapes` cannot free these sizes: the attribute {quoted(name)} of "
                f"{quoted(node.name)} goes through {', '.join(map(str, given))} as they change, "
                "by a rule that Ferrule cannot tell. Pin them instead"
            )
        return tuple(fitted) if is_list else fitted[0]

    def _fit(self, index: int, column: tuple[Any, ...]) -> Dim | None:
        if len(set(column)) == 1:
            return column[0]  # type: ignore[no-any-return]
        if not all(isinstance(x, (int, float)) and float(x).is_integer() for x in column):
            return None
        values = tuple(map(int, column))
        for own, others in self._candidates(index, values):
            if matches := [*own, *others]:
                # All meet at one formula, so that the checks of many attributes coincide.
                self._equal.update(dict.fromkeys((x, (others or own)[0]) for x in matches))
                return matches[0]
        return None

    def _candidates(self, index: int, values: _Values) -> Iterator[tuple[list[Dim], list[Dim]]]:
        """The operand's and the other formulas that have these values, from the likeliest kind."""
        own = self._own_sizes(index)
        runs = itertools.combinations(range(len(own) + 1), 2)
        products = [dims.product(own[start:stop]) for start, stop in runs]
        computed = [x for x in self._computed[_course(values)] if self._is_known(x, index)]
        yield self._having(values, products), self._having(values, computed)

        def shifted(formula: Dim) -> Dim:
            return formula + (values[0] - self._values(formula)[0])

        yield self._having(values, map(shifted, own)), list(map(shifted, computed))
        multiples = (x * (values[0] // max(self._values(x)[0], 1)) for x in products)
        yield self._having(values, multiples), []
        every = (
            size_of(tensor, axis)
            for tensor, shape in self._jobs[0].shapes.items()
            for axis in range(len(shape))
            if self._made_at.get(tensor, -1) < index
        )
        yield [], self._having(values, every)

    def _having(self, values: _Values, candidates: Iterable[Dim]) -> list[Dim]:
        return [formula for formula in candidates if self._values(formula) == values]

    def _own_sizes(self, index: int) -> list[Dim]:
        job = self._jobs[0]
        node = job.nodes[index]
        return [size_of(node.reads()[0], axis) for axis in range(len(job.operand_shape(node)))]

    def _is_known(self, formula: Dim, index: int) -> bool:
        """Whether all that a formula reads is computed before the node."""
        places = formulas.places(formula).values()
        return all(self._made_at.get(tensor, -1) < index for tensor, _ in places)

    def _hold_if_constant(self, formula: Dim) -> None:
        if len(set(values := self._values(formula))) == 1:
            self._equal[formula, values[0]] = None

    def _values(self, formula: Dim) -> _Values:
        if formula not in self._cache:
            self._cache[formula] = tuple(
                formulas.evaluate(formula, job.shapes) for job in self._jobs
            )
        return self._cache[formula]


def _course(values: _Values) -> _Values:
    """What two formulas share if they differ by a constant."""
    return tuple(value - values[0] for value in values)
