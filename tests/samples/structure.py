"""Control flow, sequences, and the ops that run as host kernels."""

import numpy as np

from ferrule import ops
from samples.sample import Fixed, Sample, noise, small


def _branches(condition, x):
    doubled = x * 2
    return ops.if_else(
        condition,
        lambda: [ops.concat([doubled, x], 0), x],
        lambda: [doubled + 1, ops.constant(noise(1, 3))],
    )


def _growing(count, x):
    def body(index, grown, sums):
        grown = ops.concat([grown * 0.5, x + ops.cast(index, x.dtype)], 0)
        return [grown, ops.sequence_insert(sums, ops.reduce("sum", grown, [0]))]

    grown, sums = ops.for_loop(ops.to_dim(count), [x, ops.sequence()], body)
    return grown, ops.sequence_concat(sums, 1, stack=True)


def _nested(x):
    def row(i, total, other):
        def column(j, inner):
            item = ops.gather(ops.gather(x, i), j)
            return ops.if_else(item > 0, lambda: [inner + item], lambda: [inner * 0.5])

        return [other, *ops.for_loop(x.shape[1], [total], column)]  # the two change places

    return ops.for_loop(x.shape[0], [ops.constant(0, x.dtype), ops.constant(1, x.dtype)], row)


def _sequences(position, x, y):
    first = ops.sequence([x, y])
    longer = ops.sequence_insert(first, x + 1, position)
    shorter = ops.sequence_erase(longer, 0)
    picked = ops.sequence_at(longer, position)
    return first, shorter, picked * 2, ops.sequence_length(shorter), ops.sequence_concat(longer, 1)


def _varying_rank(condition, x):
    """Its branches compute, so the rank is read as the graph runs."""
    (either,) = ops.if_else(condition, lambda: [x * 2], lambda: [ops.reduce("sum", x, [0])])

    def scaled(ranked):
        return ranked * ranked.rank

    def halve(_, carried):
        return [ops.for_each_rank(carried, lambda ranked: ranked * 0.5 + x)]

    (looped,) = ops.for_loop(2, [ops.constant(1, x.dtype)], halve)
    return ops.for_each_rank(either, scaled), ops.for_each_rank(looped, ops.flatten)


def _random_is_in_range(x):
    drawn = ops.random("uniform", x.shape, "float32")
    return (drawn >= 0) & (drawn < 1), ops.is_nan(ops.random("normal", x.shape, "float64"))


def samples():
    for condition in (True, False):
        yield Sample(f"if-{condition}", _branches, np.bool_(condition), noise(2, 3))
        yield Sample(f"ranks-{condition}", _varying_rank, np.bool_(condition), noise(2, 5))
    for count in (0, 1, 5):
        yield Sample(f"loop-growing-{count}", _growing, np.int64(count), noise(2, 3))
    yield Sample("loop-nested", _nested, noise(3, 4))
    for position in (-1, 0, 2):
        yield Sample(
            f"sequences-{position}", _sequences, np.int64(position), noise(2, 3), noise(2, 0)
        )
    yield Sample("random", _random_is_in_range, noise(3, 50))
    yield Sample(
        "format-numbers",
        lambda x, y: [ops.format_numbers(x), ops.format_numbers(y)],
        noise(2, 3),
        small(4),
    )
    yield Sample(
        "parse-numbers",
        lambda x: ops.parse_numbers(x, "float32"),
        np.array([["1e3", "-inf"]], object),
    )
    yield Sample("matrix-solvers", _solvers, noise(2, 3, 3), noise(2, 3, 2))
    yield Sample("determinant", lambda x: ops.determinant(x * 2) + 1, noise(2, 4, 4))
    yield Sample(
        "fourier", lambda x: ops.fourier(x, 1, x.shape[1] + 3, onesided=True), Fixed(noise(2, 7, 1))
    )
    yield Sample(
        "fourier-of-a-length",
        lambda x, n: ops.fourier(x, 0, ops.to_dim(n), inverse=True),
        Fixed(noise(5, 3, 2)),
        np.int64(4),
    )


def _solvers(x, b):
    a = ops.matmul(x, ops.move_axis(x, -1, -2)) + ops.constant(np.eye(3, dtype=np.float32))
    triangular = [ops.solve_triangular(a, b, upper=flag, unit=flag) for flag in (False, True)]
    factors = [*ops.log_determinant(x), *ops.factor_lu(x), *ops.cholesky(a)]
    return [*factors, *ops.solve(a, b), *triangular]
