"""Building nodes: each is typed as it is made, and what is already known is computed at once."""

from __future__ import annotations

import contextlib
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar, Token

import numpy as np

from ferrule.errors import InputError, ModelError, quoted
from ferrule.ir import dims
from ferrule.ir.dtypes import FLOAT32, INT32, Kind, finite_range, is_half, kind
from ferrule.ir.expr import Dim, OvergrownError, Symbol
from ferrule.ir.graph import Graph
from ferrule.ir.interpreter import as_held, run_reference
from ferrule.ir.nodes import DIM_DTYPES, SMALL, Block, Check, Node, Origin, Value
from ferrule.ir.op import Halves, Op, ReadDims
from ferrule.ir.types import (
    UNKNOWN,
    Shape,
    TensorType,
    Type,
    dims_of,
    map_dims,
    require_within_limits,
    span,
)

_MAX_WORKSPACE = 2**22
"""The elements that folding may use on the way to a result."""

_current: ContextVar[Builder] = ContextVar("builder")


class Builder:
    """Where the functions of `ferrule.ops` put their nodes while it is entered.

        with Builder() as builder:
            x = builder.input("x", TensorType(FLOAT32, (Symbol("batch"), 3)))
            builder.output("y", ops.relu(x) + 1)
        model = ferrule.compile(builder.graph)

    Nodes go at the end of the graph, or just `before` a node of it.
    """

    def __init__(self, graph: Graph | None = None, before: Node | None = None) -> None:
        self.graph = graph or Graph()
        self._before = before or self.graph.body.terminator
        self._origins = self._before.origins
        self._read: ChainMap[Hashable, tuple[Dim, ...]] = ChainMap()
        self._tokens: list[Token[Builder]] = []

    def __enter__(self) -> Builder:
        self._tokens.append(_current.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._tokens.pop())

    @staticmethod
    def current() -> Builder:
        """The builder that was entered last."""
        builder = _current.get(None)
        if builder is None:
            raise RuntimeError(
                "ops can be called only in a converter, a rewrite or `with Builder()`"
            )
        return builder

    @property
    def block(self) -> Block:
        """The block that is being built."""
        assert self._before.block is not None
        return self._before.block

    @contextlib.contextmanager
    def origins(self, *origins: Origin) -> Iterator[None]:
        """Attribute the nodes that are built meanwhile to `origins`."""
        outer, self._origins = self._origins, origins
        try:
            yield
        finally:
            self._origins = outer

    def inputs(self, types: Mapping[str, Type]) -> list[Value]:
        """Add several inputs. A size that one leaves unnamed cannot take a name from another."""
        body = self.graph.body
        require_distinct("inputs", [*self.graph.inputs, *types])
        for symbol in dims.symbols_in(dim for type_ in types.values() for dim in dims_of(type_)):
            self.graph.claim_symbol(symbol)
        values = [Value(self._input_type(*item), name=item[0]) for item in types.items()]
        sizes = (dim for x in values if isinstance(x.type, TensorType) for dim in x.shape)
        symbols = (dim for dim in sizes if isinstance(dim, Symbol))
        body.binds = list(dict.fromkeys([*body.binds, *symbols]))
        body.parameters += values
        return values

    def input(self, name: str, type_: Type) -> Value:
        """Add an input. Each size is an int, a symbol, or `UNKNOWN` for a symbol of its own."""
        return self.inputs({name: type_})[0]

    def outputs(self, values: Mapping[str, Value]) -> None:
        """Add several outputs."""
        require_distinct("outputs", [*self.graph.output_names, *values])
        self.graph.output_names += values
        self.graph.body.terminator.add_inputs(tuple(values.values()))

    def output(self, name: str, value: Value) -> None:
        """Add an output."""
        self.outputs({name: value})

    def emit(
        self, op: Op, inputs: Sequence[Value], regions: Sequence[Block] = ()
    ) -> tuple[Value, ...]:
        """Apply `op`. A small result that is known now comes back as a literal, with no node."""
        inferred = op.infer(*regions, *[value.type for value in inputs])
        types = inferred if isinstance(inferred, tuple) else (inferred,)
        for type_ in types:
            require_within_limits(type_)
        if not regions and (known := self._known_results(op, inputs, types)) is not None:
            return known
        node = Node(op, inputs, self._origins)
        binds: list[Symbol] = []
        node.outputs = tuple([Value(self._name_unknowns(type_, binds), node) for type_ in types])
        node.regions, node.binds = tuple(regions), tuple(binds)
        node.insert_before(self._before)
        return node.outputs

    def repeat(self, original: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Copy a node that binds no symbol, for operands of the same types. It makes no checks."""
        node = Node(original.op, inputs, self._origins)
        node.outputs = tuple(Value(output.type, node) for output in original.outputs)
        node.insert_before(self._before)
        return node.outputs

    def region(self, types: Sequence[Type], body: Callable[..., Sequence[Value]]) -> Block:
        """Build a block for control flow by calling `body` with parameters of these `types`."""
        block = Block()
        block.parameters = [Value(self._name_unknowns(type_, block.binds)) for type_ in types]
        outer = self._before, self._read
        self._before, self._read = block.terminator, self._read.new_child()
        try:
            block.results = tuple(body(*block.parameters))
        except BaseException:
            block.discard()
            raise
        finally:
            self._before, self._read = outer
        return block

    def branch(self) -> Builder:
        """A builder for a new region, which must become part of a node that this one emits."""
        branch = Builder(self.graph, Block().terminator)
        branch._origins, branch._read = self._origins, self._read.new_child()
        return branch

    def read_dims(self, value: Value, *, signed: bool = True) -> tuple[Dim, ...]:
        """The elements of an integer tensor as dims: those it holds, or symbols to be read."""
        if kind(value.dtype) not in Kind.INTEGER | Kind.BOOL:
            raise ModelError(f"sizes and axes must be integers, not {value.type}")
        if (contents := value.contents) is not None:
            return tuple(contents.flat)
        if (constant := value.constant) is not None:
            return tuple(int(item) for item in constant.flat)
        if value.size == 0:
            return ()
        if (value, signed) not in self._read:
            node = Node(ReadDims(signed), [value], self._origins)
            node.op.infer(value.type)
            count = dims.bounds(value.size)[1]
            node.binds = tuple(self.graph.new_symbol("v", signed=signed) for _ in range(count))
            node.insert_before(self._before)
            self._read[value, signed] = node.binds
        return self._read[value, signed]

    def read_once(self, key: Hashable, compute: Callable[[], Value]) -> tuple[Dim, ...]:
        """`read_dims` of what `compute` builds, unless that has been read under this `key`.

        Each read interrupts the kernels, and passes do not merge reads.
        """
        if key not in self._read:
            self._read[key] = self.read_dims(compute())
        return self._read[key]

    def require(self, condition: Dim, message: str, *arguments: Dim | Shape) -> None:
        """See `require`."""
        if isinstance(condition, int) and condition:
            return
        check = Check(condition, message, arguments, self._origins)
        if condition == 0:
            raise ModelError(check.explain(check.dims()))
        self.block.checks.setdefault(condition, check)

    def _input_type(self, name: str, type_: Type) -> Type:
        for dim in dims_of(type_):
            is_size = isinstance(dim, int) and 0 <= dim <= dims.MAX_SIZE
            if not is_size and not isinstance(dim, Symbol):
                raise ModelError(f"input {quoted(name)} cannot have a size of {dim}")
        require_within_limits(type_)
        if isinstance(type_, TensorType):
            return type_.with_shape(
                self.graph.new_symbol(f"{name}.{axis}") if dim is UNKNOWN else dim
                for axis, dim in enumerate(type_.shape)
            )
        # Its items need not agree, and an empty one could bind nothing.
        return map_dims(type_, lambda dim: dim if isinstance(dim, int) else UNKNOWN)

    def _name_unknowns(self, type_: Type, binds: list[Symbol]) -> Type:
        def named(dim: Dim) -> Dim:
            if dim is not UNKNOWN:
                return dim
            binds.append(self.graph.new_symbol())
            return binds[-1]

        is_open = isinstance(type_, TensorType) and UNKNOWN in type_.shape
        return map_dims(type_, named) if is_open else type_

    def _known_results(
        self, op: Op, inputs: Sequence[Value], types: Sequence[Type]
    ) -> tuple[Value, ...] | None:
        if not op.pure or not all(value.is_literal for value in inputs):
            return None
        tensors = [type_ for type_ in types if isinstance(type_, TensorType)]
        if len(tensors) < len(types) or next(op.expressions(), None) is not None:
            return None
        if not all(isinstance(type_.size, int) and type_.size <= SMALL for type_ in tensors):
            return None
        if not is_affordable(op, inputs, tensors):
            return None
        if all(value.is_constant for value in inputs):
            is_worth = op.is_worth_folding(*(x.type for x in inputs))
            return fold(op, inputs, tensors) if is_worth else None
        contents = [value.contents for value in inputs]
        if (
            len(tensors) != 1
            or tensors[0].dtype not in DIM_DTYPES
            or any(c is None for c in contents)
        ):
            return None
        try:
            result = op.symbolic(*contents)
        except OvergrownError:
            result = None
        if result is None:
            return None
        result = np.asarray(result, object)
        if tensors[0].dtype == INT32 and not self._fit_int32(list(result.flat)):
            return None
        return (Value.literal(result, tensors[0].dtype),)

    def _fit_int32(self, items: Sequence[Dim]) -> bool:
        """Dims do not wrap around, so an int32 tensor can hold only those that do not need to."""
        low, high = map(int, finite_range(INT32))
        fits = [
            dims.all_of(dims.less_equal(low, item), dims.less_equal(item, high)) for item in items
        ]
        if 0 in fits:
            return False
        for condition, item in zip(fits, items, strict=True):
            self.require(condition, "the size {} overflows the model's int32 arithmetic", item)
        return True


def require_distinct(what: str, names: Sequence[str]) -> None:
    """Refuse inputs or outputs that share a name."""
    if len(set(names)) < len(names):
        ((name, _),) = Counter(names).most_common(1)
        raise ModelError(f"two {what} are called {quoted(name)}")


def is_affordable(op: Op, inputs: Sequence[Value], results: Iterable[TensorType]) -> bool:
    """Whether the reference's work is in proportion to its operands and results.

    A wide padding breaks that, and so does an empty tensor whose other axes are long.
    """
    types = [value.tensor for value in inputs]
    empty = (span(type_.shape) for type_ in (*types, *results) if 0 in type_.shape)
    return max([dims.bounds(op.workspace(*types))[1], *empty]) <= _MAX_WORKSPACE


def fold(op: Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
    """Compute an op on constants, whose results have these `types`.

    What would fail is left to fail if it is ever run. A result that its 16-bit type cannot hold
    exactly is left to the target, which folds it in float32.
    """
    arrays = [np.asarray(value.constant) for value in inputs]
    if op.halves is Halves.COMPUTED:
        arrays = [as_held(array, FLOAT32) if is_half(array.dtype) else array for array in arrays]
    try:
        results = run_reference(op, arrays)
    except InputError:
        return None
    literals = []
    for result, type_ in zip(results, types, strict=True):
        stored = as_held(result, type_.dtype) if is_half(type_.dtype) else result
        if stored is not result and not np.array_equal(
            as_held(stored, FLOAT32), result, equal_nan=True
        ):
            return None
        literals.append(Value.literal(stored, stored.dtype))
    return tuple(literals)


def require(condition: Dim, message: str, *arguments: Dim | Shape) -> None:
    """Insist on a condition from `dims`: now if it can be decided, otherwise in every run.

    Each `{}` in `message` shows one of `arguments`, a dim or a shape, with its run-time value.
    """
    Builder.current().require(condition, message, *arguments)
