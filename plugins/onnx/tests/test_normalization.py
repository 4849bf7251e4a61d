import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from ferrule.testing import noise
from harness import Const, check, run_onnx_reference, run_ort, single_node


def lopsided(*shape, dtype=np.float32):
    """Values whose mean is not 0 and whose variance is not 1."""
    return (3 * noise(*shape) + 2).astype(dtype)


def statistics(*shape):
    """A scale, a bias, a mean and a variance."""
    scale, bias, mean, deviation = (noise(*shape, seed=seed) for seed in range(4))
    return scale, bias, mean, deviation**2 + np.float32(0.1)


@pytest.mark.parametrize("opset", [7, 9, 14, 15])
@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 3, 3), (2, 3, 4, 5, 2)])
def test_batch_normalization(shape, opset):
    operands = map(Const, statistics(3))
    check("BatchNormalization", lopsided(*shape), *operands, epsilon=0.3, momentum=0.5, opset=opset)


def test_batch_normalization_of_each_activation():
    check("BatchNormalization", lopsided(2, 3, 4, 5), *statistics(3, 4, 5), spatial=0, opset=7)


def test_spatial_bn_is_batch_normalization():
    operands = lopsided(2, 3, 4, 5), *statistics(3)
    expected = run_ort(*single_node("BatchNormalization", *operands, epsilon=0.2))
    check("SpatialBN", *operands, epsilon=0.2, is_test=1, opset=6, oracle=expected)


def test_batch_normalization_in_training():
    operands = lopsided(2, 3, 4, 5), *statistics(3)
    check("BatchNormalization", *operands, training_mode=1, momentum=0.7, epsilon=0.1, outputs=3)


def test_the_old_training_mode_is_refused():
    model, _ = single_node("BatchNormalization", lopsided(2, 3), *statistics(3), outputs=5, opset=9)
    with pytest.raises(ferrule.UnsupportedError, match="training"):
        ferrule.import_model(model)


def test_statistics_must_fit_the_channels():
    model, _ = single_node("BatchNormalization", lopsided(2, 3, 4), *statistics(1))
    with pytest.raises(ferrule.ModelError, match=r"statistics of shape \(1\)"):
        ferrule.import_model(model)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("outputs", [1, 3])
def test_layer_normalization(axis, outputs):
    x = lopsided(2, 3, 5)
    scale, bias, *_ = statistics(*x.shape[axis:])
    check("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.2, outputs=outputs)


@pytest.mark.parametrize("shape", [(1,), (3, 1), (2, 1, 5)])
def test_layer_normalization_broadcasts_its_scale(shape):
    check("LayerNormalization", lopsided(2, 3, 5), noise(*shape), axis=1, oracle=run_onnx_reference)


@pytest.mark.parametrize(
    ("stash_type", "stash"), [(TensorProto.FLOAT, np.float32), (TensorProto.DOUBLE, np.float64)]
)
def test_statistics_have_the_stash_type(stash_type, stash):
    x = np.array([[1000, -600, 200, 600]], np.float16)  # its squares overflow float16
    mean, inverse = np.array([[300]], stash), np.array([[350_000**-0.5]], stash)
    expected = [((x - mean) * inverse).astype(np.float16), mean, inverse]
    scale = np.ones(4, np.float16)
    check("LayerNormalization", x, scale, outputs=3, stash_type=stash_type, oracle=expected)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_rms_normalization(axis):
    x = lopsided(2, 3, 5)
    check("RMSNormalization", x, noise(*x.shape[axis:]), axis=axis, epsilon=0.2, opset=23)


def test_rms_normalization_has_the_type_of_its_scale():
    x, scale = lopsided(2, 5, dtype=np.float16), noise(5)
    wide = x.astype(np.float32)
    expected = wide / np.sqrt((wide**2).mean(1, keepdims=True) + np.float32(1e-5)) * scale
    check("RMSNormalization", x, scale, opset=23, oracle=[expected])


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 3, 3), (2, 3, 4, 5, 2)])
def test_instance_normalization(shape):
    check("InstanceNormalization", lopsided(*shape), *statistics(3)[:2], epsilon=0.2)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("opset", [18, 21])
def test_group_normalization(groups, opset):
    x, (scale, bias, *_) = lopsided(2, 6, 4, 5), statistics(6 if opset == 21 else groups)
    rows = x.reshape(2, groups, -1)
    standard = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 0.25)
    expected = standard.reshape(2, len(scale), -1) * scale[:, None] + bias[:, None]
    attributes = {"num_groups": groups, "epsilon": 0.25, "opset": opset}
    check("GroupNormalization", x, scale, bias, oracle=[expected.reshape(x.shape)], **attributes)


def test_groups_must_divide_the_channels():
    model, _ = single_node("GroupNormalization", noise(1, 6, 2), noise(6), noise(6), num_groups=4)
    with pytest.raises(ferrule.ModelError, match="6 channels do not fall into 4"):
        ferrule.import_model(model)


@pytest.mark.parametrize("size", [1, 3, 9])
def test_lrn(size):
    check("LRN", lopsided(2, 6, 3, 4), size=size, alpha=0.3, beta=0.6, bias=1.5)


def test_lrn_of_even_size_reaches_further_ahead():
    x = np.array([[[1], [2], [3]]], np.float32)
    expected = x / np.array([[[1 + 5], [1 + 13], [1 + 9]]], np.float32)
    check("LRN", x, size=2, alpha=2.0, beta=1.0, oracle=[expected])


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("p", [1, 2])
def test_lp_normalization(p, axis):
    x = noise(3, 4)
    x[1], x[:, 2] = 0, 0
    check("LpNormalization", x, p=p, axis=axis)


@pytest.mark.parametrize("attributes", [{}, {"axes": [1, 3]}, {"axes": [0]}])
def test_mean_variance_normalization(attributes):
    check("MeanVarianceNormalization", lopsided(5, 3, 4, 2), opset=13, **attributes)


def test_mean_variance_normalization_adds_epsilon_after_the_root():
    x = np.array([1, 5], np.float32)
    expected = np.array([-0.4, 0.4], np.float32)
    check("MeanVarianceNormalization", x, axes=[-1], epsilon=3.0, opset=29, oracle=[expected])
