"""Proving that it does not matter how large a table was made, where only its start is read.

A model may keep a mask or a table of positions from a longer call, and cut it down. A term is
*regular* in such a size if the size only says how long some axes are, and no element depends on it.
A regular term that has no such axis left is the same whatever the size.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any

import sympy

from ferrule_pytorch.exported.terms import Term, Terms, aten

_FROM_A_SHAPE = aten("empty full new_empty new_full new_ones new_zeros ones zeros")
_FROM_LENGTHS = aten("arange eye")
_BY_ELEMENT = aten("_to_copy permute t to transpose tril triu type_as") | {"spread"}
_PRODUCTS = aten("bmm einsum linear matmul mm outer")
_ALONG_AN_AXIS = aten("cat repeat repeat_interleave")


def independent(results: Iterable[Any], sizes: Set[sympy.Basic], terms: Terms) -> bool:
    """Whether results are the same for all values of these symbols that are large enough."""
    judge = _Judge(sizes, terms)
    return all(map(judge.ignores_sizes, results))


class _Judge:
    def __init__(self, sizes: Set[sympy.Basic], terms: Terms) -> None:
        self._sizes, self._by_element = sizes, _BY_ELEMENT | terms.pointwise
        self._regular: set[Term] = set()
        for term in terms:
            if self._is_regular(term):
                self._regular.add(term)

    def ignores_sizes(self, result: Any) -> bool:
        if isinstance(result, Term):
            return result in self._regular and not self._axes(result)
        return not self._mentions(result)

    def _mentions(self, item: object) -> bool:
        return isinstance(item, sympy.Basic) and not self._sizes.isdisjoint(item.free_symbols)

    def _axes(self, term: Term) -> list[Any]:
        return [size for size in term.shape if self._mentions(size)]

    def _is_regular(self, term: Term) -> bool:
        operands = [leaf for leaf in term.leaves() if isinstance(leaf, Term)]
        if not self._regular.issuperset(operands) or not self._sizes >= set(self._axes(term)):
            return False
        if numbers := list(filter(self._mentions, term.leaves())):
            if term.op in _FROM_A_SHAPE:
                return not any(map(self._mentions, term.arguments))
            return term.op in _FROM_LENGTHS and numbers == self._axes(term)
        return not any(map(self._axes, operands)) or self._keeps_apart(term, operands)

    def _keeps_apart(self, term: Term, operands: list[Term]) -> bool:
        """Whether what an operator does at one place on those axes is blind to their length."""
        first = operands[0]
        match term.op:
            case "reshape":
                return self._blocks(first) == self._blocks(term)
            case "part":
                axis, start, *rest = term.arguments[1]
                cuts = bool(rest) and start == 0 and not self._mentions(term.shape[axis])
                return not self._mentions(first.shape[axis]) or cuts
            case "scatter":
                regions = (region for region, _ in term.arguments[1:])
                return not any(self._mentions(term.shape[region[0]]) for region in regions)
            case op if op in _PRODUCTS:
                return len(self._axes(term)) == sum(len(self._axes(x)) for x in operands)
            case op if op in _ALONG_AN_AXIS or op == "aten::stack":
                return all(self._axes(x) == self._axes(term) for x in operands)
        return term.op in self._by_element

    def _blocks(self, term: Term) -> list[Any]:
        """The shape, with the sizes between those axes multiplied together."""
        blocks: list[Any] = [1]
        for size in term.shape:
            if self._mentions(size):
                blocks += [size, 1]
            else:
                blocks[-1] *= size
        return blocks
