"""Whether it matters to a language model's results how its tokens are grouped into steps."""

from __future__ import annotations

from ferrule.ir import Graph, Node
from ferrule.ops.basic.elementwise import Elementwise
from ferrule.ops.control.flow import If
from ferrule.ops.nn.normalization import Softmax
from ferrule.ops.tensor.reduction import Reduce
from ferrule.targets.last_positions import TOKENS


def depends_on_length(graph: Graph) -> bool:
    """Whether a token's result may depend on how many follow it in its step.

    It does where rotary angles are scaled for the length of the text, or chosen by a branch.
    """
    nodes = list(graph.body.walk())
    length = graph.inputs[TOKENS].shape[1]
    waiting = [node for node in nodes if node.op in (Elementwise("sin"), Elementwise("cos"))]
    angles: set[Node] = set()
    while waiting:
        if (node := waiting.pop()) not in angles:
            angles.add(node)
            waiting += (x.producer for x in node.inputs if x.producer)
    return any(isinstance(node.op, If) for node in nodes) or any(
        isinstance(node.op, Reduce)
        or any(x.is_literal and length in x.symbols() for x in node.inputs)
        for node in angles
    )


def rounds_by_length(graph: Graph) -> bool:
    """Whether it has attention that was not recognised.

    The kernel for attention adds a row's terms in the same order however many are masked out after
    them. A plain softmax over the text does not, though at some lengths it seems to.
    """
    return any(
        isinstance(node.op, Softmax) and not isinstance(node.output.shape[node.op.axis], int)
        for node in graph.body.walk()
    )
