"""TensorFlow's lists of tensors, over Ferrule's sequences."""

from __future__ import annotations

from typing import NamedTuple

from ferrule import UnsupportedError, ops
from ferrule.ir import INT64, UNKNOWN, Dim, DType, Shape, TensorType, Value, dims, require


class TensorList(NamedTuple):
    """A list whose items need not all have been written. Those that have not read as zeros.

    A loop that writes them in order only appends, and one that reads a list which was made from a
    tensor only gathers from that tensor.

    Attributes:
        items: A sequence that ends with the last item that was written, or a tensor of them all.
        length: An int64.
    """

    items: Value
    length: Value

    @classmethod
    def reserved(cls, length: Value, dtype: DType, shape: Shape | None) -> TensorList:
        """A list with nothing written. Without a `shape` its first write gives it one."""
        items = ops.sequence()
        if shape is not None:
            items = ops.sequence_erase(ops.sequence([ops.zeros(shape, dtype)]))
        return cls(items, as_index(length))

    @classmethod
    def of_rows(cls, x: Value) -> TensorList:
        """The slices of `x` along its first axis."""
        return cls(x, ops.from_dims(x.shape[0]))

    def sequence(self) -> Value:
        """The items that have been written."""
        rows = self.items
        if not isinstance(rows.type, TensorType):
            return rows

        def append(index: Value, items: Value) -> list[Value]:
            return [ops.sequence_insert(items, ops.gather(rows, index))]

        return ops.for_loop(rows.shape[0], [ops.sequence()], append)[0]

    def size(self) -> Dim:
        """The length, as a dim."""
        return ops.to_dim(self.length, signed=False)

    def read(self, index: Value) -> Value:
        """One item."""
        index, items = as_index(index), self.items
        if isinstance(items.type, TensorType):
            return ops.gather(items, ops.wrap_index(index, items.shape[0], from_end=False))

        def unwritten() -> list[Value]:
            self._require_within(index)
            return [self._zeros()]

        is_written = (index >= 0) & (index < ops.sequence_length(items))
        return ops.if_else(is_written, lambda: [ops.sequence_at(items, index)], unwritten)[0]

    def written(self, index: Value, item: Value, *, grows: bool = False) -> TensorList:
        """The list with one item set. One that `grows` is lengthened to take it."""
        index, items = as_index(index), self.sequence()
        result = self._replace(length=ops.maximum(self.length, index + 1)) if grows else self
        count = ops.sequence_length(items)

        def skip_ahead() -> list[Value]:
            result._require_within(index)
            gap = ops.to_dim(index - count)
            zeros = ops.zeros(item.shape, item.dtype)
            return ops.for_loop(gap, [items], lambda _, more: [ops.sequence_insert(more, zeros)])

        is_in_reach = (index >= 0) & (index <= count) & (index < result.length)
        (padded,) = ops.if_else(is_in_reach, lambda: [items], skip_ahead)
        (opened,) = ops.if_else(
            index < count, lambda: [ops.sequence_erase(padded, index)], lambda: [padded]
        )
        return result._replace(items=ops.sequence_insert(opened, item, index))

    def scattered(self, indices: Value, rows: Value, *, grows: bool = False) -> TensorList:
        """The list with each of `rows` written at its index."""
        count = rows.shape[0]
        require(dims.equal(indices.size, count), "{} indices for {} items", indices.size, count)

        def write(row: Value, items: Value, length: Value) -> list[Value]:
            before = TensorList(items, length if grows else self.length)
            return [*before.written(ops.gather(indices, row), ops.gather(rows, row), grows=grows)]

        items, length = ops.for_loop(count, [self.sequence(), self.length], write)
        return TensorList(items, length if grows else self.length)

    def resized(self, length: Value) -> TensorList:
        """The list cut off, or lengthened with unwritten items."""
        length, items = as_index(length), self.sequence()
        excess = ops.to_dim(ops.sequence_length(items) - length)
        (items,) = ops.for_loop(excess, [items], lambda _, fewer: [ops.sequence_erase(fewer)])
        return TensorList(items, length)

    def stacked(self) -> Value:
        """All items, along a new first axis."""
        if isinstance(self.items.type, TensorType):
            return self.items
        self._element()
        head = ops.sequence_concat(self.items, 0, stack=True)
        size, others = self.size(), [0] * (head.rank - 1)
        fill = ops.zeros((), head.dtype)
        return ops.pad(head, [0, *others], [size - head.shape[0], *others], fill=fill)

    def gathered(self, indices: Value) -> Value:
        """Some items, along a new first axis."""
        rows = self.stacked()
        return ops.gather(rows, ops.wrap_index(indices, rows.shape[0], from_end=False))

    def joined(self) -> tuple[Value, Value]:
        """All items, joined along their first axis, and the size of each along that."""

        def append(index: Value, items: Value, sizes: Value) -> list[Value]:
            item = self.read(index)
            size = ops.from_dims(item.shape[0])
            return [ops.sequence_insert(items, item), ops.sequence_insert(sizes, size)]

        items, sizes = ops.for_loop(self.size(), [ops.sequence(), ops.sequence()], append)
        return ops.sequence_concat(items, 0), ops.sequence_concat(sizes, 0, stack=True)

    @classmethod
    def split(cls, x: Value, sizes: Value) -> TensorList:
        """The inverse of `joined`."""

        def append(index: Value, start: Value, items: Value) -> list[Value]:
            size = ops.cast(ops.gather(sizes, index), INT64)
            part = ops.narrow(x, 0, ops.to_dim(start), ops.to_dim(size, signed=False))
            return [start + size, ops.sequence_insert(items, part)]

        total = ops.to_dim(ops.reduce("sum", sizes))
        require(dims.equal(total, x.shape[0]), "cannot split {} rows into {}", x.shape[0], total)
        _, items = ops.for_loop(sizes.size, [ops.from_dims(0), ops.sequence()], append)
        return cls(items, ops.from_dims(sizes.size))

    def _require_within(self, index: Value) -> None:
        at, size = ops.to_dim(index), self.size()
        is_within = dims.all_of(dims.less_equal(0, at), dims.less(at, size))
        require(is_within, "index {} is out of range for a list of {} items", at, size)

    def _element(self) -> TensorType:
        element = getattr(self.items.type, "element", None)
        if not isinstance(element, TensorType):
            raise UnsupportedError("a list is read before anything gives the shape of its items")
        return element

    def _zeros(self) -> Value:
        element = self._element()
        shape = ops.sequence_at(self.items, 0).shape if UNKNOWN in element.shape else element.shape
        return ops.zeros(shape, element.dtype)


def as_index(index: Value) -> Value:
    """One integer as a scalar int64."""
    return ops.reshape(ops.cast(index, INT64), [])
