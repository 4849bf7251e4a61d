"""Time models of one operator beside ONNX Runtime, and print a Markdown table, the slowest first.

    python benchmarks/single_ops.py [NAME ...] [--threads N]

The sizes are those of real networks, but for `call`, which shows the cost of a call itself.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

import ferrule
from engines import median_seconds

ROUNDS, SECONDS_PER_TURN, SECONDS_TO_SETTLE = 3, 0.02, 0.05

Array = NDArray[Any]


@dataclass(frozen=True)
class Case:
    """An operator on its `inputs`, which are fed, followed by its `constants`."""

    name: str
    op_type: str
    inputs: list[Array]
    constants: list[Any] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1

    def model(self) -> bytes:
        """With fixed sizes."""
        helper = onnx.helper
        ports = [
            helper.make_tensor_value_info(
                f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for i, x in enumerate(self.inputs)
        ]
        names = [f"c{i}" * (value is not None) for i, value in enumerate(self.constants)]
        weights = dict(zip(names, self.constants, strict=True))
        outputs = [f"y{i}" for i in range(self.results)]
        operands = [*(port.name for port in ports), *names]
        graph = helper.make_graph(
            [helper.make_node(self.op_type, operands, outputs, **self.attributes)],
            self.name,
            ports,
            list(map(helper.make_empty_tensor_value_info, outputs)),
            [onnx.numpy_helper.from_array(np.asarray(v), key) for key, v in weights.items() if key],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return bytes(model.SerializeToString())


def noise(*shape: int) -> Array:
    """Between 0.1 and 0.9, where every function is defined."""
    return np.random.default_rng(shape).uniform(0.1, 0.9, shape).astype(np.float32)


def indices(limit: int, *shape: int) -> Array:
    """Below `limit`."""
    return np.random.default_rng(shape).integers(0, limit, shape)


def elementwise_cases() -> Iterator[Case]:
    """On a transformer's hidden states."""
    x = noise(8, 128, 768)
    yield Case("call", "Relu", [noise(4)])
    unary = """Relu LeakyRelu Elu Sigmoid HardSwish Gelu Mish Softplus Tanh Exp Log Sqrt Reciprocal
        Sin Cos Tan Asin Atan Sinh Asinh Floor Round Sign Erf IsNaN IsInf Selu Celu Softsign"""
    for op_type in unary.split():
        yield Case(op_type, op_type, [x])
    for op_type in ("Add", "Div", "Max", "Less", "Pow"):
        yield Case(op_type, op_type, [x, noise(768)])
    yield Case("Pow 3", "Pow", [x], [np.float32(3)])
    yield Case("Mod", "Mod", [x, noise(768)], [], {"fmod": 1})
    yield Case("PRelu", "PRelu", [x - 0.5], [noise(768)])
    for op_type in ("Add", "Exp", "Tanh"):
        yield Case(f"{op_type} float64", op_type, [x.astype(np.float64)] * (1 + (op_type == "Add")))
    yield Case("QuantizeLinear", "QuantizeLinear", [x], [np.float32(0.01), np.uint8(3)])
    yield Case("DynamicQuantizeLinear", "DynamicQuantizeLinear", [x], results=3)
    yield Case("Equal int64", "Equal", [indices(99, 8, 128, 768), indices(99, 768)])
    yield Case("Div int64", "Div", [indices(99, 8, 128, 768)], [7])
    yield Case("Add int64", "Add", [indices(99, 8, 128, 768)] * 2)
    yield Case("Where", "Where", [x < 0.5, x, noise(1)])
    yield Case("And", "And", [x < 0.5, x > 0.2])
    for name in ("FLOAT16", "INT32", "UINT8", "BOOL"):
        yield Case(f"Cast to {name}", "Cast", [x], [], {"to": getattr(onnx.TensorProto, name)})
    for dtype in ("float16", "uint8", "int64"):
        yield Case(f"Cast from {dtype}", "Cast", [x.astype(dtype)], [], {"to": 1})


