"""The `example` option as PyTorch's tensors, and brought to other sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ferrule.frontend import Example
from ferrule.ir import Shape, TensorType
from ferrule_pytorch.interop.tensors import element_type, to_tensor
from ferrule_pytorch.interop.trees import trees
from ferrule_pytorch.shapes.input_sizes import Shapes, requested_shapes


class TorchExample(Example):
    """A call of a module or function, with any arrays in it made tensors."""

    def __init__(self, model: Callable[..., Any], example: object) -> None:
        function = model.forward if isinstance(model, torch.nn.Module) else model
        super().__init__(function, example, trees)
        self.tensors = {
            name: leaf.detach() if isinstance(leaf, torch.Tensor) else to_tensor(leaf.copy())
            for name, leaf in self.tensors.items()
        }

    def shapes(self, shapes: Shapes) -> dict[str, Shape]:
        """The example's shapes, except where the `shapes` option gives others."""
        types = {
            name: TensorType(element_type(tensor.dtype), tuple(tensor.shape))
            for name, tensor in self.tensors.items()
        }
        return requested_shapes(types, shapes)


def resized(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A new contiguous tensor, with the elements of `tensor` cut off or repeated."""
    if not tensor.numel():
        return tensor.new_zeros(shape)
    for axis, size in enumerate(shape):
        if size != tensor.shape[axis]:
            indices = torch.arange(size, device=tensor.device) % max(tensor.shape[axis], 1)
            tensor = tensor[(slice(None),) * axis + (indices,)]
    return tensor.new_empty(shape).copy_(tensor)
