"""Freeing sizes. OneFlow traces at fixed sizes only, so the model is traced at several."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import ModelError, UnsupportedError
from ferrule.frontend import ConverterMap, quoted
from ferrule.ir import UNKNOWN, Dim, Shape, Symbol, dims
from ferrule_oneflow import formulas
from ferrule_oneflow.formulas import Assumption
from ferrule_oneflow.jobs import Job, with_means
from ferrule_oneflow.live.fitting import generalize
from ferrule_oneflow.live.numbers import Record
from ferrule_oneflow.live.tracing import Trace, Tracer

_TRACES = 3
_MIN_SIZE = 2
"""At 0 and 1, broadcasting and indexing take short cuts that hold for no other size."""
_OTHER_SIZES: Sequence[Callable[[int, int], int]] = (
    # From the first size and the symbol's number. Symbols grow by different factors, or a stride
    # would make their sizes coincide. Multiples, and then smaller sizes, are for models that refuse
    # the sizes before them.
    lambda size, number: size * (2 + number % 3) + 1 + 2 * number,
    lambda size, number: size * (3 - number % 2) + 2 + 5 * number,
    lambda size, number: size * (2 + number),
    lambda size, number: size * (3 + 2 * number),
    lambda size, number: size + 1 + number,
    lambda size, number: max(size // 2 + 1 - number, _MIN_SIZE),
    lambda size, number: max(size - 1 - 2 * number, _MIN_SIZE),
)


@dataclass(frozen=True)
class _Sample(Trace):
    sizes: Mapping[Symbol, int]


def trace_freely(tracer: Tracer, shapes: Sequence[Shape], converters: ConverterMap) -> Trace:
    """One job for inputs of these shapes, whose sizes may be symbols."""
    sampler = _Sampler(tracer, shapes)
    first, *others = samples = sampler.agreeing()
    for sample in others:
        _require_same_work(first, sample)
    jobs = [sample.job for sample in samples]
    for formula, place in first.record.escapes:
        if len({formulas.evaluate(formula, job.shapes) for job in jobs}) > 1:
            raise _refusal(f"the model uses one as a plain Python number at {place}")
    assumptions = [*first.record.branches, *sampler.squeezed(first)]
    job = generalize(_with_common_means(jobs), first.record.computed, assumptions, converters)
    if first.needs_rehearsal:  # a cache may be made anew for a larger size, so that goes last
        shapes_of = sorted([x.shapes[name] for name in x.inputs] for x in jobs)
        tracer.rehearse(shapes_of[-1], shapes_of[0])
    return dataclasses.replace(first, job=job)


class _Sampler:
    def __init__(self, tracer: Tracer, shapes: Sequence[Shape]) -> None:
        self._tracer = tracer
        self._shapes = [
            tuple(Symbol(f"{name}.{i}") if x is UNKNOWN else x for i, x in enumerate(shape))
            for name, shape in zip(tracer.example.tensors, shapes, strict=True)
        ]
        self._first: dict[Symbol, int] = {}
        for shape, tensor in zip(self._shapes, tracer.example.tensors.values(), strict=True):
            for size, given in zip(shape, tensor.shape, strict=True):
                if isinstance(size, Symbol):
                    self._first.setdefault(size, max(given, _MIN_SIZE))

    def agreeing(self) -> list[_Sample]:
        """Traces in which the model's Python takes the branches that it takes for the example."""
        samples, obstacles = [self._first_sample()], []
        for sizes in _other_sizes(samples[0].sizes):
            try:
                sample = self._sample(sizes)
            except ModelError as error:
                obstacles.append(f"at {_text(sizes)}, {error}")
                continue
            if branch := _other_branch(samples[0].record, sample.record):
                obstacles.append(f"{branch}, and goes another way at {_text(sizes)}")
                continue
            samples.append(sample)
            if len(samples) == _TRACES:
                return samples
        raise _refusal(obstacles[0])

    def squeezed(self, first: _Sample) -> Iterator[Assumption]:
        """A `squeeze` takes whichever axes have size 1, so there a free size must not be 1."""
        if not (usual := _squeezes(first.job)):
            return
        for symbol in self._first:
            try:
                is_same = _squeezes(self._sample({**first.sizes, symbol: 1}).job) == usual
            except ModelError:
                is_same = False
            if not is_same:
                condition = dims.not_equal(self._formula(symbol, first.job), 1)
                yield Assumption(condition, f"`squeeze` takes other axes where {symbol} is 1")

    def _first_sample(self) -> _Sample:
        """At the example's sizes, or at twice those if that avoids a short cut of OneFlow's."""
        try:
            sample = self._sample(self._first)
        except ModelError as error:
            raise _refusal(f"at {_text(self._first)}, {error}") from error
        if short_cuts := _sums_of_one(sample.job):
            with contextlib.suppress(ModelError):
                larger = self._sample({symbol: 2 * size for symbol, size in self._first.items()})
                is_same_way = _other_branch(sample.record, larger.record) is None
                if is_same_way and _sums_of_one(larger.job) < short_cuts:
                    return larger
        return sample

    def _sample(self, sizes: Mapping[Symbol, int]) -> _Sample:
        shapes = [
            tuple(size if isinstance(size, int) else sizes[size] for size in shape)  # type: ignore[index]
            for shape in self._shapes
        ]
        return _Sample(**vars(self._tracer.trace(shapes, follows_sizes=True)), sizes=sizes)

    def _formula(self, symbol: Symbol, job: Job) -> Dim:
        inputs = zip(job.inputs, self._shapes, strict=True)
        return next(
            formulas.size_of(x, shape.index(symbol)) for x, shape in inputs if symbol in shape
        )


