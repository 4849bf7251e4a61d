"""From a graph to a program on a GPU."""

from __future__ import annotations

from ferrule.ir import FLOAT32, DType, Graph, Node
from ferrule.ir.dtypes import is_half, is_narrow
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv
from ferrule.ops.quantization.packed import PackedMatMul
from ferrule.targets import rounding
from ferrule.targets.cuda import attention, building, loader, packed, products
from ferrule.targets.cuda.context import CudaLowering, conversion, rounded_type
from ferrule.targets.merging import merged_products
from ferrule.targets.program import Program
from ferrule.targets.rules import RuleSet
from ferrule.targets.rules.context import Rule
from ferrule.targets.rules.windows import is_depthwise


def compile_for_cuda(
    graph: Graph, ordinal: int, *, opt_level: int, precision: str | None, seed: int | None
) -> Program:
    """Lower a graph for a GPU. Its constants move there, and stay readable."""
    gpu, nvrtc = loader.gpu(ordinal), loader.nvrtc()
    capability = loader.card(ordinal).compute_capability
    rules = _CudaRuleSet(_own_rule, _leads, fuse=opt_level >= 2)
    allowed = _allowed_by(precision) | rounding.in_one_half_type(graph)
    graph = rounding.with_casts_kept(graph)
    if rules.fuse:
        graph = merged_products(graph)
    graph, own_types = rounding.widened_products(rules.restated(graph, fold=opt_level >= 1))
    lowering = CudaLowering(
        rules,
        seed,
        gpu,
        capability,
        rounding.Rounding(graph, own_types, allowed, rules.find),
        precision,
    )
    program = lowering.program(graph, loader.device(ordinal), threads=1)
    for cubin, names in building.build(nvrtc, lowering.sources, capability):
        lowering.code.load(cubin, names)
    return program


def _allowed_by(precision: str | None) -> dict[type, DType]:
    dtype = rounded_type(precision)
    return {} if dtype == FLOAT32 else dict.fromkeys([MatMul, Conv, Attention], dtype)


class _CudaRuleSet(RuleSet):
    """A cast to or from 16 bits is no step of an elementwise program, but a way to store."""

    def find(self, node: Node) -> Rule | None:
        return conversion if rounding.is_conversion(node) else super().find(node)


def _own_rule(node: Node) -> Rule | None:
    match node.op:
        case Attention() if attention.has_kernel(node):
            return attention.attention
        case PackedMatMul() if node.inputs[1].rank == 2:
            return packed.matmul
        case Conv() if is_depthwise(node.op, node.inputs[1].shape):
            return products.depthwise if node.output.dtype == FLOAT32 else None
        case MatMul() | Conv() if is_half(node.output.dtype) or not is_narrow(node.output.dtype):
            return products.matmul if isinstance(node.op, MatMul) else products.conv
    return None


def _leads(node: Node) -> bool:
    return isinstance(node.op, (MatMul, Conv)) and node.output.dtype == FLOAT32
