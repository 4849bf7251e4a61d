"""Whether two traces of a model compute the same, whatever their nodes are called."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from ferrule_tensorflow.operations import Body, Endpoint, Library, Operation

_Ports = Callable[[int], int]
"""The term at each output of an operation."""


class Terms:
    """Numbers computations so that equal numbers mean equal values.

    The usual ways to spell a size get one number. So do a reshape with -1 and a later one that
    gives the size instead. A branch on a size's truth counts as the side that `is_empty` picks.
    """

    def __init__(self, *, is_empty: bool) -> None:
        self._branch = "else_branch" if is_empty else "then_branch"
        self._numbers: dict[Hashable, int] = {}
        self._keys: list[Any] = []
        self._reshapes: dict[int, list[Sequence[int]]] = {}

    def of(self, concrete: Any) -> Hashable:
        """The results and effects of a concrete function."""
        graph_def = concrete.graph.as_graph_def(add_shapes=True)
        library = Library(graph_def.library.function)
        body = Body(
            library.graph(graph_def.node),
            [tensor.op.name for tensor in concrete.inputs],
            [Endpoint.parse(tensor.name) for tensor in concrete.outputs],
            [operation.name for operation in concrete.graph.control_outputs],
        )
        captured = [self._captured(tensor) for tensor in concrete.captured_inputs]
        given = self._parameters(len(body.parameters) - len(captured))
        return self._body(library, body, given + captured)

    def _term(self, *key: Hashable) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._keys)
            self._keys.append(key)
        return self._numbers[key]

    def _parameters(self, count: int) -> list[int]:
        return [self._term("parameter", index) for index in range(count)]

    def _captured(self, tensor: Any) -> int:
        if tensor.dtype in (tf.resource, tf.variant):
            return self._term("handle", tensor.ref())
        return self._term("tensor", tf.io.serialize_tensor(tensor).numpy())

    def _body(
        self, library: Library, body: Body, arguments: Sequence[int]
    ) -> tuple[tuple[int, ...], frozenset[int]]:
        found = {name: _only(x) for name, x in zip(body.parameters, arguments, strict=True)}
        order = {name: item.predecessors() for name, item in body.operations.items()}
        for name in graphlib.TopologicalSorter(order).static_order():
            if name not in found:
                found[name] = self._operation(library, body.operations[name], found)
        results = tuple(found[name](port) for name, port in body.results)
        return results, frozenset(found[name](0) for name in body.effects)

    def _operation(self, library: Library, item: Operation, found: Mapping[str, _Ports]) -> _Ports:
        inputs = [found[name](port) for name, port in item.inputs]
        if not item.controls and (ports := self._plainly(library, item, inputs)):
            return ports
        attributes = frozenset(
            (name, self._attribute(library, value))
            for name, value in item.attributes.items()
            if not name.startswith("_") and name != "output_shapes"
        )
        controls = frozenset(found[name](0) for name in item.controls)
        whole = self._term("operation", item.op, attributes, controls, *inputs)
        return lambda port: self._term("output", whole, port)

    def _attribute(self, library: Library, value: Any) -> Hashable:
        names = [x.name for x in (value.func, *value.list.func) if x.name]
        if not names:
            return bytes(value.SerializeToString(deterministic=True))
        bodies = map(library.function, names)
        return tuple(self._body(library, x, self._parameters(len(x.parameters))) for x in bodies)

    def _plainly(self, library: Library, item: Operation, inputs: list[int]) -> _Ports | None:
        """The terms of an operation that has a plainer spelling."""
        attributes = item.attributes
        match item.op, [self._keys[term] for term in inputs]:
            case "Identity", _:
                return _only(inputs[0])
            case "Const", _ if attributes["dtype"].type == tf.int32:
                array = tf.make_ndarray(attributes["value"].tensor)
                if array.ndim <= 1:
                    numbers = [self._term("number", x) for x in array.ravel().tolist()]
                    return _only(self._term("stack", *numbers) if array.ndim else numbers[0])
            case "Pack", _ if attributes["axis"].i == 0:
                return _only(self._term("stack", *inputs))
            case "Shape", _ if attributes["out_type"].type == tf.int32:
                shapes = attributes["_output_shapes"].list.shape
                if (rank := shapes[0].dim[0].size) >= 0:
                    sizes = [self._term("size", inputs[0], axis) for axis in range(rank)]
                    return _only(self._term("stack", *sizes))
            case "Unpack", [("stack", *parts)] if attributes["axis"].i == 0:
                return parts.__getitem__
            case "StridedSlice", [("stack", *parts), ("stack", begin), _, _]:
                masks = {name: x.i for name, x in attributes.items() if name.endswith("_mask")}
                kind, index, *_ = self._keys[begin]
                if kind == "number" and masks.pop("shrink_axis_mask") and not any(masks.values()):
                    return _only(parts[index])
            case "Reshape", [_, ("stack", *sizes)]:
                return _only(self._reshape(inputs[0], sizes))
            case "If" | "StatelessIf", [("size", *_), *_]:
                branch = library.function(attributes[self._branch].func.name)
                results, effects = self._body(library, branch, inputs[1:])
                if results and not effects:
                    return results.__getitem__
        return None

    def _reshape(self, x: int, sizes: Sequence[int]) -> int:
        rest, earlier = self._term("number", -1), self._reshapes.setdefault(x, [])
        for other in earlier:
            pairs = zip(other, sizes, strict=False)
            if len(other) == len(sizes) and all(old in (new, rest) for old, new in pairs):
                return self._term("reshape", x, *other)
        earlier.append(sizes)
        return self._term("reshape", x, *sizes)


def _only(term: int) -> _Ports:
    return lambda _: term
