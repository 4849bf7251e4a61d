"""Each bound on a statistic is at least five standard errors wide."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule.testing import noise
from harness import Const, check, make_model, single_node

COUNT = 40_000


def draw(op_type, *operands, **node):
    model, feeds = single_node(op_type, *operands, **node)
    shapes = {name: [None] * x.ndim for name, x in feeds.items()}
    return list(ferrule.compile(model, shapes=shapes).run(feeds).values())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_normal(dtype):
    code, moments = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), {"mean": -3.0, "scale": 2.0}
    for (x,) in (
        draw("RandomNormal", shape=[4, COUNT // 4], dtype=code, seed=1.0, **moments),
        draw("RandomNormalLike", np.zeros((4, COUNT // 4), dtype), seed=2.0, **moments),
    ):
        assert (x.dtype, x.shape) == (dtype, (4, COUNT // 4))
        assert x.mean(dtype=float) == pytest.approx(-3, abs=0.05)
        assert x.std(dtype=float) == pytest.approx(2, abs=0.05)
        assert (np.abs(x + 3) < 2).mean() == pytest.approx(0.6827, abs=0.012)


def test_uniform():
    attributes = {"low": -1.0, "high": 4.0, "dtype": TensorProto.DOUBLE, "seed": 3.0}
    for (x,) in (
        draw("RandomUniform", shape=[COUNT], **attributes),
        draw("RandomUniformLike", np.zeros(COUNT, np.int8), **attributes),
    ):
        assert x.dtype == np.float64
        assert -1 <= x.min() < x.max() < 4
        np.testing.assert_allclose(np.histogram(x, 5, (-1, 4))[0] / COUNT, 0.2, atol=0.01)


def test_each_seed_has_its_own_numbers():
    seeds = [0.25, 0.5, -0.5, 0.5]
    samples = [draw("RandomUniform", shape=[8], seed=seed)[0].tobytes() for seed in seeds]
    assert len(set(samples)) == 3
    assert samples[1] == samples[3]


def test_without_a_seed_nodes_and_runs_differ():
    nodes = [helper.make_node("RandomNormal", [], [name], shape=[8]) for name in "ab"]
    model = ferrule.compile(make_model(nodes, {}, "ab"))
    assert len({x.tobytes() for _ in range(2) for x in model.run({}).values()}) == 4


def test_bernoulli():
    chances = np.tile(np.float32([0, 0.2, 0.9, 1]), (COUNT, 1))
    (x,) = draw("Bernoulli", chances, dtype=TensorProto.BOOL, seed=4.0)
    assert x.dtype == bool
    assert not x[:, 0].any()
    assert x[:, 3].all()
    np.testing.assert_allclose(x.mean(0), chances[0], atol=0.01)


def test_multinomial():
    chances = np.array([[0, 0.7, 0, 0.3, 0], [0.1, 0.2, 0.3, 0.15, 0.25]])
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log(chances) + 800)
    (x,) = draw("Multinomial", logits, sample_size=COUNT, dtype=TensorProto.INT64, seed=5.0)
    assert x.dtype == np.int64
    assert set(x[0]) == {1, 3}
    np.testing.assert_allclose(
        [np.bincount(row, minlength=5) / COUNT for row in x], chances, atol=0.013
    )


def test_dropout_does_nothing_in_inference():
    x = noise(3, 4)
    check("Dropout", x, ratio=0.3, opset=7, outputs=2, oracle=[x, np.ones_like(x)])
    check("Dropout", x, ratio=0.3, opset=10, outputs=2, oracle=[x, np.ones(x.shape, bool)])
    for mode in (None, Const(False), np.False_):
        check("Dropout", x, np.float32(0.3), mode, outputs=2)


@pytest.mark.parametrize("mode", [Const(True), np.True_])
@pytest.mark.parametrize(("ratio", "kept"), [(None, 0.5), (np.float32(0.2), 0.8)])
def test_dropout_in_training(ratio, kept, mode):
    x = noise(COUNT)
    y, mask = draw("Dropout", x, ratio, mode, seed=6, outputs=2)
    assert mask.mean() == pytest.approx(kept, abs=0.013)
    np.testing.assert_allclose(y, x * mask / kept, rtol=1e-6)
