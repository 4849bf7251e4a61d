"""An ONNX model while it is drawn. ONNX Runtime runs each new node, which gives its types."""

import contextlib
import itertools
from typing import NamedTuple

import numpy as np
import onnxruntime
from onnx import ValueInfoProto, defs, helper

from fuzz.data import Dice
from harness import make_model

FLOATS, SIGNED, INTEGERS, REALS, ANY = "f", "fi", "iu", "fiu", "fiub"
_DTYPES = {"float32": 12, "float64": 0.7, "int64": 2, "int32": 1.5, "uint8": 0.7, "int8": 0.5}
_DTYPES |= {"bool": 1}
_OPSETS = [*range(7, 24), 11, 13, 13, 17, 18, 18, 20, 21, 21, 23, 23]
_MAX_ELEMENTS = 10_000


class RefusedError(Exception):
    """ONNX Runtime, or the model's opset, does not have this."""


class Tensor(NamedTuple):
    """A name in the model, and its value for the example's inputs."""

    name: str
    array: np.ndarray

    dtype = property(lambda self: self.array.dtype)
    shape = property(lambda self: list(self.array.shape))
    rank = property(lambda self: self.array.ndim)


def run_onnx_runtime(model, feeds):
    """For each feed, the outputs by name, or None if it is refused."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    names, results = [item.name for item in model.graph.output], [None] * len(feeds)
    with contextlib.suppress(Exception):  # its errors share no other base class
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        for place, feed in enumerate(feeds):
            with contextlib.suppress(Exception):
                results[place] = dict(zip(names, session.run(names, feed), strict=True))
    return results


def names_read(nodes):
    """What the nodes, and any graphs inside them, take from elsewhere."""
    read, defined = {}, {""}
    for node in nodes:
        read |= dict.fromkeys(node.input)
        defined.update(node.output)
        for graph in (item.g for item in node.attribute if item.HasField("g")):
            read |= dict.fromkeys(names_read(graph.node))
            defined.update(item.name for item in graph.input)
    return [name for name in read if name not in defined]


def assemble(nodes, outputs, arrays, constants, opset):
    """A model of fixed sizes, and its feed. What `nodes` read has its value among `arrays`."""
    read = names_read(nodes)
    feed = {name: arrays[name] for name in read if name not in constants}
    weights = {name: arrays[name] for name in read if name in constants}
    return make_model(nodes, feed, outputs, weights, opset), feed


class Sketch(Dice):
    """Steps take their operands from it, mostly the latest results, and return new ones.

    Attributes:
        makers: For each input, a function of dice, shape and style that gives its elements.
        literals: The inputs that have the same elements in every feed.
        may_shrink: Whether smaller sizes may be tried. What a window larger than its image gives,
            for one, is not specified.
    """

    def __init__(self, seed, steps):
        super().__init__(seed)
        self.opset, self._steps = self.pick(*_OPSETS), steps
        self.nodes, self.values, self.arrays, self.constants, self.makers = [], [], {}, set(), {}
        self.literals, self.depth, self._numbers = set(), 0, itertools.count()
        self.may_shrink = True

    def step(self):
        """Add one step's results. One that is refused adds nothing."""
        count = len(self.nodes)
        try:
            results = self.weighted(self._steps)(self)
        except RefusedError:
            del self.nodes[count:]
        else:
            self.values += [results] if isinstance(results, Tensor) else results

    def node(self, op_type, *operands, outputs=1, domain="", **named):
        """Each of `named` becomes the attribute or input of that name, if the opset has one."""
        operands, attributes = list(operands), {k: v for k, v in named.items() if v is not None}
        if not domain:
            attributes = self._place(op_type, operands, attributes)
        names = [x.name if x else "" for x in operands]
        results = [self._name("t") for _ in range(outputs)]
        node = helper.make_node(op_type, names, results, domain=domain, **attributes)
        tensors = list(map(self._tensor, results, self._run(node)))
        self.nodes.append(node)
        return tensors[0] if outputs == 1 else tensors

    def _place(self, op_type, operands, named):
        if not defs.has(op_type, self.opset):
            raise RefusedError
        schema = defs.get_schema(op_type, self.opset)
        for place, formal in enumerate(schema.inputs):
            if (given := named.get(formal.name)) is not None:
                operands += [None] * (place + 1 - len(operands))
                operands[place] = given if isinstance(given, Tensor) else self.literal(given)
        return {
            name: given.tolist() if isinstance(given, np.ndarray | np.generic) else given
            for name, given in named.items()
            if name in schema.attributes
        }

    def _run(self, node):
        model, feed = assemble([node], node.output, self.arrays, self.constants, self.opset)
        (results,) = run_onnx_runtime(model, [feed])
        if results is None or any(x.size > _MAX_ELEMENTS or x.ndim > 6 for x in results.values()):
            raise RefusedError
        return results.values()

    def _name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def _tensor(self, name, array):
        self.arrays[name] = array
        return Tensor(name, array)

    def graph(self, body, *examples):
        """A subgraph. `body` takes a tensor like each of `examples`, and returns its results."""
        parameters = [self._tensor(self._name("p"), np.asarray(x)) for x in examples]
        outer = self.nodes, self.values
        self.nodes, self.values, self.depth = [], list(self.values), self.depth + 1
        try:
            results = [self.node("Identity", x) for x in body(*parameters)]
            inputs = [
                helper.make_tensor_value_info(
                    x.name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.rank
                )
                for x in parameters
            ]
            outputs = [ValueInfoProto(name=x.name) for x in results]
            return helper.make_graph(self.nodes, self._name("g"), inputs, outputs)
        finally:
            (self.nodes, self.values), self.depth = outer, self.depth - 1

    def constant(self, data, dtype=None):
        self.constants.add(name := self._name("c"))
        return self._tensor(name, np.asarray(data, dtype))

    def literal(self, data, dtype=None):
        """A constant, or now and then an input that is always fed these numbers."""
        array = np.asarray(data, dtype)
        if self.chance(0.85) or not array.size:
            return self.constant(array)
        tensor = self.input(array.dtype, array.shape, lambda *_: array)
        self.literals.add(tensor.name)
        return tensor

    def input(self, dtype, shape, maker=None):
        def elements(dice, shape, style):
            # What integers do past their range is not specified.
            is_float = np.dtype(dtype).kind == "f"
            return dice.array(np.dtype(dtype), shape, style if is_float else "ties")

        self.makers[name := self._name("x")] = maker or elements
        return self._tensor(name, self.makers[name](self, shape, "plain"))

    def weights(self, *shape, dtype="float32"):
        array = self.generator.standard_normal(shape) / max(np.prod(shape[1:]), 1) ** 0.5
        return self.literal(array, dtype)

    def operand(self, dtype, shape):
        """An earlier tensor of this type, a constant or an input."""
        earlier = [x for x in self.values if (x.dtype, x.shape) == (dtype, list(shape))]
        if earlier and self.chance(0.5):
            return self.pick(*earlier)
        if self.chance(0.5):
            return self.input(dtype, shape)
        is_plain = np.dtype(dtype).kind == "f" and self.chance(0.7)
        return self.constant(self.array(np.dtype(dtype), shape, "plain" if is_plain else "ties"))

    def partner(self, x, dtype=None):
        """An operand that broadcasts to `x`."""
        shape = self.pick(x.shape, [], [size if self.chance(0.6) else 1 for size in x.shape])
        return self.operand(dtype or x.dtype, shape[self.pick(0, self.between(0, len(shape))) :])

    def indices(self, shape, size):
        """They count from the end too, in the opsets that allow it."""
        return self.literal(self.generator.integers(-size * (self.opset > 10), size, shape))

    def axis(self, x, extra=0):
        return self.signed(self.between(0, x.rank + extra - 1), x.rank + extra)

    def axes(self, x):
        return [self.signed(axis, x.rank) for axis in self.shuffled(self.some(range(x.rank)))]

    def signed(self, axis, rank):
        return axis - rank * (self.opset > 10 and self.chance(0.4))

    def maybe(self, *options):
        """One of them, or the default."""
        return self.pick(*options) if self.chance(0.65) else None

    def earlier(self, accepts):
        found = list(filter(accepts, self.values))
        if not found or self.chance(0.05):
            return None
        return found[-1] if self.chance(0.75) else self.pick(*found)

    def value(self, kinds=ANY, rank=0, *, empty=False):
        """A tensor of at least this `rank`, which may be `empty`."""

        def accepts(x):
            return x.dtype.kind in kinds and x.rank >= rank and (empty or x.array.size)

        if found := self.earlier(accepts):
            return found
        sizes = [1, 2, 2, 3, 3, 4, 5, 6, 9] * 2 + [0] * empty
        shape = [self.pick(*sizes) for _ in range(max(rank, self.pick(0, 1, 2, 2, 3, 3, 4)))]
        dtypes = {name: share for name, share in _DTYPES.items() if np.dtype(name).kind in kinds}
        return self.input(self.weighted(dtypes), shape)

    def image(self, *ranks):
        """Float32 `[batch, channels, ...]`, with one of these numbers of further axes."""
        ranks = ranks or (1, 2, 2, 2, 3)

        def accepts(x):
            return x.dtype == np.float32 and x.rank - 2 in ranks and x.array.size

        if found := self.earlier(accepts):
            return found
        rank = self.pick(*ranks)
        sizes = [self.between(1, {1: 16, 2: 9, 3: 5}[rank]) for _ in range(rank)]
        return self.input("float32", [self.pick(1, 2), self.pick(1, 2, 3, 4, 6, 8), *sizes])
