"""The rule for products of floats with weights that stay quantised."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Dim, dims
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.targets.cuda.context import CudaLowering
from ferrule.targets.cuda.epilogue import LibraryEpilogue
from ferrule.targets.cuda.products import tiled_matmul
from ferrule.targets.cuda.source import Launch, Writer, blocks_for
from ferrule.targets.fusion import Group
from ferrule.targets.views import View

_FEW_ROWS = 8
_WARP, _COLUMNS_PER_WARP = 32, 4  # kColumnsPerWarp
_RUN = 8  # weights, where the blocks allow that


def matmul(gpu: CudaLowering, op: PackedMatMul, group: Group) -> View:
    """A few rows read the codes as they are. For more, they are unpacked for cuBLASLt first.

    Both ways are called, and the number of rows leaves one of them with nothing to write.
    """
    x, codes, scales, zeros = map(gpu.view, group.last.inputs)
    rows, depth, columns = dims.product(x.shape[:-1]), x.shape[-1], codes.shape[0]
    parameters = [
        item.broadcast_to((columns, dims.ceildiv(depth, op.block))) for item in (scales, zeros)
    ]
    is_one_block = dims.less_equal(depth, op.block) == 1
    run = _RUN if depth % _RUN == 0 and (op.block % _RUN == 0 or is_one_block) else 1

    def launch(function: str, result: View, *others: View, blocks: Dim) -> Launch:
        writer = Writer([result], [*others, codes, *parameters], run=run)
        weights = f"packed<{op.bits}, {run}>({', '.join(writer.views[-3:])}, {op.block})"
        return writer.finish([f"{function}({', '.join(writer.views[:-3])}, {weights});"], blocks)

    epilogue = LibraryEpilogue(gpu, group, range(x.rank), FLOAT32)
    left, result = gpu.reshape(x, (rows, depth)), gpu.reshape(epilogue.result, (rows, columns))
    is_few = dims.less_equal(rows, _FEW_ROWS)
    if (few := dims.select(is_few, rows, 0)) != 0:
        blocks = blocks_for(few * dims.ceildiv(columns, _COLUMNS_PER_WARP), _WARP)
        views = (view.slice(0, 0, few) for view in (result, left))
        gpu.launch("packed_matmul", launch("multiply_packed", *views, blocks=blocks))
    if (many := dims.select(is_few, 0, rows)) == 0:
        return epilogue.result
    weights = gpu.allocate(gpu.rounded_type, (dims.select(is_few, 0, columns), depth))
    blocks = blocks_for(dims.product(weights.shape) // run)
    gpu.launch("unpack", launch("unpack", weights, blocks=blocks))
    factors = gpu.converted(left.slice(0, 0, many), weights.dtype), weights.transpose([1, 0])
    matrices = (
        view.broadcast_to((1, *view.shape)) for view in (result.slice(0, 0, many), *factors)
    )
    return epilogue.call("matmul", tiled_matmul(*matrices), tf32=gpu.allows_tf32)
