"""OneFlow's tensors as arrays, and the reverse."""

from __future__ import annotations

from typing import Any

import numpy as np
import oneflow as flow

from ferrule import UnsupportedError
from ferrule.frontend import Trees
from ferrule.ir import FLOAT32, Array, DType, as_dtype


class TensorTrees(Trees):
    """Nested values whose tensors are OneFlow's or NumPy's."""

    def is_tensor(self, leaf: object) -> bool:
        return isinstance(leaf, (flow.Tensor, np.ndarray))


def dtype_of(tensor: Any) -> DType:
    """The element type of a tensor or an array. Both libraries have the same names for them."""
    return as_dtype(str(tensor.dtype).removeprefix("oneflow."))


def flow_type(dtype: DType) -> Any:
    """OneFlow's element type for one of Ferrule's."""
    if not isinstance(found := getattr(flow, dtype.name, None), flow.dtype):
        raise UnsupportedError(f"OneFlow has no element type like {dtype}")
    return found


def to_array(tensor: Any) -> Array:
    """A tensor's elements, shared with it if it is on the CPU and NumPy has its type."""
    if tensor.dtype == flow.bfloat16:
        return to_array(tensor.float()).astype(dtype_of(tensor))
    return np.asarray(tensor.detach().numpy())


def to_tensor(array: Array) -> Any:
    """A tensor with a copy of an array's elements."""
    plain = array.astype(FLOAT32) if array.dtype.name == "bfloat16" else array
    return flow.tensor(np.array(plain, order="C")).to(flow_type(array.dtype))
