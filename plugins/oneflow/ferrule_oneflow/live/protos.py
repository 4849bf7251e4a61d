"""Reading the `Job` message of a graph that OneFlow has built."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import oneflow as flow

from ferrule import UnsupportedError
from ferrule.frontend import SourceNode, quoted
from ferrule.ir import Array, TensorType
from ferrule_oneflow.element_types import element_type
from ferrule_oneflow.jobs import Job, tensor_name

_NOT_THE_MODELS = (str(Path(flow.__file__).parent), str(Path(__file__).parent))
_ARGUMENTS = {"normalization": ("x", "moving_mean", "moving_variance", "gamma", "beta")}
"""For an op that may leave out an argument before its last, all of their names in order."""


def read_job(forward: Any, blobs: Any, values: Callable[[list[str]], Mapping[str, Array]]) -> Job:
    """The job of a graph whose arguments and results are flat.

    Args:
        forward: The job as it was traced, before OneFlow's own passes.
        blobs: The completed job's table of logical blobs.
        values: Gives the values of the variables of these names.
    """

    def of_kind(conf: str) -> list[Any]:
        return [op for op in forward.net.op if op.HasField(conf)]

    # An input's name holds its graph's serial number, which would tell two traces apart.
    inputs = {f"{op.name}/out": f"{index}/input" for index, op in enumerate(of_kind("input_conf"))}
    names = {
        blob: inputs.get(blob, tensor_name(op.name, index))
        for op in forward.net.op
        for index, blob in enumerate(_results(op))
    }
    shapes = {name: tuple(blobs[blob].shape.dim) for blob, name in names.items() if blob in blobs}
    types = {
        name: TensorType(element_type(blobs[blob].data_type), shapes[name])
        for blob, name in names.items()
        if name in shapes
    }
    nodes = [_node(op, names, types) for op in of_kind("user_conf")]
    for node in nodes:  # OneFlow's passes drop or merge only ops that keep their operand's shape
        for name in filter(None, node.outputs):
            if name not in shapes:
                shapes[name] = shapes[node.reads()[0]]
    variables = values([op.name for op in of_kind("variable_conf")])
    return Job(
        {name: types[name] for name in inputs.values()},
        nodes,
        [names[getattr(op.output_conf, "in")] for op in of_kind("output_conf")],
        {tensor_name(name): value for name, value in variables.items()},
        shapes,
    )


def _results(op: Any) -> list[str]:
    match op.WhichOneof("op_type"):
        case "user_conf":
            conf = op.user_conf
            return [blob for argument in conf.output_order for blob in conf.output[argument].s]
        case "input_conf" | "variable_conf":
            return [f"{op.name}/out"]
        case "output_conf":
            return []
        case other:
            raise UnsupportedError(f"{quoted(op.name)} is a system op, {other}, with no conversion")


def _node(op: Any, names: Mapping[str, str], types: Mapping[str, TensorType]) -> SourceNode:
    conf = op.user_conf
    arguments = dict.fromkeys([*_ARGUMENTS.get(conf.op_type_name, ()), *conf.input_order])
    inputs: list[str | None] = []
    for argument in arguments:
        inputs += map(names.get, conf.input[argument].s) if argument in conf.input else [None]
    outputs = [names[blob] for blob in _results(op)]
    return SourceNode(
        op.name,
        conf.op_type_name,
        inputs,
        outputs,
        {name: _attribute(conf.attr[name]) for name in sorted(conf.attr)},
        location=_location(op.loc),
        result_types=[types.get(name) for name in outputs],
    )


def _location(stack: str) -> str:
    """The innermost of an op's Python frames that is the model's own."""
    frames = re.findall(r" at '([^']*)': line (\d+)", stack)
    own = [(path, line) for path, line in frames if not path.startswith(_NOT_THE_MODELS)]
    return ":".join(own[-1]) if own else ""


def _attribute(attribute: Any) -> object:
    kind = attribute.WhichOneof("value")
    value = getattr(attribute, kind)
    if kind == "at_shape":
        return tuple(value.dim)
    return tuple(value.val) if kind.startswith("at_list_") else value
