import pytest

from ferrule import ops
from ferrule.ir import FLOAT32, INT64, Builder, Origin, Symbol, TensorType, dims, require


@pytest.fixture
def builder():
    with Builder() as entered:
        yield entered


@pytest.fixture
def nested():
    """A graph with a branch in a loop, a size that grows, one read from data, and a check.

    If `x` has a positive element it is appended to itself twice; then the first
    `count` elements are returned, with `2 * n`.
    """
    with Builder() as builder, builder.origins(Origin("grow", "Loop", "model.py:3")):
        n = Symbol("n")
        x = builder.input("x", TensorType(FLOAT32, (n,)))
        count = builder.input("count", TensorType(INT64, ()))
        require(dims.less(n, 9), "{} is too long", n)

        def step(_, grown):
            positive = ops.reduce("max", x) > 0
            return ops.if_else(positive, lambda: [ops.concat([grown, x], 0)], lambda: [-grown])

        (grown,) = ops.for_loop(2, [x], step)
        builder.output("head", ops.narrow(grown, 0, 0, ops.to_dim(count, signed=False)))
        builder.output("twice", ops.from_dims(2 * n))
    builder.graph.metadata["author"] = "nobody"
    return builder.graph
