"""A call to one of NVIDIA's libraries, with its epilogue; see csrc/cuda/libraries.h."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ferrule.ir import Dim, DType, dims
from ferrule.targets.cuda.context import CudaLowering
from ferrule.targets.cuda.source import Launch, Writer, blocks_for, run_for
from ferrule.targets.fusion import Group
from ferrule.targets.rules.elementwise import Epilogue, is_bias
from ferrule.targets.schedule import KernelSpec
from ferrule.targets.views import Order, View


class LibraryEpilogue(Epilogue):
    """A bias, a residual and a ReLU come off the front, and the rest is a kernel of its own."""

    def __init__(self, gpu: CudaLowering, group: Group, order: Order, dtype: DType) -> None:
        super().__init__(gpu, group, order, dtype)
        self._gpu = gpu

    def call(
        self,
        library: str,
        sums: Launch,
        *,
        tf32: bool,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[Dim] = (),
    ) -> View:
        """Have a library compute what the tiled kernel `sums` does, and give the group's result."""
        bias, addend = self._take(is_bias), self._take(lambda view: view.is_dense)
        (result,), has_relu = sums.results, self._take_relu()
        terms = [bias.restride(result.shape, [0] * (result.rank - 1) + [1])] if bias else []
        terms += [self._gpu.reshape(addend, result.shape)] if addend else []
        self._gpu.use_library(library)
        attributes = {
            "library": library,
            "has_bias": bias is not None,
            "has_addend": addend is not None,
            "has_relu": has_relu,
            "tf32": tf32,
            "strides": strides,
            "dilations": dilations,
            "own_parameters": len(sums.parameters),
        }
        parameters = list(sums.parameters)
        if terms or has_relu:
            epilogue = _in_place(result, sums.operands, terms, has_relu)
            attributes["epilogue"] = self._gpu.define(epilogue)
            parameters += epilogue.parameters
        kernel = KernelSpec(self._gpu.define(sums), attributes)
        self._gpu.emit(library, kernel, [result], [*sums.operands, *terms], [*parameters, *before])
        return self.finish_apart()

    def _take(self, fits: Callable[[View], bool]) -> View | None:
        """What is added next, if it has the result's type or is a constant."""
        if (found := self._next("add")) is None:
            return None
        node, term = found
        view = self._view(self._gpu.constant_in(term, self.result.dtype))
        if view.dtype != self.result.dtype or not fits(view):
            return None
        self._advance(node)
        return view

    def _take_relu(self) -> bool:
        """Only where it ends the epilogue, and so saves a kernel."""
        found = self._next("maximum") if len(self._nodes) == 1 else None
        bound = found[1].constant if found and found[1].size == 1 else None
        return bound is not None and bound.item() == 0 == self.take_bound("maximum", math.nan)


def _in_place(result: View, factors: Sequence[View], terms: Sequence[View], relu: bool) -> Launch:
    """The front of an epilogue, for a call whose product has left its sums in `result`."""
    shape = dims.product(result.shape[:-1]), result.shape[-1]
    rows, *added = (view.restride(shape, view.strides[-2:]) for view in (result, *terms))
    run = run_for(rows)
    writer = Writer([rows], [*(view.restride([1], [0]) for view in factors), *added], run=run)
    views = ", ".join([writer.views[0], *writer.views[1 + len(factors) :]])
    statement = f"finish<{run}, {str(relu).lower()}>({views});"
    return writer.finish([statement], blocks_for(dims.product(shape) // run))
