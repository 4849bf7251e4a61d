"""The rare tail, whose operands arrive as views and whose results go back into other kernels."""

import numpy as np

from ferrule import ops
from ferrule.ir import FLOAT32, Kind
from fuzz.steps.table import step


def _viewed(draw, dtype, shape):
    order = draw.shuffled(range(len(shape)))
    stored = draw.input(dtype, [shape[axis] for axis in order])
    return ops.transpose(stored, map(order.index, range(len(shape))))


@step(0.8)
def matrices(draw):
    size, batch = draw.between(1, 4), [draw.free(2)][: draw.pick(0, 1)]
    a = _viewed(draw, FLOAT32, [*batch, size, size]) + ops.constant(8 * np.eye(size), FLOAT32)
    b = _viewed(draw, FLOAT32, [size, draw.free(3)])
    return draw.pick(
        lambda: ops.determinant(a),
        lambda: ops.log_determinant(a),
        lambda: ops.factor_lu(a),
        lambda: ops.cholesky(a),
        lambda: ops.solve(a, b),
        lambda: ops.solve_triangular(a, b, upper=draw.chance(0.5), unit=draw.chance(0.5)),
    )()


@step(0.2)
def fourier(draw):
    x = _viewed(draw, draw.dtype(Kind.FLOAT), [draw.free(2), draw.free(6), draw.pick(1, 2)])
    inverse = draw.chance(0.5)
    onesided = draw.chance(0.5) and inverse == (x.shape[-1] == 2)
    return ops.fourier(x, 1, draw.between(2, 8), inverse=inverse, onesided=onesided)


@step(0.2)
def complex_numbers(draw):
    shape = draw.shape(2)
    z = ops.complex_from(_viewed(draw, FLOAT32, shape), draw.input(FLOAT32, shape[1:]))
    return ops.complex_parts(ops.transpose(z, [1, 0]))


@step(0.3)
def text(draw):
    x = _viewed(draw, draw.dtype(), [draw.free(2), draw.free(3)])
    words = ops.concat([ops.format_numbers(x), draw.input(object, x.shape)], draw.axis(x))
    return ops.equal(words, ops.flip(words, [0])), ops.parse_numbers(ops.flip(words, [1]), FLOAT32)


@step(0.3)
def suppress(draw):
    batch, count = draw.free(draw.pick(1, 2)), draw.free(draw.between(1, 9))
    boxes, scores = (_viewed(draw, FLOAT32, [batch, *rest]) for rest in ([count, 4], [2, count]))
    limits = (ops.constant(draw.pick(*each), FLOAT32) for each in ((0, 0.25, 0.5), (-np.inf, 0)))
    return ops.suppress(boxes, scores, draw.between(0, 5), *limits)
