"""Giving other sizes to a graph that was traced at fixed ones, and cannot be traced again.

Tracing turns every size that a model's Python reads into a plain number. A frontend knows where its
operators may hold such a number, and puts a guard there. The guards act when the graph is imported,
so only what the outputs need can be refused.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from ferrule.errors import UnsupportedError, quoted
from ferrule.frontend.converters import ConverterMap
from ferrule.frontend.driver import build_graph
from ferrule.frontend.plugin import ReadOptions
from ferrule.frontend.schedule import needed_nodes
from ferrule.frontend.source import SourceModel, SourceNode
from ferrule.frozen import frozen
from ferrule.ir import Value

_UNCHANGED, _REFUSAL = "ferrule::unchanged", "ferrule::refusal"


@frozen
class SizeGuards:
    """Makes the guards. `advice` ends their messages, and says how else to get those sizes."""

    advice: str

    @staticmethod
    def add_converters(converters: ConverterMap) -> None:
        """Let a frontend's converters import guards."""
        converters.add(_UNCHANGED)(_unchanged)
        converters.add(_REFUSAL)(_refusal)

    def keeping(self, node: SourceNode, sizes: Mapping[int, int], reason: str) -> list[SourceNode]:
        """The node, refused unless its first operand still has these sizes, which go by axis."""
        if not sizes:
            return [node]
        checked = f"{node.outputs[0]}/operand"
        attributes = {"sizes": sizes, "reason": self._message(node, reason)}
        return [
            SourceNode(node.name, _UNCHANGED, node.inputs[:1], [checked], attributes),
            dataclasses.replace(node, inputs=[checked, *node.inputs[1:]]),
        ]

    def refusing(self, node: SourceNode, reason: str) -> list[SourceNode]:
        """What takes the place of a node that holds for no other sizes."""
        attributes = {"reason": self._message(node, reason)}
        return [SourceNode(node.name, _REFUSAL, node.reads(), node.outputs, attributes)]

    def _message(self, node: SourceNode, reason: str) -> str:
        return (
            f"`shapes` cannot change the sizes that this graph was traced at: at its "
            f"{quoted(node.op_type)}, {reason}. {self.advice}"
        )


def traced_values(model: SourceModel, options: ReadOptions, plugin: str) -> dict[str, Value]:
    """Each tensor that the outputs need, as it is under `options.shapes`, to ask for its type."""
    source = model.graph
    read = (name for node in needed_nodes(source) for name in node.reads())
    names = list(dict.fromkeys([*read, *source.outputs]))
    whole = SourceModel(dataclasses.replace(source, outputs=names), model.inputs)
    options = dataclasses.replace(options, outputs=None)
    return dict(build_graph(whole, options, name="the model", plugin=plugin).outputs)


def _unchanged(x: Value, *, sizes: Mapping[int, int], reason: str) -> Value:
    if any(x.shape[axis] != size for axis, size in sizes.items()):
        raise UnsupportedError(reason)
    return x


def _refusal(*_operands: Value | None, reason: str) -> Value:
    raise UnsupportedError(reason)
