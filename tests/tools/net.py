"""A frontend with a framework of its own, which is NumPy. Its files hold a pickled model."""

import contextlib
import dataclasses
import pickle
from pathlib import Path

import numpy as np

from ferrule import ops
from ferrule.frontend import ConverterMap, SourceInput, SourceNode
from ferrule.ir import FLOAT32, State, Symbol, TensorType
from ferrule.runtime.options import Options
from ferrule.tools import page
from ferrule.tools.inspection import Inspection
from ferrule.tools.subject import Source, Subject
from frontend.toy import Toy, model, node

FRAMEWORK = {
    "Add": np.add,
    "Det": lambda x: np.linalg.det(x[:, :4].reshape(-1, 2, 2))[:, None],
    "MatMul": np.matmul,
    "Neg": np.negative,
    "Noise": lambda x: x + np.random.default_rng(0).standard_normal(x.shape, np.float32),
    "Relu": lambda x: np.maximum(x, 0),
    "Softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "Tanh": np.tanh,
}


def determinant(x):
    corner = ops.reshape(ops.narrow(x, 1, 0, 4), [x.shape[0], 2, 2])
    return ops.unsqueeze(ops.determinant(corner), [1])


converters = ConverterMap()
converters.add("Add")(lambda a, b: a + b)
converters.add("Det")(determinant)
converters.add("MatMul")(ops.matmul)
converters.add("Neg")(lambda x: -x)
converters.add("Noise")(lambda x: x + ops.random("normal", x.shape, x.dtype))
converters.add("Relu")(ops.relu)
converters.add("Softmax")(lambda x: ops.softmax(x, -1))
converters.add("Tanh")(ops.tanh)


class Net(Toy):
    def __init__(self, hidden=()):
        super().__init__("net")
        self.hidden = hidden

    def read(self, source, _options):
        return pickle.loads(source.read_bytes()[3:]) if isinstance(source, Path) else source

    def converters(self):
        return converters

    def run(self, _source, model, inputs, _options):
        tensors = {**model.graph.constants, **inputs}
        for item in model.graph.nodes:
            tensors[item.outputs[0]] = FRAMEWORK[item.op_type](*map(tensors.get, item.inputs))
        return {name: array for name, array in tensors.items() if name not in self.hidden}


class Keeper(Net):
    """Like a module with buffers, it keeps the state of a `SourceModel` itself."""

    def __init__(self, hidden=(), *, shows_state=False):
        super().__init__(hidden)
        self.kept, self.shows_state = None, shows_state

    @contextlib.contextmanager
    def borrowing(self, model):
        self.kept = {item.input: item.first for item in model.state}
        yield
        self.kept = None

    def run(self, source, model, inputs, options):
        assert self.kept.keys().isdisjoint(inputs)
        tensors = Net().run(source, model, {**inputs, **self.kept}, options)
        self.kept = {item.input: tensors[item.output] for item in model.state}
        hidden = {*self.hidden}
        if options.outputs is None and not self.shows_state:
            hidden |= {item.output for item in model.state}
        return {name: array for name, array in tensors.items() if name not in hidden}


def recurrent(*, keeps=False):
    """`y` shows the state of the step before, so a fault in `hn` reaches it a step late."""
    source = model(
        node("MatMul", "h u", "remembered"),
        node("MatMul", "x w", "seen"),
        node("Add", "remembered seen", "mixed"),
        node("Tanh", "mixed", "hn"),
        node("Neg", "remembered", "y"),
        inputs={"x": rows(5), "h": rows(7)},
        outputs=["y", "hn"],
        constants={"w": noise(5, 7) / 2, "u": noise(7, 7, seed=1) / 3},
    )
    return dataclasses.replace(source, state=[State("h", "hn", noise(2, 7))] if keeps else [])


def save(name, source):
    Path(name).write_bytes(b"TOY" + pickle.dumps(source))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def rows(width):
    return SourceInput(TensorType(FLOAT32, (Symbol("batch"), width)))


def perceptron(*more, outputs=("y",)):
    """5 -> 7 -> 3, with 63 parameters and 56 multiply-accumulates to a row."""
    return model(
        node("MatMul", "x w1", "product"),
        node("Add", "product b1", "biased"),
        node("Relu", "biased", "hidden"),
        node("MatMul", "hidden w2", "logits"),
        node("Tanh", "logits", "squashed"),
        node("Softmax", "squashed", "y"),
        *more,
        inputs={"x": rows(5)},
        outputs=outputs,
        constants={"w1": noise(5, 7), "b1": noise(7, seed=1), "w2": noise(7, 3, seed=2) / 3},
    )


HOSTILE = [
    "</script><script>document.title='taken'</script>",
    "<img src=absent.png onerror=\"document.title='taken'\">",
    "<!--<script>$script${data}\\u003c&amp;",
    "[bold]\x1b[2J\u202e\u2028\ud800\0",
    "__proto__",
    "\u5c42/" * 300,
]


def hostile(*more):
    """Every name is one that a careless page or terminal would act on."""
    a, b, c, d, e, f = HOSTILE
    steps = [("MatMul", [a, e], b), ("Tanh", [b], c), ("Det", [c], d), ("Add", [d, c], f), *more]
    nodes = [
        SourceNode(result, op, operands, [result], location=a) for op, operands, result in steps
    ]
    source = model(*nodes, inputs={a: rows(5)}, outputs=[steps[-1][2]], constants={e: noise(5, 7)})
    source.metadata.update({a: b, e: d})
    return source


def drawn(source, **options):
    """The HTML of a source's page."""
    inspection = Inspection(Subject(Source(source, **options)), Options())
    return page.render(inspection, inspection.sizes({}))
