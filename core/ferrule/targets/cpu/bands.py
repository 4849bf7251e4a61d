"""Which kernel calls run as one, band by band in the cache; see csrc/cpu/bands.h."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule import _native
from ferrule.ir import FLOAT32
from ferrule.targets.schedule import Call, Site

# A chain is any part of these. A block that widens, filters and narrows again is the first.
_PATTERNS = ("conv depthwise pointwise", "pointwise depthwise pointwise", "elementwise pointwise")
_LEAST_RANK = 4  # a band is whole lines of an image


@dataclass(frozen=True)
class Link:
    """A call of one of the CPU's kernels, and the attributes that the kernel was made with."""

    call: Call
    attributes: Mapping[str, object]

    @property
    def role(self) -> str:
        """Its kernel's name, but for a convolution whose window is one pixel."""
        label, parameters = self.call.site.label, self.call.parameters
        is_pointwise = label == "conv" and set(parameters[: len(parameters) // 2]) == {1}
        return "pointwise" if is_pointwise else label


def continues(links: Sequence[Link], link: Link) -> bool:
    """Whether `link` can join the chain of the calls just before it."""
    roles = " ".join(item.role for item in (*links, link))
    if not links or not any(f" {roles} " in f" {pattern} " for pattern in _PATTERNS):
        return False
    earlier, later = links[-1].call, link.call
    (result,), image = earlier.results, later.operands[0]
    if result != image or image.rank < _LEAST_RANK or image.dtype != FLOAT32:
        return False
    if not earlier.site.nodes or not later.site.nodes:
        return False
    value, reader = earlier.site.nodes[-1].output, later.site.nodes[0]
    return value.users == {reader: 1} and reader.inputs[0] is value


def banded(links: Sequence[Link], isa: str) -> Call:
    """One call that does the work of all."""
    calls = [link.call for link in links]
    kernel = _native.cpu_bands(
        [
            (call.site.label, link.attributes, len(call.operands), len(call.parameters))
            for link, call in zip(links, calls, strict=True)
        ],
        isa,
    )
    origins = dict.fromkeys(origin for call in calls for origin in call.site.origins)
    nodes = tuple(node for call in calls for node in call.site.nodes)
    return Call(
        kernel,
        [view for call in calls for view in call.results],
        [view for call in calls for view in call.operands],
        [size for call in calls for size in call.parameters],
        Site("bands", tuple(origins), nodes),
    )
