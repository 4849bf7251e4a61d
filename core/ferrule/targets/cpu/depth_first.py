"""Which kernel calls run as one, a few lines at a time; see csrc/cpu/kernels/depth_first.cpp."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from ferrule.ir import FLOAT32, dims
from ferrule.ops.nn.convolution import Conv
from ferrule.targets.rules.windows import is_depthwise
from ferrule.targets.schedule import Call, KernelSpec, Site

_MIN_RANK = 4  # the layers advance by whole lines of an image


class _Layer(enum.Enum):
    ELEMENTWISE = enum.auto()
    POINTWISE = enum.auto()
    DEPTHWISE = enum.auto()
    CONV = enum.auto()
    POOL = enum.auto()


# Each is a pair of neighbours. A block that widens, filters and narrows again has two.
_FIRST_PAIRS = {
    (_Layer.CONV, _Layer.DEPTHWISE),
    (_Layer.CONV, _Layer.POOL),
    (_Layer.POINTWISE, _Layer.DEPTHWISE),
    (_Layer.POINTWISE, _Layer.POINTWISE),
    (_Layer.DEPTHWISE, _Layer.POINTWISE),
    (_Layer.ELEMENTWISE, _Layer.POINTWISE),
}
_SECOND_PAIRS = {(_Layer.DEPTHWISE, _Layer.POINTWISE)}


def _layer_of(call: Call) -> _Layer | None:
    """Copies that only prepare a node's operands are no layer."""
    if not call.site.nodes or call.kernel.name not in ("elementwise", "depthwise", "conv", "pool"):
        return None
    node = call.site.nodes[0]
    if call.kernel.name == "elementwise":
        return _Layer.ELEMENTWISE
    if call.kernel.name == "pool":
        return _Layer.POOL
    assert isinstance(node.op, Conv)
    weights = node.inputs[1]
    if is_depthwise(node.op, weights.shape):
        return _Layer.DEPTHWISE
    if not weights.is_constant:
        return None
    return _Layer.POINTWISE if set(weights.shape[2:]) == {1} else _Layer.CONV


def copies_after(layers: Call | None, calls: Sequence[Call]) -> Sequence[Call] | None:
    """The calls between `layers` and the last, if they are copies that could as well come first.

    A residual that is padded with more channels is such a copy.
    """
    start = len(calls) - 1
    while start and calls[start - 1].kernel.name == "copy":
        start -= 1
    if layers is None or not start or calls[start - 1] is not layers:
        return None
    copies = calls[start:-1]
    shared = {view.storage for view in layers.views} & {
        view.storage for copy in copies for view in copy.results
    }
    shared |= {view.storage for view in layers.results} & {
        view.storage for copy in copies for view in copy.operands
    }
    return None if shared else copies


def continues(layers: Sequence[Call], later: Call) -> bool:
    """Whether a call can join the layers just before it."""
    earlier, pairs = layers[-1], _FIRST_PAIRS if len(layers) == 1 else _SECOND_PAIRS
    pair = _layer_of(earlier), _layer_of(later)
    if pair not in pairs:
        return False
    (result,), image = earlier.results, later.operands[0]
    if pair == (_Layer.POINTWISE, _Layer.POINTWISE) and not _is_widest(earlier, later):
        return False
    value, reader = earlier.site.nodes[-1].output, later.site.nodes[0]
    if result != image or image.rank < _MIN_RANK or value.dtype != FLOAT32:
        return False
    return value.users == {reader: 1} and reader.inputs[0] is value


def _is_widest(earlier: Call, later: Call) -> bool:
    """Whether the image between them has the most channels, and so is the one to keep cached."""
    between, around = earlier.results[0], (earlier.operands[0], later.results[0])
    return all(dims.less(view.shape[-1], between.shape[-1]) == 1 for view in around)


def fused(layers: Sequence[Call]) -> Call:
    """One call that does the work of all."""
    specs = [
        KernelSpec(
            call.kernel.name,
            {
                **call.kernel.attributes,
                "operands": len(call.operands),
                "parameters": len(call.parameters),
            },
        )
        for call in layers
    ]
    origins = dict.fromkeys(origin for call in layers for origin in call.site.origins)
    nodes = tuple(node for call in layers for node in call.site.nodes)
    return Call(
        KernelSpec("depth_first", {}, specs),
        [view for call in layers for view in call.results],
        [view for call in layers for view in call.operands],
        [size for call in layers for size in call.parameters],
        Site("depth_first", tuple(origins), nodes),
    )
