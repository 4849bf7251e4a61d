import functools

import numpy as np
import pytest

from ferrule.testing import noise
from harness import Const, check, check_model, single_node

microsoft = functools.partial(check, domain="com.microsoft")

X, BIAS = noise(2, 3, 7) * 2, noise(7)
GAMMA, BETA = Const(noise(7, seed=1)), Const(noise(7, seed=2))


def test_gelus():
    microsoft("Gelu", X)
    microsoft("BiasGelu", X, BIAS)
    microsoft("FastGelu", X)
    microsoft("FastGelu", X, BIAS)
    microsoft("QuickGelu", X)
    microsoft("QuickGelu", X, alpha=-0.6)


@pytest.mark.parametrize("flag", ["transA", "transB", "transBatchA", "transBatchB"])
@pytest.mark.parametrize("others", [{}, {"transA": 1, "transB": 1}])
def test_fused_matmul(flag, others):
    a, b = noise(3, 3, 3, 3), noise(3, 3, 3, 3, seed=1)
    microsoft("FusedMatMul", a, b, alpha=0.3, **{flag: 1} | others)


def test_fused_matmul_of_oblong_matrices_and_a_vector():
    microsoft("FusedMatMul", noise(5, 2, 4), noise(2, 3, 5), transBatchA=1, transA=1, transB=1)
    microsoft("FusedMatMul", noise(5), noise(2, 3, 5), transA=1, transB=1)


@pytest.mark.parametrize("skip", [noise(2, 3, 7, seed=1), noise(3, 7)])
@pytest.mark.parametrize(
    ("op_type", "parameters"),
    [
        ("SkipLayerNormalization", [GAMMA]),
        ("SkipLayerNormalization", [GAMMA, BETA, BIAS]),
        ("SkipSimplifiedLayerNormalization", [GAMMA, BIAS]),
    ],
)
def test_skip_norms(op_type, parameters, skip):
    node = {"domain": "com.microsoft", "epsilon": 0.3, "outputs": 4}
    model, feeds = single_node(op_type, X, skip, *parameters, **node)
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    check_model(model, feeds)


def test_simplified_layer_norm():
    check("SimplifiedLayerNormalization", X, GAMMA, epsilon=0.3, outputs=2)
    check("SimplifiedLayerNormalization", X, noise(3, 7), axis=1)


def test_embeddings():
    ids, segments = np.int32([[8, 0, 3], [1, 1, 6]]), np.int32([[0, 1, 1], [1, 0, 0]])
    words, places, kinds = (Const(noise(rows, 7)) for rows in (9, 5, 2))
    mask, given = np.int32([[1, 0, 0], [1, 1, 1]]), np.int32([[4, 0, 2]])
    operands = ids, segments, words, places, kinds, GAMMA, BETA, mask, given
    microsoft("EmbedLayerNormalization", *operands, epsilon=0.3, outputs=3)
    microsoft("EmbedLayerNormalization", ids, None, words, places, None, GAMMA, BETA, outputs=2)
