"""The source nodes of a recording, and the shape of what each gives."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule import UnsupportedError
from ferrule.frontend import Argument, Context, ConverterMap, Reference, SourceNode
from ferrule.ir import UNKNOWN, Array, Dim, Expr, Shape, Symbol, TensorType, Value, dims
from ferrule_pytorch.exported.graphs import STORAGE_KEYWORDS
from ferrule_pytorch.interop.diagnostics import running_line
from ferrule_pytorch.interop.tensors import element_type, memory_of, to_array
from ferrule_pytorch.recording.sizes import Sizes

SIZE = "ferrule::size"


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor of the source graph.

    Attributes:
        example: Its value in the example, which nothing writes to.
        varies: Whether it depends on an input or on a free size.
    """

    name: str
    shape: Shape
    example: torch.Tensor
    varies: bool = True

    @property
    def type(self) -> TensorType:
        """Its element type and shape."""
        return TensorType(element_type(self.example.dtype), self.shape)


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """Arguments with a function applied to what is in their tuples, lists and dicts."""
    if isinstance(item, (tuple, list)):
        return tuple([mapped(function, part) for part in item])
    if isinstance(item, dict):
        return {key: mapped(function, part) for key, part in item.items()}
    return function(item)


class Constants:
    """The tensors that recordings of one model have read and not made, each memory once.

    Attributes:
        arrays: Their elements by name.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        tensors = [*model.named_parameters(), *model.named_buffers()]
        self._names = {memory_of(tensor): name for name, tensor in reversed(tensors)}
        self._terms: dict[object, Term] = {}
        self.arrays: dict[str, Array] = {}

    def term(self, tensor: torch.Tensor) -> Term:
        """A number that the model makes anew in each call goes by its value."""
        key = memory_of(tensor)
        if key not in self._names and tensor.numel() == 1:
            key = tensor.dtype, tensor.shape, to_array(tensor).tobytes()
        if key not in self._terms:
            name = self._names.get(key, f"constant {len(self._terms)}")
            self._terms[key] = Term(name, tuple(tensor.shape), tensor.detach(), varies=False)
            self.arrays[name] = to_array(tensor)
        return self._terms[key]


class Tape:
    """Collects source nodes. A `Builder` must be entered, in which converters are tried out.

    Attributes:
        nodes: Those of the graph that is being recorded, which may be a loop's body.
        module: The path of the module that is running.
    """

    def __init__(
        self, sizes: Sizes, converters: ConverterMap, symbols: Mapping[Symbol, tuple[str, int, int]]
    ) -> None:
        """Each of the `symbols` is the size of an input along an axis, less an offset."""
        self.sizes, self.converters, self._symbols = sizes, converters, symbols
        self.nodes: list[SourceNode] = []
        self.module = ""
        self._outermost = self.nodes
        self._numbers = itertools.count()
        self._size_names: dict[Dim, str] = {}
        self._shapes: dict[Hashable, list[Shape]] = {}

    def name(self, stem: str) -> str:
        """A name that no tensor has yet."""
        return f"{stem}_{next(self._numbers)}"

    def emit(
        self,
        operator: str,
        positional: Sequence[object],
        keywords: Mapping[str, object],
        examples: Sequence[torch.Tensor],
    ) -> list[Term]:
        """Add a node of terms, dims and constants, whose results are like `examples`."""
        keywords = {name: x for name, x in keywords.items() if name not in STORAGE_KEYWORDS}
        stem = operator.partition("::")[2].partition(".")[0]
        names = [self.name(stem) for _ in examples]
        path = names[0] if names else stem
        node = SourceNode(
            f"{self.module}/{path}" if self.module else path,
            operator,
            [Argument(mapped(self._argument, item)) for item in positional],
            names,
            {name: Argument(mapped(self._argument, item)) for name, item in keywords.items()},
            location=running_line(),
            result_types=[TensorType(element_type(x.dtype), tuple(x.shape)) for x in examples],
        )
        operands = positional, tuple(keywords.items())
        key = operator, mapped(_type_or_value, operands), tuple(node.result_types)
        if key not in self._shapes:
            self._shapes[key] = self._inferred(node, positional, keywords)
        varies = any(map(_varies, Argument(operands).leaves()))
        terms = [
            Term(*item, varies) for item in zip(names, self._shapes[key], examples, strict=True)
        ]
        self.nodes.append(dataclasses.replace(node, result_types=[_declared(x) for x in terms]))
        return terms

    def size(self, dim: Dim) -> str:
        """The name of a tensor that holds a dim, and that every graph can read."""
        if dim not in self._size_names:
            self._size_names[dim] = name = self.name("size")
            places = {x: self._symbols[x] for x in sorted(dims.symbols_in([dim]), key=str)}
            attributes = {
                "expression": Argument(dim),
                "symbols": {symbol: place[1:] for symbol, place in places.items()},
            }
            inputs = [place[0] for place in places.values()]
            self._outermost.append(SourceNode(name, SIZE, inputs, [name], attributes))
        return self._size_names[dim]

    def _argument(self, item: object) -> object:
        if isinstance(item, Term):
            return Reference(item.name)
        if isinstance(item, Expr):
            return Reference(self.size(item), as_dim=True)
        return element_type(item) if isinstance(item, torch.dtype) else item

    def _inferred(
        self, node: SourceNode, positional: Sequence[object], keywords: Mapping[str, object]
    ) -> list[Shape]:
        """What the converter makes of operands of these types."""

        def operand(item: object) -> object:
            if isinstance(item, Term):
                return Value(item.type)
            return element_type(item) if isinstance(item, torch.dtype) else item

        converter = self.converters.find(node.op_type)
        assert converter is not None
        results = converter(
            [Argument(mapped(operand, item)) for item in positional],
            {name: Argument(mapped(operand, item)) for name, item in keywords.items()},
            Context(node),
        )
        values = [results] if isinstance(results, Value) else list(results)
        shapes = [x.shape for x in values[: len(node.outputs)] if x is not None]
        if not dims.symbols_in(itertools.chain(*shapes)) <= self.sizes.at.keys():
            raise UnsupportedError(f"the values in a tensor decide the size of {node.op_type}")
        found = [tuple(map(self.sizes.example, shape)) for shape in shapes]
        if found != [x and x.shape for x in node.result_types]:
            raise UnsupportedError(f"the converter of {node.op_type} gives the shapes {found}")
        return shapes


def _type_or_value(item: object) -> object:
    return item.type if isinstance(item, Term) else (type(item), item)


def _varies(item: object) -> bool:
    return item.varies if isinstance(item, Term) else isinstance(item, Expr)


def _declared(term: Term) -> TensorType:
    return term.type.with_shape(x if isinstance(x, int) else UNKNOWN for x in term.shape)
