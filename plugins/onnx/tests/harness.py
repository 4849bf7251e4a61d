"""Builds small ONNX models and holds Ferrule's results against an independent oracle's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator

import ferrule

IR_VERSION = 10


class Const:
    """Marks an operand that goes into the model as an initializer."""

    def __init__(self, data, dtype=None):
        self.array = np.asarray(data, dtype)


def noise(*shape, dtype=np.float32, seed=0):
    """Seeded values of both signs; the shape is part of the seed, so operands differ."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return np.asarray(values * (5 if np.dtype(dtype).kind in "iu" else 1)).astype(dtype)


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
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def run_onnx_reference(model, feeds):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feeds)


def assert_same(actual, expected, rtol=1e-5, atol=1e-5):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, rtol, atol)
    else:
        expected = np.asarray(expected)
        assert actual.shape == expected.shape
        if expected.dtype.kind in "OSU":
            assert actual.tolist() == expected.tolist()
            return
        assert actual.dtype == expected.dtype
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            wide = np.complex128 if expected.dtype.kind == "c" else np.float64
            np.testing.assert_allclose(actual.astype(wide), expected.astype(wide), rtol, atol)


def check_model(model, feeds, *, oracle=run_ort, free=None, rtol=1e-5, atol=1e-5):
    """Compare unoptimised and optimised, with static shapes and with dimensions freed.

    `oracle` is a function like `run_ort`, or the expected outputs. `free` is the `shapes` option
    for the second half; by default every dimension of the first input is freed.
    """
    expected = oracle(model, feeds) if callable(oracle) else oracle
    if free is None:
        free = {name: [None] * np.ndim(feeds[name]) for name in list(feeds)[:1]}
    for shapes in ({}, free):
        for opt_level in (0, 2):
            results = ferrule.compile(model, shapes=shapes, opt_level=opt_level).run(feeds)
            assert_same(list(results.values()), list(expected), rtol, atol)


def check(op_type, *operands, oracle=run_ort, free=None, rtol=1e-5, atol=1e-5, **node):
    """`check_model` for `single_node`."""
    model, feeds = single_node(op_type, *operands, **node)
    check_model(model, feeds, oracle=oracle, free=free, rtol=rtol, atol=atol)