def _other_sizes(first: Mapping[Symbol, int]) -> Iterator[dict[Symbol, int]]:
    tried = []
    for rule in _OTHER_SIZES:
        sizes = {symbol: rule(size, number) for number, (symbol, size) in enumerate(first.items())}
        if sizes not in tried and all(sizes[symbol] != first[symbol] for symbol in sizes):
            tried.append(sizes)
            yield sizes


def _sums_of_one(job: Job) -> int:
    """A mean of one element is written as a bare sum."""
    return sum(
        math.prod(job.operand_shape(node)) == math.prod(job.shapes[str(node.outputs[0])])
        for node in job.nodes
        if node.op_type == "reduce_sum"
    )


def _squeezes(job: Job) -> list[object]:
    return [node.attributes["axes"] for node in job.nodes if node.op_type == "squeeze"]


def _other_branch(first: Record, other: Record) -> str | None:
    """Where a trace left the first one's way, if it did."""
    taken = set(other.branches)
    return next((branch.reason for branch in first.branches if branch not in taken), None)


def _require_same_work(first: _Sample, other: _Sample) -> None:
    """Only attributes may differ."""
    where = f"from {_text(first.sizes)} to {_text(other.sizes)}"
    steps = [[(x.name, x.inputs) for x in sample.job.nodes] for sample in (first, other)]
    if steps[0] != steps[1] or first.job.outputs != other.job.outputs:
        raise _refusal(f"the model's operators change {where}, as with a loop over one")
    if repr(first.results) != repr(other.results):
        raise _refusal(f"a result that is not a tensor changes {where}")
    for name, value in first.job.variables.items():
        twin = other.job.variables[name]
        if not np.may_share_memory(value, twin) and (
            value.shape != twin.shape or value.tobytes() != twin.tobytes()
        ):
            raise _refusal(
                f"the model builds the tensor {quoted(name)} anew, and it changes {where}"
            )


def _with_common_means(jobs: Sequence[Job]) -> list[Job]:
    """A sum that is scaled by its count at just one size is not a mean."""
    restated = [with_means(job) for job in jobs]
    twins = zip(*(job.nodes for job in restated), strict=True)
    agreed = [len({node.op_type for node in nodes}) == 1 for nodes in twins]
    return [
        dataclasses.replace(
            job,
            nodes=[
                new if ok else old
                for ok, new, old in zip(agreed, means.nodes, job.nodes, strict=True)
            ],
        )
        for job, means in zip(jobs, restated, strict=True)
    ]


def _text(sizes: Mapping[Symbol, int]) -> str:
    return ", ".join(f"{symbol} = {size}" for symbol, size in sizes.items())


def _refusal(reason: str) -> UnsupportedError:
    return UnsupportedError(f"`shapes` cannot free these sizes: {reason}")
