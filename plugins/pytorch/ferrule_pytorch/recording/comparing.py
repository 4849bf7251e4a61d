"""Telling whether two recordings of a model are the same."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from ferrule.frontend import Argument, Reference, SourceGraph, needed_nodes
from ferrule.ir import dims
from ferrule_pytorch.recording.sizes import Point
from ferrule_pytorch.recording.tape import SIZE, mapped


class Numbering:
    """Gives one number to tensors that apply the same operators to the same operands."""

    def __init__(self, pins: Point) -> None:
        """The symbols in `pins` are taken to have those values."""
        self._pins = pins
        self._numbers: dict[Hashable, int] = {}

    def of(self, graph: SourceGraph, outer: ChainMap[str, object] | None = None) -> Hashable:
        """What a graph gives and asserts."""
        scope = (outer or ChainMap()).new_child()
        scope.update({name: (len(scope.maps), index) for index, name in enumerate(graph.inputs)})

        def known(item: object) -> object:
            if isinstance(item, Argument):
                return mapped(known, item.value)
            if isinstance(item, SourceGraph):
                return self.of(item, scope)
            return scope.get(item.name, item.name) if isinstance(item, Reference) else repr(item)

        assertions = set()
        for node in needed_nodes(graph):
            if node.op_type == SIZE:
                expression = node.attributes["expression"].value  # type: ignore[attr-defined]
                size = dims.substitute(expression, self._pins)
                scope[node.name] = known(size) if isinstance(size, int) else size
                continue
            operands = mapped(known, [*node.inputs, *node.attributes.items()])
            key = node.op_type, operands, tuple(x and x.dtype for x in node.result_types)
            number = self._numbers.setdefault(key, len(self._numbers))
            scope.update({name: (str(number), i) for i, name in enumerate(node.outputs) if name})
            assertions |= set() if node.outputs else {number}
        return mapped(known, list(map(Reference, graph.outputs))), frozenset(assertions)
