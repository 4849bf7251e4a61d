"""The kernels of a program, on any target, and the work that each does."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ferrule.ir import Builder, Dim, Node, Symbol, TensorType, Type, dims
from ferrule.ops.tensor.indexing import Gather
from ferrule.targets.program import Program
from ferrule.targets.schedule import Action, Call, Segment, Site
from ferrule.targets.views import Cell, Storage, View


@dataclass(frozen=True, eq=False)
class Kernel:
    """A kernel call or a host kernel.

    Attributes:
        label: Its name, with the elementwise ops that are fused into it.
        symbols: Those whose values the executor reports with its timings.
        macs: Its multiply-accumulates.
        traffic: The bytes that it must read and write, each counted once.
    """

    site: Site
    label: str
    results: Sequence[Type]
    symbols: Sequence[Symbol]
    macs: Dim
    traffic: Dim


def kernels_of(program: Program) -> list[Kernel]:
    """Each kernel, in the order of the schedule."""
    kernels: list[Kernel] = []
    steps = list(program.schedule.walk())
    served = {step.site.nodes for step in steps if isinstance(step, Action)}
    for step in steps:
        if isinstance(step, Segment):
            kernels += _calls(step, program.segments[step].symbols, served)
        elif step.site.on_host:
            kernels.append(_host_kernel(step))
    return kernels


def _host_kernel(action: Action) -> Kernel:
    site, traffic = action.site, sum(map(_cell_bytes, [*action.inputs, *action.outputs]))
    return Kernel(site, site.label, result_types(site), (), macs_of(site.nodes), traffic)


def _calls(
    segment: Segment, symbols: Sequence[Symbol], served: Collection[tuple[Node, ...]]
) -> Iterator[Kernel]:
    """A group's arithmetic counts for its main call, not for the copies around that.

    The groups in `served` are steps of their own, for which calls only prepare operands.
    """
    sites = sorted((call.site for call in segment.calls), key=_is_named_for_its_op)
    main = {site.nodes: site for site in sites if site.nodes and site.nodes not in served}
    for call in segment.calls:
        site, traffic = call.site, _traffic(call)
        if main.get(site.nodes) is site and site.label != "copy":
            macs = macs_of(site.nodes)
            yield Kernel(site, _fused_label(site), result_types(site), symbols, macs, traffic)
        else:
            results = [TensorType(view.dtype, view.shape) for view in call.results]
            yield Kernel(site, site.label, results, symbols, 0, traffic)


def _fused_label(site: Site) -> str:
    fused = site.nodes if site.label in ("elementwise", "depth_first") else site.nodes[1:]
    return f"{site.label}({', '.join(node.op.mnemonic for node in fused)})" if fused else site.label


def result_types(site: Site) -> list[Type]:
    """The types that a site's group of nodes gives."""
    return [value.type for value in site.nodes[-1].outputs]


def _is_named_for_its_op(site: Site) -> bool:
    return bool(site.nodes) and site.nodes[0].op.name in site.label


def macs_of(nodes: Iterable[Node]) -> Dim:
    """The multiply-accumulates of some nodes, leaving aside their regions."""
    with Builder():  # it takes the checks that shape functions make again
        return sum(node.op.cost(*(value.type for value in node.inputs)) for node in nodes)


def _traffic(call: Call) -> Dim:
    written = sum(map(_view_bytes, call.results))
    read = list(map(_view_bytes, call.operands))
    if any(isinstance(node.op, Gather) for node in call.site.nodes):
        read = [dims.minimum(size, written) for size in read]  # only part of the table is touched
    return written + sum(read) + sum(weights.packed_bytes for weights in call.kernel.weights())


def _view_bytes(view: View) -> Dim:
    elements = dims.product(view.shape[axis] for axis in view.varying_axes())
    return dims.minimum(elements * view.dtype.itemsize, _cell_bytes(view.storage))


def _cell_bytes(cell: Cell) -> Dim:
    return dims.product(cell.shape) * cell.dtype.itemsize if isinstance(cell, Storage) else 0


def weight_bytes(program: Program) -> int:
    """The size of a program's constants as its kernels have them laid out."""
    calls = [call for segment in program.segments for call in segment.calls]
    storages = {view.storage for call in calls for view in call.operands}
    packed = {weights for call in calls for weights in call.kernel.weights()}
    dense = sum(dims.bounds(_cell_bytes(s))[1] for s in storages if s.constant is not None)
    return dense + sum(weights.packed_bytes for weights in packed)


def methods_of(program: Program) -> dict[Site, str]:
    """How each kernel that has a choice worked in the latest run: its microkernel or algorithm."""
    return {
        call.site: method
        for segment, native in program.segments.items()
        for call, method in zip(segment.calls, native.segment.latest_methods(), strict=True)
        if method
    }


def layer_of(site: Site) -> str:
    """The name of the main source node that a kernel works for, if it has one."""
    return site.origins[0].name if site.origins else ""