def axis_cases() -> Iterator[Case]:
    """Reductions, norms and sorting."""
    x, image, logits = noise(8, 128, 768), noise(1, 64, 112, 112), noise(8, 50_000)
    for op_type in ("ReduceSum", "ReduceMax", "ReduceL2"):
        yield Case(f"{op_type} rows", op_type, [x], [[2]])
        yield Case(f"{op_type} columns", op_type, [x], [[1]])
    for op_type in ("ReduceSum", "ReduceMax"):
        yield Case(f"{op_type} short rows", op_type, [noise(200_000, 3)], [[1]])
    yield Case("ReduceProd", "ReduceProd", [x + 0.5], [[2]])
    yield Case("ReduceLogSumExp", "ReduceLogSumExp", [x], [[2]])
    yield Case("ReduceSum int64", "ReduceSum", [indices(99, 8, 128, 768)], [[2]])
    yield Case("ArgMax short rows", "ArgMax", [noise(8400, 80)], [], {"axis": 1})
    yield Case("TopK 2 of 8", "TopK", [noise(4096, 8)], [[2]], results=2)
    yield Case("Softmax short rows", "Softmax", [noise(100_000, 2)])
    yield Case("Hardmax", "Hardmax", [x])
    yield Case("LRN", "LRN", [noise(1, 64, 28, 28)], [], {"size": 5})
    yield Case("LpNormalization", "LpNormalization", [x])
    yield Case("BatchNorm", "BatchNormalization", [image], [noise(64)] * 4)
    yield Case("Unique", "Unique", [indices(5000, 50_000)])
    yield Case("DFT", "DFT", [noise(256, 400, 2)])
    yield Case("STFT", "STFT", [noise(1, 48_000, 1)], [160, noise(512)])
    yield Case("ReduceSum all", "ReduceSum", [x])
    yield Case("ArgMax rows", "ArgMax", [logits], [], {"axis": 1})
    yield Case("ArgMax channels", "ArgMax", [image], [], {"axis": 1})
    yield Case("TopK 50", "TopK", [logits], [[50]], results=2)
    yield Case("TopK all", "TopK", [noise(64, 2000)], [[2000]], results=2)
    yield Case("CumSum", "CumSum", [x], [2])
    yield Case("Softmax rows", "Softmax", [x])
    yield Case("Softmax channels", "Softmax", [image], [], {"axis": 1})
    yield Case("LogSoftmax", "LogSoftmax", [logits])
    yield Case("LayerNorm", "LayerNormalization", [x], [noise(768)] * 2)
    yield Case("InstanceNorm", "InstanceNormalization", [image], [noise(64)] * 2)
    yield Case("GroupNorm", "GroupNormalization", [image], [noise(64)] * 2, {"num_groups": 8})


def movement_cases() -> Iterator[Case]:
    """Copies and indexing."""
    x, image = noise(8, 128, 768), noise(1, 64, 112, 112)
    picks = indices(768, 8, 128, 64)
    yield Case("Transpose", "Transpose", [image], [], {"perm": [0, 2, 3, 1]})
    yield Case("Concat", "Concat", [image, image], [], {"axis": 1})
    yield Case("Slice", "Slice", [image], [[0, 0], [112, 112], [2, 3], [2, 2]])
    yield Case("Tile", "Tile", [noise(128, 768)], [[4, 2]])
    yield Case("DepthToSpace", "DepthToSpace", [image], [], {"blocksize": 2})
    for mode in ("constant", "reflect"):
        yield Case(f"Pad {mode}", "Pad", [image], [[0, 0, 2, 2] * 2], {"mode": mode})
    yield Case("Gather", "Gather", [noise(30_000, 384), indices(30_000, 8, 128)])
    yield Case("GatherElements", "GatherElements", [x, picks], [], {"axis": 2})
    yield Case("ScatterElements", "ScatterElements", [x, picks, noise(8, 128, 64)], [], {"axis": 2})
    yield Case("GatherND", "GatherND", [x, indices(8, 4096, 2)])
    yield Case("ScatterND", "ScatterND", [x, indices(8, 64, 2), noise(64, 768)])
    yield Case("Expand", "Expand", [noise(128, 1)], [[8, 128, 768]])
    yield Case("Split", "Split", [x], [[256] * 3], {"axis": 2}, results=3)
    yield Case("OneHot", "OneHot", [indices(256, 2048)], [256, np.array([0, 1], np.float32)])
    yield Case("Compress", "Compress", [noise(50_000, 4), noise(50_000) < 0.3], [], {"axis": 0})
    yield Case("NonZero", "NonZero", [noise(512, 512) < 0.2])
    yield Case("Trilu", "Trilu", [noise(1024, 1024)])
    for mode in ("nearest", "linear", "cubic"):
        scales = np.array([1, 1, 2, 2], np.float32)
        yield Case(
            f"Resize {mode}", "Resize", [noise(1, 64, 56, 56)], [None, scales], {"mode": mode}
        )
    for antialias in (0, 1):
        sizes, how = [None, None, [1, 3, 224, 224]], {"mode": "linear", "antialias": antialias}
        yield Case(f"Resize photo {antialias=}", "Resize", [noise(1, 3, 720, 1280)], sizes, how)
    yield Case("GridSample", "GridSample", [noise(1, 32, 64, 64), noise(1, 64, 64, 2)])
    yield Case("GridSample photo", "GridSample", [noise(1, 3, 256, 256), noise(1, 256, 256, 2)])
    boxes = np.sort(noise(100, 2, 2) * 56, 1).reshape(100, 4)
    for samples in (0, 2):
        how = {"output_height": 7, "output_width": 7, "sampling_ratio": samples}
        regions = [noise(1, 64, 56, 56), boxes, indices(1, 100)]
        yield Case(f"RoiAlign {samples=}", "RoiAlign", regions, [], how)
    corners = noise(1, 3000, 2) * 600
    scored = [np.concatenate([corners, corners + 50], 2), noise(1, 4, 3000)]
    yield Case("NonMaxSuppression", "NonMaxSuppression", scored, [[300], np.float32(0.5)])


