"""A graph from Dynamo as a pure function of tensors, and what a call does beyond that.

Dynamo's graph takes sizes and numbers as arguments, may change its arguments in place, and may
return views of them or of each other. Ferrule computes every value; this module puts them where
PyTorch would have.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import is_concrete_float
from torch.utils._python_dispatch import TorchDispatchMode

from ferrule import DeviceError, UnsupportedError
from ferrule.frontend import Argument

_Shapes = dict[str, tuple[int | str, ...]]


class Capture:
    """One graph. The function's results are those that it computes, then the changed arguments.

    Attributes:
        weights: The positions of the parameters and buffers that are worth compiling in.
        needs_gradient: For each result of the function, whether PyTorch would track it.
        devices: For each result of the function, where PyTorch would put it.
        target: Where the function runs by default: on the GPU that an argument is on, if any is.
    """

    def __init__(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> None:
        self.target = _target([x.device for x in example_inputs if isinstance(x, torch.Tensor)])
        if any(map(torch.is_autocast_enabled, {"cpu", torch.device(self.target).type})):
            raise UnsupportedError(
                "the ferrule backend does not work under autocast; convert the module with .to()"
            )
        self._module = module.eval()
        self._nodes = module.graph.find_nodes(op="placeholder")
        self._inputs = [node.meta["example_value"] for node in self._nodes]
        self._outputs: list[Any] = [
            item.meta["example_value"] if isinstance(item, fx.Node) else item
            for item in Argument(module.graph.output_node().args).leaves()
        ]
        self._floats = [i for i, node in enumerate(self._nodes) if _is_float(node)]
        self._tensors = [
            position
            for position, item in enumerate(self._inputs)
            if isinstance(item, torch.Tensor) and position not in self._floats
        ]
        self._written, self._grad_mode = self._rehearse()
        self._bases = {_storage(self._inputs[i]): i for i in reversed(self._tensors)}
        self._computed = [
            index
            for index, item in enumerate(self._outputs)
            if item is not None and _storage(item) not in self._bases
        ]
        sharing = Counter(_storage(self._outputs[index]) for index in self._computed)
        self._shared = {key for key, count in sharing.items() if key and count > 1}
        self.weights = [
            i
            for i in self._tensors
            if i not in self._written
            and _is_weight(example_inputs[i])
            and not _is_table(self._nodes[i])
        ]
        results = [self._outputs[index] for index in self._computed]
        results += [self._inputs[position] for position in self._written]
        self.needs_gradient = [getattr(item, "grad_fn", None) is not None for item in results]
        self.devices = [getattr(item, "device", torch.device("cpu")) for item in results]
        self._sizes, self._numbers = self._scalars()

    def _rehearse(self) -> tuple[list[int], bool | None]:
        """The arguments that a call writes to, and the gradient mode if it leaves another."""
        before = torch.is_grad_enabled()
        if not self._tensors:
            return [], None
        mode = self._inputs[self._tensors[0]].fake_mode
        with mode, mode.shape_env.ignore_fresh_unbacked_symbols(), torch.set_grad_enabled(before):
            arguments = [
                item.detach() if position in self._tensors else item
                for position, item in enumerate(self._inputs)
            ]
            with _Writes() as writes:
                self._module(*arguments)
            after = torch.is_grad_enabled()
        if any(arguments[i] is tensor for i in self._tensors for tensor in writes.reshaped):
            raise UnsupportedError("the ferrule backend cannot reshape an argument in place")
        written = [i for i in self._tensors if _storage(arguments[i]) in writes.storages]
        return written, None if after == before else after

    def _scalars(self) -> tuple[dict[int, tuple[int, int]], list[int]]:
        """The integer arguments: those that are the size of an axis, with that, and the rest."""
        axes = {
            str(size): (position, axis)
            for position in self._tensors
            for axis, size in enumerate(self._inputs[position].shape)
        }
        used = [
            position
            for position, node in enumerate(self._nodes)
            if isinstance(self._inputs[position], (int, torch.SymInt)) and node.users
        ]
        sizes = {i: axes[str(self._inputs[i])] for i in used if str(self._inputs[i]) in axes}
        return sizes, [position for position in used if position not in sizes]

    def check(self, arguments: Sequence[Any]) -> None:
        """Refuse a call in which a write to one argument would show in another."""
        for position in self._written:
            address = arguments[position].untyped_storage().data_ptr()
            others = (arguments[other] for other in self._tensors if other != position)
            if address and any(x.untyped_storage().data_ptr() == address for x in others):
                raise UnsupportedError(
                    "the ferrule backend cannot change in place an argument that shares its "
                    "memory with another"
                )

    def size_class(self, arguments: Sequence[Any], free: bool) -> tuple[Any, ...]:
        """What calls must have in common to be served by one model."""
        floats = tuple(map(repr, self._fixed_floats(arguments, free).values()))
        numbers = [arguments[position] for position in self._numbers]
        if free:
            return floats, *(number < 0 for number in numbers)
        return floats, *numbers, *(arguments[position].shape for position in self._tensors)

    def _fixed_floats(self, arguments: Sequence[Any], free: bool) -> dict[int, np.float64]:
        """Those that are compiled in. The graph calls `item()` on each, which NumPy's have too."""
        return {
            position: np.float64(arguments[position].item())
            for position in self._floats
            if not free or is_concrete_float(self._inputs[position].item_memo)
        }

    def feeds(self, arguments: Sequence[Any], constants: Collection[int]) -> dict[str, Any]:
        """The function's inputs. An integer goes as the length of a tensor with no elements."""
        positions = [i for i in (*self._tensors, *self._floats) if i not in constants]
        feeds = {f"inputs.{i}": arguments[i] for i in positions}
        return feeds | {f"inputs.{i}": torch.empty(abs(arguments[i]), 0) for i in self._numbers}

    def source(
        self, arguments: Sequence[Any], constants: Collection[int], free: bool
    ) -> tuple[torch.nn.Module, tuple[Any, ...], _Shapes]:
        """The function as a module, with the `example` and `shapes` to compile it by."""
        feeds = self.feeds(arguments, constants)
        example = {name.removeprefix("inputs."): tensor.detach() for name, tensor in feeds.items()}
        shapes: _Shapes = {}
        for key in example if free else ():
            like = self._inputs[int(key)]
            shape = tuple(map(_size, like.shape if isinstance(like, torch.Tensor) else (like, 0)))
            if any(isinstance(size, str) for size in shape):
                shapes[f"inputs.{key}"] = shape
        signs = {position: -1 if arguments[position] < 0 else 1 for position in self._numbers}
        floats = self._fixed_floats(arguments, free)
        compute = functools.partial(self._compute, signs=signs, floats=floats)
        module = _Function(compute, {position: arguments[position] for position in constants})
        return module, (example,), shapes

    def _compute(
        self, given: dict[int, Any], signs: dict[int, int], floats: dict[int, np.float64]
    ) -> list[Any]:
        """The function, as export runs it."""
        arguments: list[Any] = list(map((given | floats).get, range(len(self._inputs))))
        for position in self._written:
            arguments[position] = given[position].clone()
        for position, (tensor, axis) in self._sizes.items():
            arguments[position] = given[tensor].shape[axis]
        for position, sign in signs.items():
            arguments[position] = sign * given[position].shape[0]
        with torch.no_grad():
            outputs = self._module(*arguments)
        return [outputs[i] for i in self._computed] + [arguments[i] for i in self._written]

    def finish(self, arguments: Sequence[Any], results: Sequence[torch.Tensor]) -> list[Any]:
        """The graph's outputs, from the function's results."""
        for position, result in zip(self._written, results[len(self._computed) :], strict=True):
            with torch.set_grad_enabled(result.requires_grad):
                arguments[position].copy_(result)
        computed = dict(zip(self._computed, results, strict=False))
        storages: dict[int | None, torch.Tensor] = {}
        outputs: list[Any] = []
        for index, like in enumerate(self._outputs):
            if _storage(like) in self._bases:
                outputs.append(self._view_of_argument(like, arguments))
            elif _storage(like) in self._shared:
                outputs.append(self._view_of_result(like, computed[index], arguments, storages))
            else:
                value = computed.get(index)
                outputs.append(value if value is None or _storage(like) else value.item())
        if self._grad_mode is not None:
            torch.set_grad_enabled(self._grad_mode)
        return outputs

    def _view_of_argument(self, like: torch.Tensor, arguments: Sequence[Any]) -> torch.Tensor:
        position = self._bases[_storage(like)]
        base: torch.Tensor = arguments[position]
        example = self._inputs[position]
        if like is example:
            return base
        if like.dtype != base.dtype or like.is_conj() != base.is_conj():
            raise UnsupportedError("the ferrule backend cannot return an argument as another type")
        [shift] = self._evaluate([like.storage_offset() - example.storage_offset()], arguments)
        shape, strides = (self._evaluate(part, arguments) for part in (like.shape, like.stride()))
        base = base if like.requires_grad else base.detach()
        return base.as_strided(shape, strides, base.storage_offset() + shift)

    def _view_of_result(
        self,
        like: torch.Tensor,
        result: torch.Tensor,
        arguments: Sequence[Any],
        storages: dict[int | None, torch.Tensor],
    ) -> torch.Tensor:
        size, offset, *strides = self._evaluate(
            [like.untyped_storage().nbytes(), like.storage_offset(), *like.stride()], arguments
        )
        if _storage(like) not in storages:
            storages[_storage(like)] = result.new_empty(size, dtype=torch.uint8)
        storage = storages[_storage(like)].untyped_storage()
        view = result.new_empty(0).set_(storage, offset, result.shape, strides)
        once = tuple(slice(None if stride else 1) for stride in strides)
        view[once] = result[once]
        return view

    def _evaluate(self, sizes: Sequence[Any], arguments: Sequence[Any]) -> list[int]:
        if all(isinstance(size, int) for size in sizes):
            return list(sizes)
        pairs: list[tuple[Any, Any]] = []
        for like, given in zip(self._inputs, arguments, strict=True):
            pairs += zip(_measures(like), _measures(given), strict=True)
        known = {a.node.expr: b for a, b in pairs if isinstance(a, torch.SymInt)}
        try:
            return [int(x if isinstance(x, int) else x.node.expr.subs(known)) for x in sizes]
        except TypeError:
            raise UnsupportedError(
                "the ferrule backend cannot return a view whose layout depends on data"
            ) from None


