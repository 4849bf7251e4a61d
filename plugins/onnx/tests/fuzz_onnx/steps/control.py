"""Branches, loops and scans, with other steps inside them."""

import numpy as np

from fuzz_onnx.sketch import FLOATS, RefusedError
from fuzz_onnx.steps.table import step


def _varied(draw, x):
    """Something with the type of `x`, from a few steps."""
    if draw.depth > 2:
        raise RefusedError
    draw.values.append(x)
    for _ in range(draw.pick(1, 2)):
        draw.step()
    other = draw.earlier(lambda y: (y.dtype, y.shape) == (x.dtype, x.shape))
    return draw.node(draw.pick("Add", "Sub"), x, other or draw.partner(x))


@step(1)
def branch(draw):
    x = draw.value(FLOATS)
    size = draw.node("Cast", draw.node("Size", x), to=1)
    condition = draw.pick(
        draw.input("bool", []),
        draw.constant(draw.chance(0.5)),
        draw.node("Less", size, draw.constant(x.array.size + draw.pick(0, 1), "float32")),
    )
    branches = {
        f"{name}_branch": draw.graph(lambda: [_varied(draw, x)]) for name in ("then", "else")
    }
    return draw.node("If", condition, **branches)


@step(1)
def loop(draw):
    x, stops = draw.value(FLOATS), draw.chance(0.3)

    def body(index, going, carried):
        if stops:
            going = draw.node("Less", index, draw.constant(1))
        updated = _varied(draw, carried)
        return going, updated, draw.pick(updated, carried, index)

    graph = draw.graph(body, np.int64(0), True, x.array)
    count = draw.literal(draw.between(1, 3))
    return draw.node("Loop", count, draw.constant(True), x, body=graph, outputs=2)


@step(0.7)
def scan(draw):
    x = draw.value(FLOATS, 1)
    if draw.opset < 9:
        raise RefusedError
    axis = draw.axis(x)
    row = x.array.take(0, axis)

    def body(state, item):
        updated = draw.node("Add", state, item)
        return updated, _varied(draw, updated)

    return draw.node(
        "Scan",
        draw.operand(x.dtype, row.shape),
        x,
        body=draw.graph(body, row, row),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=draw.maybe([0], [1]),
        scan_output_axes=draw.maybe([draw.axis(x)]),
        scan_output_directions=draw.maybe([0], [1]),
        outputs=2,
    )
