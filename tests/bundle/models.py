"""Small models that between them have every kind of step and of packed weights."""

import numpy as np

import ferrule
from cuda.networks import NETWORKS
from ferrule import ops
from ferrule.ir import INT64, TensorType
from runtime.state_cases import BATCH, CASES, LENGTH, graph_of
from samples.sample import noise, weights


def layers():
    """Its products are large enough for the quick methods, and for bfloat16."""

    def step(x):
        for seed in range(2):
            x = ops.relu(ops.conv(x, weights(32, 32, 3, 3, seed=seed), padding=[(1, 1)] * 2)) + x
        rows = ops.reshape(x, [x.shape[0], 32 * 4, 16])
        return {"y": ops.matmul(ops.transpose(rows, [0, 2, 1]), weights(128, 96))}

    return graph_of(step, x=(BATCH, 32, 8, 8)), {"x": noise(2, 32, 8, 8)}


def lookup():
    def step(x, at, keep):
        return {"y": ops.where(keep, ops.gather(x, at), 0.0)}

    graph = graph_of(
        step,
        x=(LENGTH,),
        at=TensorType(INT64, (BATCH,)),
        keep=TensorType(np.dtype(bool), (BATCH,)),
    )
    return graph, {"x": noise(5), "at": np.array([4, 0]), "keep": np.array([True, False])}


def stateful(name):
    graph, pairs, _, series = CASES[name]()
    return ferrule.compile(graph, state=pairs), series


def networks():
    """Each model with its feeds, as it is and quantised."""
    for name, make in NETWORKS.items():
        graph, feeds = make()
        yield name, ferrule.compile(graph), feeds
    graph, feeds = layers()
    yield "layers", ferrule.compile(graph), [feeds]
    yield "bfloat16", ferrule.compile(graph, precision="bfloat16"), [feeds]
    yield "static", ferrule.quantize(graph, [feeds], mode="static"), [feeds]
    yield "dynamic", ferrule.quantize(graph, [feeds]), [feeds]
    yield "blocks", ferrule.quantize(graph, mode="weights", bits=4), [feeds]
