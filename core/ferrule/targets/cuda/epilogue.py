"""An epilogue as NVIDIA's libraries take it; see csrc/cuda/libraries.h."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import DType
from ferrule.targets.cuda.context import CudaLowering
from ferrule.targets.fusion import Group
from ferrule.targets.rules.elementwise import Epilogue, is_bias
from ferrule.targets.views import Order, View


class LibraryEpilogue(Epilogue):
    """A bias, a residual and a ReLU come off the front. The first two must have the result's type.

    Attributes:
        bias, addend: Those that were taken.
    """

    def __init__(self, gpu: CudaLowering, group: Group, order: Order, dtype: DType) -> None:
        super().__init__(gpu, group, order, dtype)
        self._gpu = gpu
        self.bias = self._take(is_bias)
        self.addend = self._take(lambda view: view.is_dense)

    def _take(self, fits: Callable[[View], bool]) -> View | None:
        if (found := self._next("add")) is None:
            return None
        node, term = found
        view = self._view(self._gpu.constant_in(term, self.result.dtype))
        if view.dtype != self.result.dtype or not fits(view):
            return None
        self._advance(node)
        return view
