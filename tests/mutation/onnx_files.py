"""Changed ONNX models, from the node tests of the `onnx` package."""

import contextlib
import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import ferrule
from mutation import changes
from mutation.trial import Case, write_anew

MAX_NODES, MAX_BYTES = 8, 8192
UNREAD = ("doc_string", "producer_name", "value_info")
LABELS = ("name", "type", "dim", "shape", "tensor_type")
"""Fields that are left alone within a part of a model, since changing one seldom gets far."""


class Files:
    def __init__(self):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # computing the expected values overflows
            tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
        self._by_operator = {}
        for test in tests:
            graph = test.model.graph
            feeds = dict(zip((x.name for x in graph.input), test.data_sets[0][0], strict=True))
            feeds = {name: _as_array(data) for name, data in feeds.items()}
            size = test.model.ByteSize() + sum(getattr(x, "nbytes", 0) for x in feeds.values())
            if len(graph.node) <= MAX_NODES and size <= MAX_BYTES:
                self._by_operator.setdefault(graph.node[-1].op_type, []).append((test, feeds))
        self._operators = list(self._by_operator)

    def case(self, chance, folder):
        test, feeds = chance.choice(self._by_operator[chance.choice(self._operators)])
        model = onnx.ModelProto()
        model.CopyFrom(test.model)
        _make_weights(chance, model.graph, feeds, folder)
        for _ in range(changes.how_many(chance)):
            self._edit(chance, model)
        data = model.SerializeToString()
        data = changes.damage(chance, data) if chance.random() < 0.15 else data
        path = write_anew(folder / "model.onnx", data)
        return Case(test.name, functools.partial(ferrule.compile, path, threads=1), feeds)

    def _edit(self, chance, model):
        graph = model.graph
        attributes = [item for node in graph.node for item in node.attribute]
        parts = chance.choice([attributes, attributes, graph.initializer, graph.input, [model]])
        fields = [field for part in parts or [graph] for field in _fields(part)]
        if parts != [model]:
            fields = [item for item in fields if item[1].name not in LABELS] or fields
        if fields:
            self._vary(chance, *chance.choice(fields))

    def _vary(self, chance, message, field):
        old = getattr(message, field.name)
        if field.name == "raw_data":
            message.raw_data = _other_elements(chance, message)
        elif field.name == "op_type":
            message.op_type = chance.choice(self._operators)
        elif isinstance(old, (int, float, str, bytes)):
            _set(functools.partial(setattr, message, field.name), _other(chance, old))
        elif not hasattr(old, "__len__"):
            message.ClearField(field.name)
        elif field.message_type is None and chance.random() < 0.75:
            at = chance.randrange(len(old))
            _set(functools.partial(old.__setitem__, at), _other(chance, old[at]))
        else:
            changes.rearrange(chance, items := list(old))
            del old[:]
            old.extend(items)


def _as_array(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def _make_weights(chance, graph, feeds, folder):
    """Turn some inputs into initializers, which converters read and the passes fold."""
    first = chance.choice([0, 1, 1, 1, len(feeds)])
    for name, array in list(feeds.items())[first:]:
        if isinstance(array, np.ndarray):
            tensor = graph.initializer.add()
            tensor.CopyFrom(numpy_helper.from_array(array, name))
            if tensor.raw_data and chance.random() < 0.1:
                file = f"{len(graph.initializer)}.data"
                write_anew(folder / file, bytes(8) + tensor.raw_data)
                onnx.external_data_helper.set_external_data(tensor, file, 8, len(tensor.raw_data))
                tensor.ClearField("raw_data")
    for item in graph.input:
        for dim in item.type.tensor_type.shape.dim:
            if chance.random() < 0.1:
                dim.dim_param = f"n{dim.dim_value}"
    for item in graph.output:
        item.ClearField("type")


def _fields(message):
    """Each field that is set, at any depth."""
    for field, content in message.ListFields():
        if field.name not in UNREAD:
            yield message, field
            if field.message_type is not None:
                for part in content if hasattr(content, "__len__") else [content]:
                    yield from _fields(part)


def _other(chance, old):
    if isinstance(old, int):
        return changes.integer(chance, old)
    if isinstance(old, float):
        return chance.choice(changes.FLOATS)
    if isinstance(old, bytes):
        return changes.damage(chance, old)
    if old.isdecimal():
        return str(changes.integer(chance, int(old)))
    return chance.choice(["", "x", "y", "X", "../1.data", "\0", old * 2, old[1:]])


def _other_elements(chance, tensor):
    layouts = {tensor.INT64: "i8", tensor.INT32: "i4", tensor.FLOAT: "f4"}
    if tensor.data_type not in layouts or not tensor.raw_data or len(tensor.raw_data) % 4:
        return changes.damage(chance, tensor.raw_data)
    layout = layouts[tensor.data_type]
    elements = np.frombuffer(
        tensor.raw_data, layout if len(tensor.raw_data) % 8 == 0 else "i4"
    ).copy()
    at = chance.randrange(elements.size)
    new = np.array(_other(chance, elements[at].item()))
    elements[at] = new.astype(elements.dtype) if new.dtype != object else 0
    return elements.tobytes()


def _set(assign, value):
    """Protobuf refuses what a field cannot hold, and then that is left as it was."""
    with contextlib.suppress(ValueError):
        assign(value)