def window_cases() -> Iterator[Case]:
    """Convolutions, pooling and products."""
    image, pads = noise(1, 64, 56, 56), {"pads": [1] * 4}
    for op_type in ("MaxPool", "AveragePool"):
        yield Case(op_type, op_type, [image], [], {"kernel_shape": [3, 3], **pads})
    yield Case("GlobalAveragePool", "GlobalAveragePool", [image])
    yield Case("Conv in 16 groups", "Conv", [image], [noise(64, 4, 3, 3)], {"group": 16, **pads})
    yield Case("Conv to 3 channels", "Conv", [image], [noise(3, 64, 3, 3)], pads)
    dilated = {"dilations": [12, 12], "pads": [12] * 4}
    yield Case("Conv dilated", "Conv", [noise(1, 128, 16, 16)], [noise(128, 128, 3, 3)], dilated)
    yield Case("Conv 3-d", "Conv", [noise(1, 32, 12, 24, 24)], [noise(32, 32, 3, 3, 3)])
    yield Case(
        "ConvTranspose", "ConvTranspose", [image], [noise(64, 32, 4, 4)], {"strides": [2, 2]}
    )
    yield Case("MatMul one row", "MatMul", [noise(1, 2048)], [noise(2048, 2048)])
    yield Case("MatMul batched", "MatMul", [noise(96, 128, 64), noise(96, 64, 128)])
    yield Case("MatMul float64", "MatMul", [noise(256, 256).astype(np.float64)] * 2)
    gates = [noise(1, 1024, 256) / 256] * 2
    yield Case("LSTM", "LSTM", [noise(100, 1, 256)], gates, {"hidden_size": 256})


def microseconds(case: Case, threads: int) -> list[float]:
    """Ferrule's time and ONNX Runtime's, taking turns."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(case.model(), settings, ["CPUExecutionProvider"])
    feeds = {f"x{i}": x for i, x in enumerate(case.inputs)}
    calls = [
        functools.partial(ferrule.compile(case.model(), threads=threads).run, feeds),
        functools.partial(session.run, None, feeds),
    ]
    samples: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for call, times in zip(calls, samples, strict=True):
            times.append(1e6 * median_seconds(call, SECONDS_PER_TURN))
        time.sleep(SECONDS_TO_SETTLE)  # until ONNX Runtime's threads stop spinning
    return list(map(statistics.median, samples))


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description="Time single operators beside ONNX Runtime.")
    parser.add_argument("names", nargs="*", help="how the cases to time begin")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    cases = [*elementwise_cases(), *axis_cases(), *movement_cases(), *window_cases()]
    rows = {
        case.name: microseconds(case, arguments.threads)
        for case in cases
        if case.name.startswith(tuple(arguments.names or [""]))
    }
    print("| Operator | Ferrule, µs | ONNX Runtime, µs | Speed-up |\n" + "|---" * 4 + "|")
    for name, (ours, peer) in sorted(rows.items(), key=lambda row: row[1][1] / row[1][0]):
        print(f"| {name} | {ours:.1f} | {peer:.1f} | {peer / ours:.2f} |")
    mean = statistics.geometric_mean(peer / ours for ours, peer in rows.values())
    print(f"\nThe geometric mean of {len(rows)} speed-ups is {mean:.2f}.")


if __name__ == "__main__":
    main()
