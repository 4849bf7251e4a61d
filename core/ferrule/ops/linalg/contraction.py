"""Einstein summation, written as transposes, sums and matrix products."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from ferrule.errors import ModelError, quoted
from ferrule.frozen import frozen
from ferrule.ir import Dim, Value, dims, require
from ferrule.ops.basic.common import broadcast_shapes
from ferrule.ops.basic.movement import broadcast_to, narrow, reshape, transpose
from ferrule.ops.linalg.products import matmul
from ferrule.ops.tensor.reduction import reduce

_SUBSCRIPTS = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


@frozen
class _Term:
    """A tensor with a label for each axis. Under an ellipsis they are numbered from the right."""

    value: Value
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> list[Dim]:
        """The size under each of `labels`, which is 1 for those that the term lacks."""
        own = dict(zip(self.labels, self.value.shape, strict=True))
        return [own.get(label, 1) for label in labels]

    def arranged(self, labels: Sequence[str]) -> Value:
        """The tensor with one axis for each of `labels`, which include all of its own."""
        order = [self.labels.index(label) for label in labels if label in self.labels]
        return reshape(transpose(self.value, order), self.sizes(labels))

    def summed(self, needed: Collection[str]) -> _Term:
        """The sum over every label that is not `needed`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        return _Term(
            reduce("sum", self.value, axes), [label for label in self.labels if label in needed]
        )


def einsum(equation: str, *operands: Value) -> Value:
    """`np.einsum`. The operands are multiplied from left to right, and sizes of 1 broadcast."""
    terms, output = _parse(equation, operands)
    result, *rest = map(_diagonals, terms)
    for position, term in enumerate(rest, 1):
        needed = set(output).union(*(later.labels for later in rest[position:]))
        result = _contract(
            result.summed({*needed, *term.labels}), term.summed({*needed, *result.labels}), needed
        )
    return result.summed(output).arranged(output)


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[_Term], list[str]]:
    """The labelled operands, and the labels of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    if len(subscripts) != len(operands):
        raise ModelError(f"{quoted(equation)} does not describe {len(operands)} operand(s)")
    terms = []
    for text, operand in zip(subscripts, operands, strict=True):
        labels = _labels(text, operand.rank - sum(map(str.isalpha, text)))
        if len(labels) != operand.rank:
            raise ModelError(f"the subscripts {quoted(text)} do not fit {operand.type}")
        terms.append(_Term(operand, labels))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(filter(lambda c: c.isalpha() and counts[c] == 1, counts)))
    output = _labels(right, sum(map(str.isdigit, counts)))
    if len(set(output)) < len(output) or not set(output) <= set(counts):
        raise ModelError(f"the result of {quoted(equation)} has a repeated or unknown subscript")
    return terms, output


def _labels(subscripts: str, ellipsis_rank: int) -> list[str]:
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise ModelError(f"{quoted(subscripts)} is not letters with at most one ellipsis")
    before, ellipsis, after = match.groups()
    return [*before, *map(str, range(ellipsis_rank if ellipsis else 0, 0, -1)), *after]


def _diagonals(term: _Term) -> _Term:
    """The term with each repeated label once: a diagonal is a stride through its merged axes."""
    for label, count in Counter(term.labels).items():
        if count == 1:
            continue
        order = sorted(range(term.value.rank), key=lambda axis: term.labels[axis] == label)
        value = transpose(term.value, order)
        outer, sides = value.shape[:-count], value.shape[-count:]
        square = dims.all_of(*(dims.equal(side, sides[0]) for side in sides))
        require(square, "a diagonal needs equal sizes, not {}", sides)
        step = sum(dims.product(sides[:depth]) for depth in range(count))
        value = narrow(reshape(value, [*outer, dims.product(sides)]), -1, 0, sides[0], step)
        term = _Term(value, [*(other for other in term.labels if other != label), label])
    return term


def _contract(a: _Term, b: _Term, needed: Collection[str]) -> _Term:
    """The product of two terms, summed over the labels that they share and nothing needs."""
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = batch + rows + columns
    if not inner:
        return _Term(a.arranged(labels) * b.arranged(labels), labels)
    depth = broadcast_shapes(tuple(a.sizes(inner)), tuple(b.sizes(inner)))
    height, width = a.sizes(rows), b.sizes(columns)
    product = matmul(
        _as_matrices(a.arranged(batch + rows + inner), height, depth),
        _as_matrices(b.arranged(batch + inner + columns), depth, width),
    )
    return _Term(reshape(product, [*product.shape[:-2], *height, *width]), labels)


def _as_matrices(x: Value, rows: Sequence[Dim], columns: Sequence[Dim]) -> Value:
    batch = x.shape[: x.rank - len(rows) - len(columns)]
    x = broadcast_to(x, [*batch, *rows, *columns])
    return reshape(x, [*batch, dims.product(rows), dims.product(columns)])
