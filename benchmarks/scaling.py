"""How the CPU time and the memory of each stage grow with the number of nodes.

    python benchmarks/scaling.py [--sizes 2000 20000] [SHAPE ...]

Each graph is an ONNX model with a free batch, measured in a process of its own. A stage is linear
if its cost for one node is the same at both sizes.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import ferrule
from ferrule.passes import optimize
from ferrule.runtime.options import Options

WIDTH = 8
ROWS = np.linspace(0.5, 1.5, 3 * WIDTH, dtype=np.float32).reshape(3, WIDTH)


class Net:
    """An ONNX graph that is being built. Every input is like `ROWS`."""

    def __init__(self) -> None:
        self.inputs: list[str] = []
        self.nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(0)
        self.x = self.input()

    def input(self) -> str:
        """A new input."""
        self.inputs.append(f"x{len(self.inputs)}")
        return self.inputs[-1]

    def constant(self, data: object) -> str:
        """A new initializer."""
        self._weights.append(numpy_helper.from_array(np.asarray(data), f"w{len(self._weights)}"))
        return self._weights[-1].name

    def weight(self, *shape: int) -> str:
        """A new initializer of small random numbers."""
        return self.constant(self._random.normal(0, 0.05, shape).astype(np.float32))

    def __call__(self, op_type: str, *operands: str, **attributes: Any) -> str:
        """The result of a new node."""
        result = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, operands, [result], **attributes))
        return result

    def model(self, outputs: Sequence[str]) -> bytes:
        """The serialised model."""
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])
            for name in self.inputs
        ]
        graph = helper.make_graph(self.nodes, "net", inputs, _untyped(outputs), self._weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())


def _untyped(names: Sequence[str]) -> list[onnx.ValueInfoProto]:
    return list(map(helper.make_empty_tensor_value_info, names))


Step = Callable[[Net, str], str]
Shape = Callable[[Net, int], list[str]]


def in_series(step: Step) -> Shape:
    """Each step reads the one before."""

    def build(net: Net, size: int) -> list[str]:
        x = net.x
        while len(net.nodes) < size:
            x = step(net, x)
        return [x]

    return build


def side_by_side(step: Step, joined_by: str | None = None, **attributes: Any) -> Shape:
    """Each step reads the input. One node reads them all, or else each is an output."""

    def build(net: Net, size: int) -> list[str]:
        parts = []
        while len(net.nodes) < size:
            parts.append(step(net, net.x))
        return [net(joined_by, *parts, **attributes)] if joined_by else parts

    return build


def _layer(net: Net, x: str) -> str:
    return net("Relu", net("Add", net("MatMul", x, net.weight(WIDTH, WIDTH)), net.weight(WIDTH)))


def _shape_arithmetic(net: Net, x: str) -> str:
    """The batch grows by a row, and is cut back by sizes that the graph computes."""
    zero, one, rest = (net.constant([number]) for number in (0, 1, -1))
    rows = net("Gather", net("Shape", x), zero)
    longer = net("Concat", x, net("Slice", x, zero, one, zero), axis=0)
    end = net("Div", net("Mul", rows, net.constant([2])), net.constant([2]))
    return net("Reshape", net("Slice", longer, zero, end, zero), net("Concat", rows, rest, axis=0))


def _sizes_from_data(net: Net, x: str) -> str:
    found = net("Cast", net("NonZero", x), to=onnx.TensorProto.FLOAT)
    return net("Add", net("Sin", x), net("ReduceMax", found))


def _branch(net: Net, x: str) -> str:
    def region(op_type: str) -> onnx.GraphProto:
        net(op_type, x)
        node = helper.make_node(op_type, [x], [f"{op_type}{len(net.nodes)}"])
        return helper.make_graph([node], op_type, [], _untyped(node.output))

    total = net("ReduceSum", x, keepdims=0)
    positive = net("Greater", total, net.constant(np.float32(0)))
    return net("If", positive, then_branch=region("Sin"), else_branch=region("Cos"))


def _one_constant(net: Net, size: int) -> list[str]:
    weight, bias = net.weight(WIDTH, WIDTH), net.weight(WIDTH)
    return in_series(lambda _, x: net("Add", net("MatMul", x, weight), bias))(net, size)


SHAPES: dict[str, Shape] = {
    "chain": in_series(lambda net, x: net("Tanh", net("Add", x, net.weight(WIDTH)))),
    "residual": in_series(lambda net, x: net("Add", x, _layer(net, _layer(net, x)))),
    "fan-out": side_by_side(_layer, "Concat", axis=1),
    "repeats": side_by_side(lambda net, x: net("Tanh", x), "Concat", axis=1),
    "one-value": in_series(lambda net, x: net("Tanh", net("Mul", x, net.x))),
    "one-constant": _one_constant,
    "outputs": side_by_side(lambda net, x: net("Add", x, net.weight(WIDTH))),
    "inputs": side_by_side(lambda net, _: net("Tanh", net.input()), "Sum"),
    "shape-arithmetic": in_series(_shape_arithmetic),
    "sizes-from-data": in_series(_sizes_from_data),
    "branches": in_series(_branch),
}


def measure(shape: str, size: int) -> dict[str, float]:
    """Microseconds of CPU time in each stage, and the growth of peak memory in KiB, per node."""
    costs: dict[str, float] = {}

    @contextlib.contextmanager
    def stage(name: str) -> Iterator[None]:
        start = time.process_time()
        yield
        costs[f"{name}, µs"] = (time.process_time() - start) * 1e6 / size

    ferrule.compile(_built(shape, 20)[0])  # so that no stage pays for importing modules
    source, feeds = _built(shape, size)
    before = _peak_kib()
    with stage("Import"):
        graph = ferrule.import_model(source)
    with stage("Passes"):
        optimize(graph, 2)
    with stage("Lowering"):
        model = ferrule.Model(graph, Options(threads=1))
    with stage("First run"):
        model.run(feeds)
    with tempfile.TemporaryDirectory() as folder:
        with stage("Save"):
            model.save(Path(folder, "net.ferrule"))
        with stage("Load"):
            ferrule.load(Path(folder, "net.ferrule"), threads=1)
    return costs | {"Memory, KiB": (_peak_kib() - before) / size}


def _built(shape: str, size: int) -> tuple[bytes, dict[str, object]]:
    net = Net()
    return net.model(SHAPES[shape](net, size)), dict.fromkeys(net.inputs, ROWS)


def _peak_kib() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    """Print a row for each shape of graph, with the cost of a node at each size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--sizes", type=int, nargs=2, default=[2_000, 20_000])
    arguments = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for index, shape in enumerate(arguments.shapes or SHAPES):
            small, large = (pool.apply(measure, (shape, size)) for size in arguments.sizes)
            if index == 0:
                print(f"| Graph | {' | '.join(small)} |\n{'| --- ' * (len(small) + 1)}|")
            cells = (f"{small[name]:.0f}, {large[name]:.0f}" for name in small)
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
