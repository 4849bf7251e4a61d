"""Rules for matrix products and convolution: a library's kernel, with a tiled one behind it.

The tiled kernels take all their sizes as parameters, so a model compiles only a few that it may
never run.
"""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import FLOAT32, Dim, DType, Node, Shape, dims
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.convolution import Conv
from ferrule.targets.cuda.context import CudaLowering
from ferrule.targets.cuda.epilogue import LibraryEpilogue
from ferrule.targets.cuda.source import Launch, Writer
from ferrule.targets.fusion import Group, operands_of
from ferrule.targets.rounding import is_deep
from ferrule.targets.rules.attention import batched
from ferrule.targets.rules.elementwise import Epilogue
from ferrule.targets.rules.movement import padded
from ferrule.targets.views import View, channels_last
from ferrule.targets.weight_layout import WeightLayout

_TILE = 64  # kTile
_MAX_LIBRARY_AXES = 3


def _tiles(matrices: Dim, rows: Dim, columns: Dim) -> Dim:
    return matrices * dims.ceildiv(rows, _TILE) * dims.ceildiv(columns, _TILE)


def tiled_matmul(result: View, left: View, right: View) -> Launch:
    """For batches of matrices."""
    writer = Writer([result], [left, right], specialize=False)
    return writer.calling("matmul", blocks=_tiles(*result.shape))


def _operand_type(gpu: CudaLowering, product: Node) -> DType:
    dtype = product.output.dtype
    return gpu.rounding.operand_type(product) if dtype == FLOAT32 else dtype


def _meets(gpu: CudaLowering, group: Group, dtype: DType) -> bool:
    """Whether a product's epilogue ends in `dtype`, or reads a whole tensor that is stored so."""
    assert group.leader is not None
    product = group.leader.output
    whole = [x for x in operands_of(group.nodes) if x is not product and x.shape == product.shape]
    return dtype in (gpu.stored_type(group.last.output), *(gpu.view(x).dtype for x in whole))


def matmul(gpu: CudaLowering, _: MatMul, group: Group) -> View:
    """Where one right matrix serves all of the left's, those count as one with more rows."""
    assert group.leader is not None
    product, dtype = group.leader.output, _operand_type(gpu, group.leader)
    left, right = (gpu.operand(value, dtype) for value in group.leader.inputs)
    *batch, rows, columns = product.shape
    depth = right.shape[-2]
    if all(size == 1 for size in right.shape[:-2]):
        shape: Shape = (1, dims.product(batch) * rows, columns)
    else:
        shape, right = (dims.product(batch), rows, columns), batched(right, tuple(batch))
    operands = [
        gpu.reshape(batched(left, tuple(batch)), (*shape[:2], depth)),
        gpu.reshape(right, (shape[0], depth, columns)),
    ]
    result_type = dtype if _meets(gpu, group, dtype) else product.dtype
    epilogue = LibraryEpilogue(gpu, group, range(product.rank), result_type)
    sums = tiled_matmul(gpu.reshape(epilogue.result, shape), *operands)
    if product.dtype == FLOAT32:
        tf32 = gpu.allows_tf32 and dtype == FLOAT32 and is_deep(group.leader)
        return epilogue.call("matmul", sums, tf32=tf32)
    gpu.launch("matmul", sums)
    return epilogue.finish_apart()


def conv(gpu: CudaLowering, op: Conv, group: Group) -> View:
    """With channels last in the image, the weights and the result."""
    assert group.leader is not None
    x, weights = group.leader.inputs
    order, axes, dtype = channels_last(x.rank), len(op.strides), _operand_type(gpu, group.leader)
    by_library = x.dtype == FLOAT32 and 0 < axes <= _MAX_LIBRARY_AXES
    image, before = gpu.view(x).transpose(order), op.before
    is_padding = all(map(dims.is_nonnegative, (*op.before, *op.after)))
    if by_library and op.before != op.after and is_padding:  # cuDNN pads both ends alike
        zero = gpu.view(ops.constant(0, x.dtype))
        image = padded(gpu, image, (0, *before, 0), (0, *op.after, 0), zero, range(x.rank), dtype)
        before = (0,) * axes
    layout = WeightLayout(weights.shape, tuple(order))
    filters = gpu.dense_weight(gpu.constant_in(weights, dtype), layout)
    gpu.rounding.round_result(group)
    epilogue = LibraryEpilogue(gpu, group, order, dtype)
    operands = [gpu.dense(view, dtype) for view in (image, filters)]
    writer = Writer([epilogue.result], operands, specialize=False)
    window = writer.window(weights.shape[2:], op.strides, op.dilations, before)
    *places, count = epilogue.result.shape
    blocks = _tiles(op.groups, dims.product(places), count // op.groups)
    sums = writer.calling(f"conv<{axes}>", window, writer.size(op.groups), blocks=blocks)
    if by_library:
        geometry = {"strides": op.strides, "dilations": op.dilations}
        return epilogue.call("conv", sums, tf32=gpu.allows_tf32, before=before, **geometry)
    gpu.launch("conv", sums)
    return epilogue.finish_apart()


def depthwise(gpu: CudaLowering, op: Conv, group: Group) -> View:
    """Bound by memory, so a generated kernel with all of its epilogue."""
    assert group.leader is not None
    x, weights = group.leader.inputs
    order, window = channels_last(x.rank), weights.shape[2:]
    taps = gpu.dense_weight(weights, WeightLayout((op.groups, dims.product(window)), (1, 0)))
    gpu.rounding.round_result(group)
    epilogue = Epilogue(gpu, group, order, gpu.stored_type(group.last.output))
    rest, program = epilogue.rest()
    gpu.call(
        "depthwise",
        [epilogue.result],
        [gpu.view(x).transpose(order), taps, *rest],
        [*window, *op.before],
        strides=op.strides,
        dilations=op.dilations,
        **program,
    )
    return epilogue.result.untranspose(order)
