"""Branches, loops and sequences, with other steps inside them."""

from ferrule import ops
from ferrule.ir import BOOL, Kind, dims
from fuzz.steps.single import activated
from fuzz.steps.table import step

_DEEPEST = 2


def _varied(draw, x, *parameters, same_shape=False):
    """Something of the type and rank of `x`, from a few steps that are visible only here."""
    with draw.region(*parameters, x):
        for _ in range(draw.pick(0, 1, 2)):
            draw.step()
        found = draw.earlier(
            lambda y: (
                (y.dtype, y.rank) == (x.dtype, x.rank) and (y.shape == x.shape or not same_shape)
            )
        )
    if found is None or found is x:
        return draw.pick(x, activated(draw, x), x * x)
    return found


def _condition(draw, x):
    return draw.pick(
        lambda: draw.input(BOOL, []),
        lambda: ops.reduce("max", x) > 1,
        lambda: ops.from_dims(x.size) % 2 < 1,
    )()


def _count(draw, x):
    """Of iterations: fixed, a size, or read from an input."""
    sizes = [dims.minimum(size, 3) for size in x.shape]
    return draw.pick(0, 1, 2, 3, *sizes, ops.to_dim(draw.indices([], 2) + 2))


@step(1.5)
def branch(draw):
    if draw.depth == _DEEPEST:
        return []
    x = draw.value(Kind.REAL)
    other = draw.value()
    return ops.if_else(
        _condition(draw, x),
        lambda: [_varied(draw, x), other],
        lambda: [_varied(draw, x), draw.operand(other.dtype, other.shape)],
    )


@step(1.5)
def loop(draw):
    """It carries two tensors, which may change places or grow, and collects a sequence."""
    if draw.depth == _DEEPEST:
        return []
    x = draw.value(Kind.REAL)
    grows, swaps = (
        x.rank > 0 and draw.estimate(x.size) < 1000 and draw.chance(0.3),
        draw.chance(0.3),
    )
    initial, seed = [x, draw.operand(x.dtype, x.shape), ops.sequence()], draw.between(0, 2**32)

    def body(index, first, second, items):
        draw.reseed(seed)  # it is built again until the carried types are stable
        updated = _varied(draw, second, index, same_shape=True)
        items = ops.sequence_insert(items, updated)
        if grows:
            return [ops.concat([first, updated], 0), updated, items]
        return [updated, first, items] if swaps else [first + second, updated, items]

    *carried, items = ops.for_loop(_count(draw, x), initial, body)
    return [*carried, ops.sequence_concat(items, 0, stack=not x.rank or draw.chance(0.5))]


@step(0.4)
def recurrent(draw):
    steps, batch, width = draw.free(draw.between(1, 3)), draw.free(2), draw.pick(1, 3, 8)
    gates, make_cell, states = draw.pick(
        (1, ops.rnn_cell, 1), (3, ops.gru_cell, 1), (4, ops.lstm_cell, 2)
    )
    x = draw.input("float32", [steps, batch, gates * width])
    cell = make_cell(draw.weights(x.dtype, [width, gates * width], width))
    initial = [draw.operand(x.dtype, [batch, width]) for _ in range(states)]
    outputs, last = ops.recur(cell, x, initial, reverse=draw.chance(0.3))
    return [*last, outputs]


@step(1)
def sequence(draw):
    x = draw.value(rank=1)

    def item():
        return draw.operand(x.dtype, [draw.pick(x.shape[0], x.shape[0], 0, 2), *x.shape[1:]])

    items, length = ops.sequence([x, item()]), 2
    for _ in range(draw.between(0, 3)):
        if length > 1 and draw.chance(0.4):
            items, length = ops.sequence_erase(items, draw.indices([], length)), length - 1
        else:
            position = draw.pick(None, draw.indices([], length))
            items, length = ops.sequence_insert(items, item(), position), length + 1
    readers = [
        lambda: items,
        lambda: ops.sequence_length(items),
        lambda: ops.sequence_at(items, draw.indices([], length)),
        lambda: ops.sequence_concat(items, 0),
    ]
    return [read() for read in draw.some(readers)]
