"""The rule for attention, which chooses the unit and the tiles of csrc/cuda/device/attention.h."""

from __future__ import annotations

from ferrule.ir import FLOAT32, Dim, DType, Node, dims
from ferrule.ops.nn.attention import Attention
from ferrule.targets.cuda.context import CudaLowering
from ferrule.targets.cuda.source import Writer, float_literal, run_for
from ferrule.targets.fusion import Group
from ferrule.targets.rules.attention import attention_views
from ferrule.targets.views import View

_LARGEST_HEAD = 192  # whose queries and sums fit in the registers
_LARGEST_SPLIT_HEAD = 128  # whose sums fit in shared memory, to be merged
_SMALL_HEAD = 64  # with which one block can compute while another waits for its tiles
_SHARED_BYTES = 48 << 10  # what every GPU gives a block unasked
_QUERIES_PER_BLOCK = 128
_STEP, _PADDING = 16, 8  # of the widest unit
_MAX_KEYS, _MAX_SPLITS = 128, 4
_ENOUGH_BLOCKS = 96  # to keep most of a large GPU busy
_FIRST_WITH_UNITS = 80  # the compute capability
_UNITS = {"float16": "Float16Unit", "bfloat16": "BFloat16Unit"}


def has_kernel(node: Node) -> bool:
    """Whether it is in float32, with heads of a fixed and modest size, and at most a bias."""
    op = node.op
    if not isinstance(op, Attention) or op.hides or op.has_sink or op.softcap:
        return False
    sizes = node.inputs[0].shape[-1], node.output.shape[-1]
    fits = all(isinstance(size, int) and 0 < size <= _LARGEST_HEAD for size in sizes)
    return fits and node.output.dtype == FLOAT32


def attention(gpu: CudaLowering, op: Attention, group: Group) -> View:
    """One kernel, which rounds its operands as it reads them."""
    result, operands = attention_views(gpu, group.last)
    unit, element = _unit(gpu, group.last)
    depth, width = (_rounded_up(view.shape[-1]) for view in operands[1:3])
    keys = _MAX_KEYS
    while keys * (depth + width + 2 * _PADDING) * element.itemsize > _SHARED_BYTES:
        keys //= 2
    if width > _LARGEST_SPLIT_HEAD:
        keys = min(keys, 2 * _STEP)
    chunk = keys if width > _LARGEST_SPLIT_HEAD else max(keys // _MAX_SPLITS, _STEP)
    *heads, queries, _ = result.shape

    def blocks(splits: int) -> Dim:
        return dims.product(heads) * dims.ceildiv(queries, _QUERIES_PER_BLOCK // splits)

    splits: Dim = keys // chunk
    count = blocks(keys // chunk)
    for fewer in (n for n in (2, 1) if n < keys // chunk):
        enough = dims.all_of(
            dims.less_equal(_ENOUGH_BLOCKS, blocks(fewer)),
            dims.less(_QUERIES_PER_BLOCK // fewer // 2, queries),
        )
        splits, count = (
            dims.select(enough, fewer, splits),
            dims.select(enough, blocks(fewer), count),
        )
    run = run_for(*operands[1:3])
    writer = Writer([result], operands, run=run)
    arguments = [float_literal(op.scale), f"ZeroRows::k{op.zero_rows.title()}", writer.size(splits)]
    kernel = f"Attention<{unit}, {depth}, {width}, {keys}, {chunk}, {run}>"
    statement = f"{kernel}::run({', '.join([*arguments, *writer.views])});"
    resident = 2 if max(depth, width) <= _SMALL_HEAD else 1
    gpu.launch("attention", writer.finish([statement], count, resident=resident))
    return result


def _unit(gpu: CudaLowering, node: Node) -> tuple[str, DType]:
    """Its name, and a type of the size of its elements."""
    dtype = gpu.rounding.operand_type(node)
    if gpu.capability < _FIRST_WITH_UNITS or (dtype == FLOAT32 and not gpu.allows_tf32):
        return "Float32Unit", FLOAT32
    return _UNITS.get(dtype.name, "Tf32Unit"), dtype


def _rounded_up(size: Dim) -> int:
    assert isinstance(size, int)
    return -(-size // _STEP) * _STEP
