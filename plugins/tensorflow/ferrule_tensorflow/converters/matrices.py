"""Matrix products, bands and diagonals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule import ModelError, ops
from ferrule.frontend import ConverterMap, choose
from ferrule.ir import Dim, DType, Value, dims, require
from ferrule_tensorflow.operands import require_rank, require_shape, scalar

converters = ConverterMap()


def _matrix_shape(x: Value) -> tuple[Dim, Dim]:
    if x.rank < 2:
        raise ModelError(f"{x.type} holds no matrices")
    return x.shape[-2], x.shape[-1]


def transposed(x: Value, wanted: bool) -> Value:
    """Each matrix of `x`, transposed if that is `wanted`."""
    _matrix_shape(x)
    return ops.move_axis(x, -1, -2) if wanted else x


@converters.add("MatMul")
def matmul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    require_rank(a, 2)
    require_rank(b, 2)
    return batch_matmul(a, b, adj_x=transpose_a, adj_y=transpose_b)


@converters.add("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_matmul(
    a: Value, b: Value, *, adj_x: bool, adj_y: bool, Tout: DType | None = None
) -> Value:
    if Tout is not None:
        a, b = ops.cast(a, Tout), ops.cast(b, Tout)
    return ops.matmul(transposed(a, adj_x), transposed(b, adj_y))


@converters.add("Einsum")
def einsum(operands: Sequence[Value], *, equation: str) -> Value:
    return ops.einsum(equation, *operands)


@converters.add("Cross")
def cross(a: Value, b: Value) -> Value:
    for vectors in (a, b):
        require_shape(vectors, (*a.shape[:-1], 3), "vectors")

    def turned(x: Value, by: int) -> Value:
        return ops.gather(x, (ops.iota(3) + by) % 3, -1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


@converters.add("MatrixBandPart")
def band_part(x: Value, num_lower: Value, num_upper: Value) -> Value:
    """A negative number of diagonals keeps that whole triangle."""
    rows, columns = _matrix_shape(x)
    lower, upper = ops.to_dim(num_lower), ops.to_dim(num_upper)
    below = ops.triangle(rows, columns, -dims.select(-lower, rows, lower), upper=True)
    above = ops.triangle(rows, columns, dims.select(-upper, columns, upper))
    return ops.where(below & above, x, ops.zeros([], x.dtype))


@converters.add("Diag")
def diagonal_tensor(x: Value) -> Value:
    return ops.reshape(matrix_from_diagonals(ops.flatten(x)), x.shape * 2)


@converters.add("DiagPart")
def tensor_diagonal(x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    require_shape(x, half * 2, "tensor")
    count = dims.product(half)
    return ops.reshape(ops.narrow(ops.flatten(x), 0, 0, count, count + 1), half)


@dataclass(frozen=True)
class _Band:
    """The diagonals from `high` down to `low`, each stored in a row as long as the longest.

    `align` says at which end of its row a shorter one lies: for those above the main diagonal, and
    for those below. A band of one diagonal has no axis for them.
    """

    low: int
    high: int
    align: str

    @classmethod
    def read(cls, k: Value | None, align: str) -> _Band:
        ends = (0,) if k is None else ops.to_ints(k, "diagonals")
        if len(ends) not in (1, 2) or ends[0] > ends[-1]:
            raise ModelError(f"{list(ends)} is not a range of diagonals")
        return cls(ends[0], ends[-1], align)

    @property
    def count(self) -> int:
        return self.high - self.low + 1

    def longest(self, rows: Dim, columns: Dim) -> Dim:
        return dims.minimum(rows + min(self.high, 0), columns - max(self.low, 0))

    def stored_shape(self, rows: Dim, columns: Dim) -> tuple[Dim, ...]:
        return (self.count, self.longest(rows, columns))[self.count == 1 :]

    def start(self, diagonal: Value, rows: Dim, columns: Dim) -> Value:
        """Where each diagonal starts in its row."""
        above, below = (
            choose("align", side, {"LEFT": False, "RIGHT": True}) for side in self.align.split("_")
        )
        length = ops.minimum(rows + ops.minimum(diagonal, 0), columns - ops.maximum(diagonal, 0))
        at_right = ops.where(diagonal >= 0, ops.constant(above), ops.constant(below))
        return ops.where(at_right, self.longest(rows, columns) - length, 0)

    def written(self, stored: Value, rows: Dim, columns: Dim, background: Value) -> Value:
        """Matrices that have the `stored` diagonals, and `background` elsewhere."""
        inner = self.stored_shape(rows, columns)
        batch = stored.shape[: -len(inner)]
        require_shape(stored, batch + inner, "diagonals")
        row, column = (ops.positions((rows, columns), axis) for axis in (0, 1))
        diagonal = column - row
        inside = (diagonal >= self.low) & (diagonal <= self.high)
        place = ops.minimum(row, column) + self.start(diagonal, rows, columns)
        offsets = ops.where(inside, (self.high - diagonal) * inner[-1] + place, 0)
        elements = ops.gather(ops.reshape(stored, [*batch, dims.product(inner)]), offsets, -1)
        return ops.where(inside, elements, background)


@converters.add("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_from_diagonals(
    stored: Value,
    k: Value | None = None,
    num_rows: Value | None = None,
    num_cols: Value | None = None,
    fill: Value | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Value:
    """A size of -1 is the least that fits, but if both are, the matrices are square."""
    band = _Band.read(k, align)
    given = [-1 if size is None else ops.to_dim(size) for size in (num_rows, num_cols)]
    least = [stored.shape[-1] - min(band.high, 0), stored.shape[-1] + max(band.low, 0)]
    square = dims.all_of(*(dims.equal(size, -1) for size in given))
    rows, columns = (
        dims.select(square, dims.maximum(*least), dims.select(dims.equal(size, -1), fit, size))
        for size, fit in zip(given, least, strict=True)
    )
    return band.written(
        stored, rows, columns, ops.zeros([], stored.dtype) if fill is None else scalar(fill)
    )


@converters.add("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def set_diagonals(
    x: Value, stored: Value, k: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    result = _Band.read(k, align).written(stored, *_matrix_shape(x), x)
    require_shape(result, x.shape, "result")
    return result


@converters.add("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def diagonals_of(
    x: Value, k: Value | None = None, fill: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    band, (rows, columns) = _Band.read(k, align), _matrix_shape(x)
    grid = band.count, band.longest(rows, columns)
    require(dims.less_equal(0, grid[1]), "its diagonals lie outside matrices of {}", x.shape[-2:])
    diagonal = band.high - ops.positions(grid, 0)
    place = ops.positions(grid, 1) - band.start(diagonal, rows, columns)
    row, column = place - ops.minimum(diagonal, 0), place + ops.maximum(diagonal, 0)
    inside = (place >= 0) & (row < rows) & (column < columns)
    batch = x.shape[:-2]
    offsets = ops.where(inside, row * columns + column, 0)
    elements = ops.gather(ops.reshape(x, [*batch, rows * columns]), offsets, -1)
    stored = ops.where(inside, elements, ops.zeros([], x.dtype) if fill is None else scalar(fill))
    return ops.reshape(stored, batch + band.stored_shape(rows, columns))
