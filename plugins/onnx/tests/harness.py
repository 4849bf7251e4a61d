"""Builds small ONNX models and holds Ferrule's results against an independent oracle's."""

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator

from ferrule import testing
from ferrule.frontend import ReadOptions
from ferrule_onnx.plugin import OnnxFrontend

IR_VERSION = 10
OPTIONS = ReadOptions()


class Const:
    """Marks an operand that goes into the model as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def make_model(nodes, feeds, outputs, constants=None, opset=21, **fields):
    """A model whose inputs have the static types of `feeds` and whose outputs are untyped."""
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    weights = [numpy_helper.from_array(x, name) for name, x in (constants or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    domains = {node.domain for node in nodes} - {""}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in sorted(domains))]
    graph = helper.make_graph(nodes, "test", inputs, results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, **fields)


def parse_model(text, opset=21, **domains):
    """A model from a graph, and any functions after it, in ONNX's text syntax."""
    imports = ", ".join(f'"{name}": {version}' for name, version in {"": opset, **domains}.items())
    return parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{imports}]> {text}")


def single_node(op_type, *operands, outputs=1, opset=21, domain="", **attributes):
    """A model of one node, and its feeds. An operand is an array, a `Const` or `None`."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(operands)]
    given = {name: x for name, x in zip(names, operands, strict=True) if name}
    feeds = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Const)}
    constants = {name: x.array for name, x in given.items() if isinstance(x, Const)}
    results = [f"out{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, "node", domain=domain, **attributes)
    return make_model([node], feeds, results, constants, opset), feeds


def run_ort(model, feeds):
    frontend = OnnxFrontend()
    return list(frontend.run(model, frontend.read(model, OPTIONS), feeds, OPTIONS).values())


def run_onnx_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def check_model(model, feeds, *, oracle=None, **options):
    """`testing.check` at both ends of `opt_level`.

    `oracle` is a function like `run_onnx_reference`, or the outputs; by default, ONNX Runtime.
    """
    expected = oracle(model, feeds) if callable(oracle) else oracle
    testing.check(model, feeds, expected=expected, opt_levels=(0, 2), **options)


def check(op_type, *operands, oracle=None, free=None, rtol=1e-5, atol=1e-5, **node):
    """`check_model` for `single_node`."""
    model, feeds = single_node(op_type, *operands, **node)
    check_model(model, feeds, oracle=oracle, free=free, rtol=rtol, atol=atol)
