"""Views, joins, indexing, and arithmetic on sizes."""

from ferrule import ops
from ferrule.ir import BOOL, Kind, dims
from ferrule.ops.basic.common import with_axis
from fuzz.steps.table import step


def regrouped(draw, shape):
    """The shape with axes merged, split, added or dropped."""
    shape = list(shape)
    for _ in range(draw.pick(1, 1, 2, 3)):
        axis, how = draw.between(0, len(shape)), draw.pick("merge", "merge", "split", "one", "swap")
        sizes = shape[axis : axis + 2]
        if how == "merge" and len(sizes) == 2:
            shape[axis : axis + 2] = [sizes[0] * sizes[1]]
        elif how == "swap":
            shape[axis : axis + 2] = sizes[::-1]
        elif how == "split" and sizes:
            factor = draw.pick(1, *[n for n in (2, 3, 4) if dims.mod(sizes[0], n) == 0] * 3)
            shape[axis : axis + 1] = draw.shuffled([factor, sizes[0] // factor])
        elif sizes[:1] == [1]:
            del shape[axis]
        else:
            shape.insert(axis, 1)
    return shape


def _reshaped(draw, x):
    return ops.reshape(x, regrouped(draw, x.shape))


def _transposed(draw, x):
    if x.rank > 2 and draw.chance(0.4):
        return ops.move_axis(x, *draw.shuffled([1, -1]))
    return ops.transpose(x, draw.shuffled(range(x.rank)))


def _sliced(draw, x):
    if not x.rank:
        return x
    axis, stride = draw.axis(x), draw.pick(1, 1, 1, 2, 3, -1, -2)
    size = x.shape[axis]
    first, last = draw.pick(None, None, 1, 2, size // 2), draw.pick(None, None, -1, size - 2, 99)
    return ops.slice_axis(x, axis, *((first, last) if stride > 0 else (last, first)), stride)


def _broadcast(draw, x):
    shape = [
        draw.free(draw.pick(2, 3, 5)) if size == 1 and draw.chance(0.6) else size
        for size in x.shape
    ]
    shape = [*[draw.free(draw.pick(1, 2, 3))] * draw.pick(0, 1), *shape]
    return ops.broadcast_to(x, shape) if draw.fits(shape) else x


def _unsqueezed(draw, x):
    return ops.unsqueeze(x, [draw.between(0, x.rank)]) if x.rank < 5 else x


@step(12)
def views(draw):
    x = draw.value()
    for _ in range(draw.pick(1, 1, 2, 3, 4)):
        kinds = (_reshaped, _reshaped, _transposed, _transposed, _sliced, _broadcast, _unsqueezed)
        x = draw.pick(*kinds)(draw, x)
    return x


@step(1)
def shuffle(draw):
    """A transposition between two reshapes."""
    return _reshaped(draw, _transposed(draw, _reshaped(draw, draw.value(rank=2))))


@step(3)
def concat(draw):
    x = draw.value(rank=1)
    axis, parts = draw.axis(x), [x]
    for _ in range(draw.pick(1, 1, 2, 3)):
        size = draw.pick(x.shape[axis], 0, 1, draw.free(3))
        parts.append(draw.operand(x.dtype, with_axis(x.shape, axis, size)))
    return ops.concat(draw.shuffled(parts), axis)


@step(1)
def split(draw):
    x = draw.value(rank=1)
    axis = draw.axis(x)
    half = x.shape[axis] // 2
    return ops.split(x, [half, x.shape[axis] - half], axis)


@step(1.5)
def pad(draw):
    x = draw.value(rank=1, filled=True)
    before, after = ([draw.pick(0, 0, 0, 1, 2) for _ in x.shape] for _ in range(2))
    mode = draw.pick("constant", "constant", "constant", "edge", "reflect", "wrap")
    return ops.pad(x, before, after, mode, draw.pick(0, 1, draw.operand(x.dtype, [])))


@step(1)
def reorder(draw):
    x = draw.value(rank=1, filled=True)
    return draw.pick(
        lambda: ops.tile(x, [draw.pick(1, 1, 2) for _ in x.shape]),
        lambda: ops.roll(x, draw.between(-3, 3), draw.axis(x)),
        lambda: ops.flip(x, draw.some(range(x.rank))),
        lambda: ops.stack([x, draw.operand(x.dtype, x.shape)], draw.between(0, x.rank)),
    )()


@step(3)
def gather(draw):
    x = draw.value(rank=1, filled=True)
    axis = draw.axis(x)
    if draw.chance(0.3):
        shape = with_axis(x.shape, axis, draw.free(draw.between(1, 3)))
        return ops.gather_elements(x, draw.indices(shape, x.shape[axis]), axis)
    shape = [draw.free(draw.between(1, 4)) for _ in range(draw.pick(0, 1, 1, 2))]
    return ops.gather(x, draw.indices(shape, x.shape[axis]), axis)


@step(1.5)
def scatter(draw):
    x = draw.value(Kind.REAL, rank=1, filled=True)
    combine = draw.pick("replace", "replace", "add", "multiply", "minimum", "maximum")
    axis, count = draw.axis(x), draw.free(draw.between(1, 4))
    if draw.chance(0.5):
        shape = with_axis(x.shape, axis, count)
        indices, updates = draw.indices(shape, x.shape[axis]), draw.operand(x.dtype, shape)
        return ops.scatter_elements(x, indices, updates, axis, combine)
    updates = draw.operand(x.dtype, (count, *x.shape[1:]))
    return ops.scatter_nd(x, draw.indices([count, 1], x.shape[0]), updates, combine)


@step(1)
def sizes_from_data(draw):
    x = draw.value(rank=1)
    axis, count = draw.axis(x), ops.to_dim(draw.indices([], 4))
    return draw.pick(
        lambda: ops.gather(x, ops.flat_nonzero(draw.input(BOOL, [x.shape[axis]])), axis),
        lambda: ops.slice_axis(x, axis, count, None),
        lambda: ops.slice_axis(x, axis, None, count),
        lambda: ops.nonzero(draw.input(x.dtype, draw.shape(2))),
        lambda: ops.unique(draw.input("int64", draw.shape(1))),
    )()


@step(1.5)
def size_arithmetic(draw):
    x = draw.value(Kind.REAL, rank=1)
    sizes = ops.cast(ops.from_dims(x.shape), draw.pick("int64", "int32"))
    for _ in range(draw.between(1, 3)):
        other = draw.pick(ops.flip(sizes, [0]) + 1, ops.as_value(draw.pick(-3, 2, 5), sizes.dtype))
        sizes = draw.pick(
            lambda a, b: a - b,
            lambda a, b: a * b,
            lambda a, b: ops.where(a < b, -a, b),
            lambda a, _: a / draw.pick(-2, 3),
            lambda a, _: a // draw.pick(-2, 3),
            lambda a, _: a % draw.pick(-2, 3),
            lambda a, _: ops.fmod(a, 3),
            ops.maximum,
        )(sizes, other)
    total = ops.reduce(draw.pick("sum", "max", "min"), sizes)
    return sizes, x + ops.cast(
        ops.positions(x.shape, draw.axis(x)) - ops.cast(total, "int64"), x.dtype
    )
