"""The steps of a graph: nodes that can turn an error in the last bit into a large one.

A step either rounds, as quantisation does, or chooses, as `argmax` and comparisons do.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator

from ferrule.ir import BOOL, Graph, Kind, Node, Origin, TensorType, Value, kind
from ferrule.ops.basic.casting import Cast
from ferrule.ops.basic.elementwise import Elementwise, Where
from ferrule.ops.basic.movement import Movement
from ferrule.ops.quantization.linear import Dequantize
from ferrule.ops.tensor.reduction import ArgReduce, TopK
from ferrule.ops.vision.detection import Suppress

_TO_WHOLE = ("round", "floor", "ceil")
_CHOICES = ("less", "less_equal", "sign", "mod", "fmod", "floor_divide")
_EXACT = ("minimum", "maximum", "abs", "negative")
_SHIFTS = ("add", "subtract")
_SCALINGS = ("multiply", "divide")


def is_float(value: Value) -> bool:
    """Whether a value is a tensor of floats."""
    return isinstance(value.type, TensorType) and kind(value.dtype) is Kind.FLOAT


def rounds(node: Node) -> bool:
    """Whether a node takes floats to whole numbers, or to floats of 8 bits or fewer."""
    if isinstance(node.op, Cast) and is_float(node.inputs[0]):
        dtype = node.op.dtype
        return kind(dtype) in Kind.INTEGER or (kind(dtype) is Kind.FLOAT and dtype.itemsize == 1)
    return _applies(node, _TO_WHOLE) and is_float(node.inputs[0])


def chooses(node: Node) -> bool:
    """Whether a node's result jumps where floats change their order."""
    is_choice = isinstance(node.op, (ArgReduce, TopK, Suppress)) or _applies(node, _CHOICES)
    to_truth = isinstance(node.op, Cast) and node.op.dtype == BOOL
    return (is_choice or to_truth) and is_float(node.inputs[0])


def is_local(node: Node) -> bool:
    """Whether each element of a node's result comes from one element of each operand."""
    return isinstance(node.op, (Elementwise, Where, Cast, Dequantize, Movement))


def steps_of(graph: Graph) -> list[Node]:
    """The nodes of the main block that are steps, or that run a block with one."""
    return [node for node in graph.body if any(rounds(n) or chooses(n) for n in _within(node))]


def origins_of_steps(graph: Graph) -> set[Origin]:
    """The source nodes that hold a step."""
    return {origin for node in steps_of(graph) for origin in node.origins}


def cuts_at_source_nodes(graph: Graph) -> set[Value]:
    """The outputs of a graph that go into or come out of a source node with a step."""
    origins = origins_of_steps(graph)
    nodes = [node for node in graph.body if origins.intersection(node.origins)]
    return {x for node in nodes for x in (*node.inputs, *node.outputs)} & set(graph.body.results)


def cuts_between_kernels(graph: Graph) -> list[Value]:
    """Values that settle every step, and that a target stores anyway.

    They are the operands of choices, and the codes that rounding leads to. Returning the operand
    of a quantiser would undo the fusion that is to be judged.
    """
    cuts: list[Value] = []
    for node in graph.body:
        if chooses(node):
            cuts += filter(is_float, node.inputs)
        elif rounds(node):
            cuts.append(_codes_of(node))
    return [value for value in dict.fromkeys(cuts) if value.producer is not None]


def is_reproducible(step: Node, given: Collection[Value]) -> bool:
    """Whether whoever starts from the `given` values must round just the same numbers.

    So it is in a quantiser, which scales once and shifts. Even a tie must then go the same way.
    """
    (operand,) = step.inputs
    scalings, waiting, seen = 0, [operand], set()
    while waiting:
        value = waiting.pop()
        if value in seen or value in given or not is_float(value) or not (node := value.producer):
            continue
        seen.add(value)
        is_its_own = bool(set(node.origins) & set(step.origins))
        if is_its_own and _applies(node, _SCALINGS):
            scalings += not any(map(_is_power_of_two, node.inputs))
            waiting += [x for x in node.inputs if x.shape == value.shape] or node.inputs
        elif (is_its_own and _applies(node, _SHIFTS)) or _is_exact(node):
            waiting += node.inputs
        else:
            return False
    return scalings <= 1


def _codes_of(step: Node) -> Value:
    """The result of a step, after the shifting, clipping and casting that belong to it."""
    node, is_cast = step, False
    while len(node.output.users) == 1:
        (user,) = node.output.users
        is_cast |= isinstance(node.op, Cast) and rounds(node)
        belongs = not step.origins or set(user.origins) & set(step.origins)
        if not (belongs and is_local(user)) or _applies(user, _TO_WHOLE) or chooses(user):
            break
        if is_cast and is_float(user.output):
            break
        node = user
    return node.output


def _is_power_of_two(value: Value) -> bool:
    array = value.constant if value.size == 1 else None
    return array is not None and abs(math.frexp(array.item())[0]) == 0.5


def _is_exact(node: Node) -> bool:
    return isinstance(node.op, (Cast, Where, Movement)) or _applies(node, _EXACT)


def _applies(node: Node, functions: Collection[str]) -> bool:
    return isinstance(node.op, Elementwise) and node.op.function in functions


def _within(node: Node) -> Iterator[Node]:
    yield node
    for region in node.regions:
        yield from region.walk()
