"""Rules for the ops that look things up in constant tables: trees, and keys."""

from __future__ import annotations

import numpy as np

from ferrule.ir import INT64, Array, Node, Value
from ferrule.ops.tensor.searching import Lookup
from ferrule.ops.tensor.trees import Forest, Trees
from ferrule.targets.cpu.context import CpuLowering
from ferrule.targets.fusion import Group
from ferrule.targets.rules.context import Rule
from ferrule.targets.views import View

_LANES, _FIELDS = 8, 4  # as in csrc/cpu/kernels/trees.cpp


def rule_for(node: Node) -> Rule | None:
    """The tables must be constant."""
    if isinstance(node.op, Trees):
        return trees if _has_tree_kernel(node.op, node) else None
    return lookup if node.inputs[0].is_constant else None


def _forest(node: Node) -> Forest:
    return Forest(*(np.asarray(table.constant) for table in node.inputs[1:]))


def _has_tree_kernel(op: Trees, node: Node) -> bool:
    """The kernel trusts its tables, so they must be constant and sound."""
    tables = node.inputs[1:]
    if not all(table.is_constant for table in tables):
        return False
    forest = _forest(node)
    is_small = (len(forest.features) + len(forest.leaves)) * _FIELDS * _LANES < 2**31
    return is_small and forest.roots.size > 0 and forest.fault(op.columns) is None


def trees(cpu: CpuLowering, _: Trees, group: Group) -> View:
    """Packs the tables as csrc/cpu/kernels/trees.cpp describes."""
    x, forest = group.last.inputs[0], _forest(group.last)
    keys = _ordered(forest.thresholds)
    tests = 2 * forest.features.astype(INT64) + forest.nan_goes_right
    sources, slots = np.unique(tests, return_inverse=True)
    count = len(forest.leaves)
    nodes = np.zeros((count + len(keys), _FIELDS), keys.dtype)
    nodes[:count, 2:] = np.arange(-count, 0)[:, None] * _FIELDS
    nodes[count:] = np.column_stack([keys, slots * _LANES, forest.children * _FIELDS])
    roots = np.pad(forest.roots, (0, -len(forest.roots) % _LANES), constant_values=-1) * _FIELDS
    tables = [
        cpu.place_constant(Value.literal(table, table.dtype))
        for table in (nodes, roots.astype(keys.dtype), sources)
    ]
    given = [cpu.dense(cpu.view(group.last.inputs[index])) for index in (2, 7)]
    result = cpu.allocate(x.dtype, group.last.output.shape)
    features = int(forest.features.max(initial=-1)) + 1
    cpu.call("trees", [result], [cpu.dense(cpu.view(x)), *tables, *given], features=features)
    return result


def _ordered(thresholds: Array) -> Array:
    """Integers in the order of some floats. NaN is below every number, but not the very least."""
    bits = (thresholds + 0).view(f"i{thresholds.itemsize}")
    limits = np.iinfo(bits.dtype)
    keys = np.where(bits < 0, bits ^ limits.max, bits)
    return np.where(np.isnan(thresholds), limits.min + 1, keys).astype(bits.dtype)


def lookup(cpu: CpuLowering, _: Lookup, group: Group) -> View:
    """The kernel hashes the keys when it is loaded. Strings are their handles."""
    keys, x = group.last.inputs
    result = cpu.allocate(INT64, x.shape)
    numbers = cpu.strings.encode(keys.constant).tolist()
    cpu.call("lookup", [result], [cpu.dense(cpu.view(x))], keys=numbers)
    return result
