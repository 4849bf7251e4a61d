"""What a profile counts, and how its parts add up. How long anything takes is not tested."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, INT64, Builder, TensorType
from ferrule.runtime.options import Options
from ferrule.tools.profiling import profile, trace
from frontend.toy import node
from tools.net import noise, perceptron


def profiled(source, **feeds):
    return profile(ferrule.import_model(source), Options(threads=1), feeds, runs=3, warmup=0)


def test_each_kernel_has_its_layer_and_its_work():
    result = profiled(perceptron(), x=noise(11, 5))
    assert [(work.kernel, work.layer, work.flops) for work in result.kernels] == [
        ("matmul(add, maximum)", "/product", 2 * 11 * 35),
        ("matmul(tanh)", "/logits", 2 * 11 * 21),
        ("softmax", "/y", 0),
    ]
    first, _, softmax = result.kernels
    assert [origin.name for origin in first.sources] == ["/product", "/biased", "/hidden"]
    assert first.gflops_per_second == pytest.approx(770 / first.seconds / 1e9)
    assert (softmax.traffic, softmax.gflops_per_second) == (2 * 4 * 11 * 3, None)
    assert {work.kernel: work.launches for work in result.kinds} == {"matmul": 2, "softmax": 1}


def test_latency_is_over_the_runs_asked_for():
    latency = profiled(perceptron(), x=noise(1, 5)).latency
    times = [latency.minimum, *latency.percentiles.values(), latency.maximum]
    assert (latency.runs, list(latency.percentiles), times) == (3, [50, 90, 99], sorted(times))


def test_copies_count_for_their_layer_but_do_no_arithmetic():
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (1, 16, 6, 6)))
        with builder.origins(ferrule.ir.Origin("layer", "Conv")):
            builder.output("y", ops.conv(x, ops.constant(noise(16, 1, 3, 3)), groups=16))
    result = profiled(builder.graph, x=noise(1, 16, 6, 6))
    flops = 2 * 16 * 4 * 4 * 9
    assert [(w.kernel, w.flops) for w in result.kinds] == [("copy", 0), ("depthwise", flops)]
    assert [(work.layer, work.launches, work.flops) for work in result.layers] == [
        ("layer", 3, flops)
    ]


def test_work_follows_loops_and_sizes_from_data():
    with Builder() as builder:
        x, weights = builder.input("x", TensorType(FLOAT32, (9, 3))), ops.constant(noise(3, 3))
        count = ops.to_dim(builder.input("count", TensorType(INT64, ())))
        start = ops.narrow(x, 0, 0, count)
        builder.output("y", ops.for_loop(count, [start], lambda _, y: [ops.matmul(y, weights)])[0])
    result = profiled(builder.graph, x=noise(9, 3), count=np.array(4))
    (product,) = (work for work in result.kernels if work.kernel == "matmul")
    assert (product.launches, product.flops) == (4, 4 * 2 * 4 * 9)


def test_a_lookup_does_not_count_its_whole_table():
    with Builder() as builder:
        ids = builder.input("ids", TensorType(INT64, (2,)))
        builder.output("y", ops.gather(ops.constant(noise(1000, 8)), ids, 0))
    (lookup,) = profiled(builder.graph, ids=np.array([5, 999])).kernels
    assert lookup.traffic == 2 * 2 * 8 * 4 + 2 * 8


def test_host_kernels_are_timed_and_marked():
    result = profiled(perceptron(node("Det", "hidden", "d"), outputs=["d"]), x=noise(2, 5))
    assert [work.kernel for work in result.kernels if work.on_host] == ["determinant"]


def test_the_trace_has_a_track_of_layers_and_one_of_kernels():
    events = trace(profiled(perceptron(), x=noise(2, 5)), "net")["traceEvents"]
    layers, kernels = ([e for e in events if (e["ph"], e["tid"]) == ("X", i)] for i in (1, 2))
    assert [event["name"] for event in layers] == ["/product", "/logits", "/y"]
    assert kernels[1]["args"]["source nodes"] == ["MatMul /logits", "Tanh /squashed"]
    for earlier, later in itertools.pairwise(kernels):
        assert earlier["ts"] + earlier["dur"] == pytest.approx(later["ts"])
