"""TensorList, and TensorFlow 1's TensorArray. A list arrives and leaves as a `TensorList`'s fields.

An array's "flow" is the list, and its handle only tells whether it grows. The shapes that these ops
declare for items matter only for a list that is read before it is written.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.frontend import ConverterMap
from ferrule.ir import INT32, DType, Shape, Value, dims, require
from ferrule_tensorflow.tensor_lists import TensorList

converters = ConverterMap()

_List = Sequence[Value]
_DECLARED = ("element_dtype", "element_shape", "dtype", "element_shape_except0")

# ruff: noqa: ARG001


def _known_shape(shape: Value) -> Shape | None:
    """The shape in a tensor, unless it says -1 for a size or the rank, or could at run time."""
    if shape.rank != 1 or (sizes := shape.contents) is None:
        return None
    return tuple(sizes) if all(map(dims.is_nonnegative, sizes)) else None


@converters.add("TensorListReserve")
def reserve(element_shape: Value, length: Value, *, element_dtype: DType) -> TensorList:
    return TensorList.reserved(length, element_dtype, _known_shape(element_shape))


@converters.add("EmptyTensorList")
def empty(element_shape: Value, capacity: Value, *, element_dtype: DType) -> TensorList:
    return reserve(element_shape, ops.from_dims(0), element_dtype=element_dtype)


@converters.add("TensorListFromTensor")
def from_tensor(x: Value, element_shape: Value) -> TensorList:
    return TensorList.of_rows(x)


@converters.add("TensorListGetItem", ignores=_DECLARED)
def get_item(items: _List, index: Value, element_shape: Value) -> Value:
    return TensorList(*items).read(index)


@converters.add("TensorListSetItem")
def set_item(
    items: _List, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool
) -> TensorList:
    return TensorList(*items).written(index, item, grows=resize_if_index_out_of_bounds)


@converters.add("TensorListPushBack")
def push_back(items: _List, item: Value) -> TensorList:
    before = TensorList(*items)
    return before.written(before.length, item, grows=True)


@converters.add("TensorListPopBack", ignores=_DECLARED)
def pop_back(items: _List, element_shape: Value) -> list[Value]:
    before = TensorList(*items)
    return [*before.resized(before.length - 1), before.read(before.length - 1)]


@converters.add("TensorListLength")
def length(items: _List) -> Value:
    return ops.cast(TensorList(*items).length, INT32)


@converters.add("TensorListResize")
def resize(items: _List, size: Value) -> TensorList:
    return TensorList(*items).resized(size)


@converters.add("TensorListStack", ignores=_DECLARED)
def stack(items: _List, element_shape: Value, *, num_elements: int) -> Value:
    stacked = TensorList(*items).stacked()
    return stacked if num_elements < 0 else ops.reshape(stacked, [num_elements, *stacked.shape[1:]])


@converters.add("TensorListGather", ignores=_DECLARED)
def gather(items: _List, indices: Value, element_shape: Value) -> Value:
    return TensorList(*items).gathered(indices)


@converters.add("TensorListScatter", "TensorListScatterV2")
def scatter(
    rows: Value, indices: Value, element_shape: Value, length: Value | None = None
) -> TensorList:
    least = ops.from_dims(0) if length is None else ops.maximum(length, 0)
    return TensorList.reserved(least, rows.dtype, None).scattered(indices, rows, grows=True)


@converters.add("TensorListScatterIntoExistingList")
def scatter_into(items: _List, rows: Value, indices: Value) -> TensorList:
    return TensorList(*items).scattered(indices, rows, grows=True)


@converters.add("TensorListConcat", "TensorListConcatV2", ignores=_DECLARED)
def concat(items: _List, *declared_sizes: Value) -> tuple[Value, Value]:
    return TensorList(*items).joined()


@converters.add("TensorListSplit")
def split(x: Value, element_shape: Value, sizes: Value) -> TensorList:
    return TensorList.split(x, sizes)


@converters.add(
    "TensorArrayV3", ignores=("clear_after_read", "identical_element_shapes", "tensor_array_name")
)
def array(
    size: Value, *, dtype: DType, element_shape: Sequence[int | None] | None, dynamic_size: bool
) -> list[Value]:
    known = tuple(size for size in element_shape or () if size is not None)
    shape = known if known == element_shape else None
    return [ops.constant(dynamic_size), *TensorList.reserved(size, dtype, shape)]


def _grows(handle: Value) -> bool:
    return handle.constant is None or bool(handle.constant)


@converters.add("TensorArrayReadV3", ignores=_DECLARED)
def array_read(handle: Value, index: Value, flow: _List) -> Value:
    return TensorList(*flow).read(index)


@converters.add("TensorArrayWriteV3")
def array_write(handle: Value, index: Value, item: Value, flow: _List) -> TensorList:
    return TensorList(*flow).written(index, item, grows=_grows(handle))


@converters.add("TensorArraySizeV3")
def array_size(handle: Value, flow: _List) -> Value:
    return length(flow)


@converters.add("TensorArrayGatherV3", ignores=_DECLARED)
def array_gather(handle: Value, indices: Value, flow: _List) -> Value:
    return TensorList(*flow).gathered(indices)


@converters.add("TensorArrayScatterV3")
def array_scatter(handle: Value, indices: Value, rows: Value, flow: _List) -> TensorList:
    return TensorList(*flow).scattered(indices, rows, grows=_grows(handle))


@converters.add("TensorArrayConcatV3", ignores=_DECLARED)
def array_concat(handle: Value, flow: _List) -> tuple[Value, Value]:
    return TensorList(*flow).joined()


@converters.add("TensorArraySplitV3")
def array_split(handle: Value, x: Value, sizes: Value, flow: _List) -> TensorList:
    size = TensorList(*flow).size()
    fits = dims.less_equal(size, sizes.size) if _grows(handle) else dims.equal(size, sizes.size)
    require(fits, "cannot split into {} parts for an array of {}", sizes.size, size)
    return TensorList.split(x, sizes)
