"""From a graph to a program on a GPU."""

from __future__ import annotations

from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Graph, Node, Value
from ferrule.ir.dtypes import is_narrow
from ferrule.ops.linalg.products import MatMul
from ferrule.ops.nn.attention import Attention
from ferrule.ops.nn.convolution import Conv
from ferrule.targets.cuda import building, loader, products
from ferrule.targets.cuda.context import CudaLowering
from ferrule.targets.expansion import Expansion, expanded
from ferrule.targets.program import Program
from ferrule.targets.rules import RuleSet
from ferrule.targets.rules.attention import attention
from ferrule.targets.rules.context import Rule
from ferrule.targets.rules.windows import is_depthwise

_LARGEST_HEAD = 192  # whose tiles fit in the 48 KB of shared memory that every GPU has


def compile_for_cuda(
    graph: Graph, ordinal: int, *, opt_level: int, precision: str | None, seed: int | None
) -> Program:
    """Lower a graph for a GPU. Its constants move there, and stay readable."""
    gpu, nvrtc = loader.gpu(ordinal), loader.nvrtc()
    rules = RuleSet(_own_rule, _leads, fuse=opt_level >= 2)
    if precision == "float16":
        graph = expanded(graph, _halving_convolutions, fold=True)
    lowering = CudaLowering(rules, seed, gpu, precision)
    graph = rules.restated(graph, fold=opt_level >= 1)
    program = lowering.program(graph, loader.device(ordinal), threads=1)
    capability = loader.card(ordinal).compute_capability
    for cubin, names in building.build(nvrtc, lowering.sources, capability):
        lowering.code.load(cubin, names)
    return program


def _own_rule(node: Node) -> Rule | None:
    if not isinstance(node.op, (MatMul, Conv, Attention)):
        return None
    dtype = node.output.dtype
    if isinstance(node.op, Attention):
        sizes = (node.inputs[0].shape[-1], node.output.shape[-1])
        fits = all(isinstance(size, int) and 0 < size <= _LARGEST_HEAD for size in sizes)
        return attention if fits and dtype == FLOAT32 else None
    if is_narrow(dtype) and not products.libraries_take(dtype):
        return None
    if isinstance(node.op, MatMul):
        return products.matmul
    if is_depthwise(node.op, node.inputs[1].shape):
        return products.depthwise if dtype == FLOAT32 else None
    return products.conv


def _leads(node: Node) -> bool:
    return isinstance(node.op, (MatMul, Conv)) and node.output.dtype == FLOAT32


def _halving_convolutions(node: Node) -> Expansion | None:
    """In the graph, where the casts fuse with their neighbours: cuDNN takes only one type."""
    return (
        _in_float16 if _own_rule(node) is products.conv and node.output.dtype == FLOAT32 else None
    )


def _in_float16(node: Node) -> Value:
    halves = [ops.cast(value, "float16") for value in node.inputs]
    return ops.cast(Builder.current().emit(node.op, halves)[0], FLOAT32)
