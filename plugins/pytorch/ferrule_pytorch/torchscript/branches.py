"""An `if` that is decided at run time, as PyTorch's `cond`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule_pytorch.torchscript import regions
from ferrule_pytorch.torchscript.memory import Memory
from ferrule_pytorch.torchscript.regions import Block, Border, Captures
from ferrule_pytorch.torchscript.values import NUMBERS, SYMBOLS, UNSET, RaisedError, as_tensor


class OneSidedError(Exception):
    """One side of a branch always raises, so the branch is a check and then its other side."""

    def __init__(self, survivor: int, message: str) -> None:
        super().__init__(message)
        self.survivor = survivor


@dataclass(frozen=True, eq=False)
class _Choice:
    """A result that differs between the sides: where it is, and what it is in each."""

    path: tuple[Any, ...]
    sides: tuple[Any, Any]

    @property
    def example(self) -> Any:
        return self.sides[self.sides[0] is UNSET]

    def tensor(self, results: Any) -> torch.Tensor:
        """It in a side's results, as a tensor that `cond` can return."""
        for key in self.path:
            results = _part(results, key)
        return filler(self.example) if results is UNSET else regions.copy(as_tensor(results))


def filler(example: Any) -> torch.Tensor:
    """A tensor of the same type as `example`, for a variable that has no value."""
    if isinstance(example, torch.Tensor):
        return torch.zeros(example.shape, dtype=example.dtype)
    if isinstance(example, bool):
        return as_tensor(False)
    return as_tensor(0 if isinstance(example, (int, torch.SymInt)) else 0.0)


def unpacked(tensor: torch.Tensor, example: Any) -> Any:
    """The inverse of `as_tensor`, for a value like `example`."""
    return tensor if isinstance(example, (torch.Tensor, bool)) else tensor.item()


def branch(flag: torch.Tensor, sides: Sequence[Block], memory: Memory) -> tuple[list[Any], Any]:
    """The results of the side that `flag` picks, and a true tensor that depends on its running."""
    borders = [Border(regions.blank), Border(regions.blank)]
    rehearsed = [_rehearse(index, sides[index], borders[index]) for index in (0, 1)]
    for border in borders:
        regions.refuse_changed_containers(border, memory)
    captures = Captures(borders, memory)
    plan = _merge(rehearsed[0], rehearsed[1], (), borders)
    choices = list(_choices(plan))

    def recorded(side: Block) -> Callable[..., tuple[torch.Tensor, ...]]:
        def function(*operands: Any) -> tuple[torch.Tensor, ...]:
            border = captures.border(operands)
            results = side(border, ())
            written = map(regions.copy, border(tuple(captures.written)))
            return as_tensor(True), *(choice.tensor(results) for choice in choices), *written

        return function

    done, *tensors = torch.ops.higher_order.cond(flag, *map(recorded, sides), captures.operands())
    captures.write_back(tensors[len(choices) :])
    chosen = dict(zip(choices, tensors, strict=False))
    _note_twins(chosen, captures, memory)
    return _filled(plan, chosen), done


def _rehearse(index: int, side: Block, border: Border) -> list[Any]:
    try:
        with regions.rehearsal():
            return side(border, ())
    except RaisedError as error:
        raise OneSidedError(1 - index, str(error)) from None


def _merge(a: Any, b: Any, path: tuple[Any, ...], borders: Sequence[Border]) -> Any:
    """The results, with a `_Choice` wherever the two sides differ."""
    given = [
        (item, border) for item, border in zip((a, b), borders, strict=True) if item is not UNSET
    ]
    if not given:
        return UNSET
    (first, _), (last, _) = given[0], given[-1]
    origins = [border.origin(item) for item, border in given]
    if origins[0] is not None and origins[0] is origins[-1]:
        return origins[0]
    is_new = all(origin is None for origin in origins)  # a copy would miss later changes
    if isinstance(first, (tuple, list, dict)) and is_new and _keys(first) == _keys(last):
        merged = {
            key: _merge(_part(a, key), _part(b, key), (*path, key), borders) for key in _keys(first)
        }
        return merged if isinstance(first, dict) else type(first)(merged.values())
    plain = not any(isinstance(x, (torch.Tensor, *SYMBOLS, tuple, list, dict)) for x in (a, b))
    if plain and first == last:
        return first
    if kind_of(first) != kind_of(last) or not isinstance(first, (torch.Tensor, *NUMBERS)):
        raise UnsupportedError(
            f"it is decided at run time, and gives {kind_of(first)} on one side and "
            f"{'another' if kind_of(first) == kind_of(last) else kind_of(last)} on the other"
        )
    return _Choice(path, (a, b))


def _part(container: Any, key: Any) -> Any:
    return UNSET if container is UNSET else container[key]


def _keys(value: Any) -> list[Any]:
    if isinstance(value, (tuple, list)):
        return list(range(len(value)))
    return list(value) if isinstance(value, dict) else [None]


def kind_of(value: Any) -> str:
    """What must be the same on every path to a variable."""
    if isinstance(value, bool):
        return "a torch.bool tensor of rank 0"
    if isinstance(value, torch.Tensor):
        return f"a {value.dtype} tensor of rank {value.ndim}"
    if isinstance(value, NUMBERS):
        return "an int" if isinstance(value, (int, torch.SymInt)) else "a float"
    if isinstance(value, (tuple, list, dict)):
        return f"a {type(value).__name__} of {len(value)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _choices(plan: Any) -> Iterator[_Choice]:
    if isinstance(plan, _Choice):
        yield plan
    elif isinstance(plan, (tuple, list, dict)):
        for key in _keys(plan):
            yield from _choices(plan[key])


def _filled(plan: Any, chosen: dict[_Choice, torch.Tensor]) -> Any:
    if isinstance(plan, _Choice):
        return unpacked(chosen[plan], plan.example)
    if not any(_choices(plan)):
        return plan
    items = {key: _filled(plan[key], chosen) for key in _keys(plan)}
    return items if isinstance(plan, dict) else type(plan)(items.values())


def _note_twins(chosen: dict[_Choice, torch.Tensor], captures: Captures, memory: Memory) -> None:
    for choice, tensor in chosen.items():
        for side in choice.sides:
            captures.pair(tensor, side)
    for first, second in itertools.combinations(chosen, 2):
        if any(
            regions.may_share(memory, *pair) for pair in zip(first.sides, second.sides, strict=True)
        ):
            memory.pair(chosen[first], chosen[second])
