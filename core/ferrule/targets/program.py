"""A compiled graph, ready to run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ferrule import _native
from ferrule.errors import InputError
from ferrule.frozen import frozen
from ferrule.ir import Graph
from ferrule.ir.nodes import Check
from ferrule.targets.assembly import NativeSegment
from ferrule.targets.host import HostKernel
from ferrule.targets.schedule import Schedule, Segment, Site
from ferrule.targets.strings import StringTable

_MAX_ORIGINS_SHOWN = 3

Timing = tuple[int, float, list[int]]
"""A site, the seconds that it took, and the values of its segment's symbols."""


@frozen
class Program:
    """The runtime's executor, and what Python must add to a run: errors, strings, host kernels.

    Attributes:
        graph: What was lowered, which holds the nodes of the sites.
        sites: What each site that the executor reports stands for.
        strings: Those in constants, or `None` if the program has no string and no host kernel.
        schedule, segments: What the executor was assembled from, for the tools that describe it.
        for_bfloat16: Whether it is for CPUs that multiply in bfloat16 or for the others, or `None`
            if that makes no difference.
    """

    executor: _native.Executor
    graph: Graph
    sites: Sequence[Site | Check]
    host_kernels: Sequence[HostKernel]
    strings: StringTable | None
    schedule: Schedule
    segments: Mapping[Segment, NativeSegment]
    for_bfloat16: bool | None = None

    def call_host(self, strings: StringTable, index: int, arguments: list[Any]) -> list[Any] | str:
        """A host kernel's results, or else what is wrong with its arguments."""
        try:
            return self.host_kernels[index](arguments, strings)
        except InputError as error:
            return str(error).encode(errors="backslashreplace").decode()

    def explain(self, message: str, index: int, values: Sequence[Any]) -> str:
        """What to say of a fault at a site. A fused kernel cannot tell which node is at fault."""
        if index < 0:
            return message
        site = self.sites[index]
        text = site.explain(values) if isinstance(site, Check) else message
        where = " or ".join(map(str, site.origins[:_MAX_ORIGINS_SHOWN]))
        return f"{where}: {text}" if where else text