class _Function(torch.nn.Module):
    def __init__(
        self, compute: Callable[[dict[int, Any]], list[Any]], constants: dict[int, torch.Tensor]
    ) -> None:
        super().__init__()
        self._compute = compute
        for position, tensor in constants.items():
            self.register_buffer(f"weight_{position}", tensor.detach())
        self.eval()

    def forward(self, inputs: dict[str, torch.Tensor]) -> list[Any]:
        named = {**inputs, **self._buffers}
        given: Any = {int(name.removeprefix("weight_")): item for name, item in named.items()}
        return self._compute(given)


class _Writes(TorchDispatchMode):
    """Collects the storages that operators write to, and the tensors that they reshape."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.storages: set[int | None] = set()
        self.reshaped: list[torch.Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.OpOverload):
            formals = func._schema.arguments
            given = dict(zip((x.name for x in formals), args, strict=False)) | (kwargs or {})
            written = [x.name for x in formals if x.alias_info and x.alias_info.is_write]
            if given.get("training") or given.get("use_input_stats"):  # their schemas do not say
                written += ["running_mean", "running_var"]
            tensors = torch.utils._pytree.tree_leaves([given.get(name) for name in written])
            if torch.Tag.inplace_view in func.tags:
                self.reshaped += tensors
            else:
                self.storages.update(map(_storage, tensors))
        return func(*args, **(kwargs or {}))


def _target(devices: Sequence[torch.device]) -> str:
    gpus = {device for device in devices if device.type != "cpu"}
    if len(gpus) > 1 or any(device.type != "cuda" for device in gpus):
        raise DeviceError(
            "the ferrule backend takes tensors on the CPU and on one NVIDIA GPU, "
            f"not on {' and '.join(sorted(map(str, gpus)))}"
        )
    return str(gpus.pop()) if gpus else "cpu"


def _storage(value: Any) -> int | None:
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else None


def _measures(value: Any) -> list[Any]:
    if isinstance(value, torch.Tensor):
        return [*value.shape, *value.stride(), value.storage_offset()]
    return [value]


def _size(size: Any) -> int | str:
    return int(size) if isinstance(size, int) or size.node.expr.is_number else str(size)


def _is_float(node: fx.Node) -> bool:
    """Dynamo passes a Python float that may vary as a tensor."""
    has_value = isinstance(getattr(node.meta["example_value"], "item_memo", None), torch.SymFloat)
    only_read = all(user.target == "item" for user in node.users)
    return has_value and only_read and node.meta["grapharg"].pass_arg_as_tensor


def _is_weight(tensor: torch.Tensor) -> bool:
    """Dynamo marks a module's buffers as static."""
    is_static = getattr(tensor, "_dynamo_static_input_type", None) is not None
    return is_static or isinstance(tensor, torch.nn.Parameter)


def _is_table(node: fx.Node) -> bool:
    """A call reads only a few rows of an embedding, so it is quicker passed than watched."""
    return all(user.target is torch.nn.functional.embedding for user in node.users)
