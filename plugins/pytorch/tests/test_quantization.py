import subprocess
import sys
from collections import Counter

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch.nn import functional

import ferrule
from ferrule.passes import optimize
from harness import Function, check, noise

Q = torch.ops.quantized_decomposed
INT8 = -128, 127, torch.int8
EXACT = {"rtol": 0, "atol": 0}

# For a scale of 0.3 these are ties, which a product with its inverse and a division settle apart.
TIES = torch.cat([(torch.arange(-60, 60) + 0.5) * 0.3, torch.tensor([-1e9, 0, 1e9])]).view(3, 41)
NANS = TIES.index_fill(1, torch.arange(0, 41, 4), torch.nan)
SCALES, ZEROS = torch.tensor([0.3, 0.15, 0.7]), torch.tensor([3, -8, 0])


def products(function, *inputs):
    """How many of each kind of product are left in a compiled function."""
    graph = ferrule.import_model(torch.export.export(Function(function), inputs))
    optimize(graph, 2)
    names = (node.op.name for node in graph.body.walk())
    return Counter(name for name in names if name.endswith(("conv", "matmul")))


def test_rounding_per_tensor():
    def function(x, scale, zero):
        ends = torch.tensor(-20), torch.tensor(30), torch.int8
        results = [Q.quantize_per_tensor(x.half(), 0.3, 3, *INT8)]
        for overload, parameters in [
            ("default", (0.3, 3, *INT8)),
            ("default", (0.3, 101, 0, 127, torch.uint8)),
            ("default", (0.3, -5, -(2**15), 2**15 - 1, torch.int16)),
            ("default", (0.3, 0, -(2**30), 2**30, torch.int32)),
            ("tensor", (scale, zero, *INT8)),
            ("tensor2", (scale, zero, *ends)),
        ]:
            codes = getattr(Q.quantize_per_tensor, overload)(x, *parameters)
            results += [codes, getattr(Q.dequantize_per_tensor, overload)(codes, *parameters)]
        return results, Q.dequantize_per_tensor(results[0], 0.3, 3, *INT8, out_dtype=torch.half)

    assert ((TIES / 0.3).round() != (TIES * (1 / 0.3)).round()).any()
    check(function, TIES, SCALES[:1].double(), ZEROS[:1], free=True, **EXACT)


def test_rounding_per_channel_token_and_group():
    def function(x, scales, zeros):
        results = []
        for wide in (scales, scales.double()):
            rows = Q.quantize_per_channel(x, wide, zeros, 0, *INT8)
            columns = Q.quantize_per_channel(x.T[None], wide, zeros, 2, -7, 7, torch.int8)
            by_token = wide[:, None], zeros[:, None], *INT8
            tokens = Q.quantize_per_token(x, *by_token)
            results += [rows, columns, tokens, Q.dequantize_per_token(tokens, *by_token, x.dtype)]
            results += [Q.dequantize_per_channel(rows, wide, z, 0, *INT8) for z in (zeros, None)]
        by_group = scales[:, None] * scales[:2], zeros[:, None] - zeros[:2], *INT8, 20
        groups = Q.quantize_per_channel_group(x[:, :40], *by_group)
        return results, groups, Q.dequantize_per_channel_group(groups, *by_group, x.dtype)

    check(function, TIES, SCALES, ZEROS, **EXACT)


def test_a_nan_is_code_0_except_in_groups_where_it_is_an_error():
    def function(x):
        return (
            Q.quantize_per_tensor(x, 0.3, 3, *INT8),
            Q.quantize_per_channel(x, SCALES, ZEROS, 0, *INT8),
            Q.quantize_per_token(x, SCALES[:, None], ZEROS[:, None], *INT8),
        )

    def in_groups(x):
        return Q.quantize_per_channel_group(x, SCALES[:, None], ZEROS[:, None], *INT8, 41)

    check(function, NANS, **EXACT)
    model = ferrule.compile(in_groups, example=TIES)
    with pytest.raises(ferrule.InputError, match="NaN"):
        model(NANS)


def test_choosing_parameters():
    def function(x):
        choosers = Q.choose_qparams.tensor, Q.choose_qparams_symmetric.tensor
        ranges = (-128, 127, 1e-3, torch.int8), (0, 127, 1e-7, torch.uint8)
        return (
            [choose(x, *range_) for choose in choosers for range_ in ranges],
            Q.choose_qparams_per_token_asymmetric(x, torch.int8),
            [item.float() * 1 for item in Q.choose_qparams_per_token(x, torch.int8)],
        )

    x = noise(5, 9)
    others = [(x.abs()[:2] + 1,), (-x.abs(),), (x * 0,), (x / 100,)]
    check(function, x, free=True, others=others, **EXACT)


def test_fake_quantization():
    def function(x, scales, zeros):
        return (
            [
                torch.fake_quantize_per_tensor_affine(x, 0.3, *parameters)
                for parameters in [(3, 0, 255), (-1, -8, 7), (5, -999, 999), (1, 0, 2**17)]
            ],
            torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], -128, 127),
            torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -128, 127),
            torch.fake_quantize_per_channel_affine(x.T, scales, zeros + 0.25, 1, -20, 20),
            Q.fake_quant_per_channel(x, scales, zeros, 0, -128, 127),
        )

    others = [(NANS, SCALES, ZEROS.int())]
    check(function, TIES, SCALES, ZEROS.int(), others=others, **EXACT)


def exported(x, scale, zero):
    return Q.dequantize_per_tensor(Q.quantize_per_tensor(x, scale, zero, *INT8), scale, zero, *INT8)


def exported_weights(weights, scales):
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    codes = Q.quantize_per_channel(weights, scales.double(), zeros, 0, *INT8)
    return lambda: Q.dequantize_per_channel(codes, scales.double(), zeros, 0, *INT8)


def faked(x, scale, zero):
    return torch.fake_quantize_per_tensor_affine(x, scale, zero, -128, 127)


def faked_weights(weights, scales):
    zeros = torch.zeros(len(scales), dtype=torch.int32)
    return lambda: torch.fake_quantize_per_channel_affine(weights, scales, zeros, 0, -128, 127)


def channel_scales(weights):
    return weights, weights.flatten(1).abs().amax(1) / 127


@pytest.mark.parametrize(("q", "w"), [(exported, exported_weights), (faked, faked_weights)])
def test_a_static_network_leaves_no_float_product(q, w):
    shapes = (6, 3, 3, 3), (6, 1, 3, 3), (5, 6)
    stem, depthwise, head = (w(*channel_scales(noise(*shape) / 4)) for shape in shapes)
    bias = noise(6)

    def function(x):
        x = q(functional.conv2d(q(x, 0.0231, 4), stem(), bias).relu(), 0.0193, -128)
        x = q(functional.max_pool2d(x, 2), 0.0193, -128)
        y = q(functional.conv2d(x, depthwise(), padding=1, groups=6), 0.0417, -9)
        return functional.linear(q((x + y).mean((2, 3)), 0.0371, 2), head(), bias[:5])

    check(function, noise(2, 3, 8, 9), free=q is exported)  # PyTorch cannot free the others
    assert products(function, noise(2, 3, 8, 9)) == {"integer_conv": 2, "integer_matmul": 1}


def test_dynamic_and_weight_only_layers():
    weights = exported_weights(*channel_scales(noise(5, 32)))
    nibbles, scales = noise(5, 32, dtype=torch.int8).clamp(-8, 7), noise(5, 2) / 8

    def function(x):
        whole = *Q.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8), *INT8
        each = *Q.choose_qparams_per_token_asymmetric(x, torch.int8), *INT8
        inputs = (
            Q.dequantize_per_tensor.tensor(Q.quantize_per_tensor.tensor(x, *whole), *whole),
            Q.dequantize_per_token(Q.quantize_per_token(x, *each), *each, x.dtype),
        )
        groups = Q.dequantize_per_channel_group(
            nibbles, scales, None, -8, 7, torch.int8, 16, x.dtype
        )
        return [functional.linear(item, weights()) for item in inputs], functional.linear(x, groups)

    check(function, noise(2, 3, 32), free=True)
    assert products(function, noise(2, 3, 32)) == {"integer_matmul": 2, "packed_matmul": 1}


def test_a_saved_program_opens_in_a_new_process(tmp_path):
    function, source, saved = Function(lambda x: exported(x, 0.3, 3)), "m.pt2", "m.ferrule"
    torch.export.save(torch.export.export(function, (TIES,)), tmp_path / source)
    subprocess.run([sys.executable, "-m", "ferrule", "compile", source], cwd=tmp_path, check=True)
    (actual,) = ferrule.load(tmp_path / saved).run({"inputs_0": TIES}).values()
    assert actual.tolist() == function(TIES)[0].tolist()


def test_a_module_is_quantised_on_its_samples():
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(3, 8, 3), torch.nn.ReLU(), torch.nn.Linear(7, 4)
    module, x = torch.nn.Sequential(*layers).eval(), noise(16, 3, 9)
    model = ferrule.quantize(module, list(x.split(4)), mode="static", exclude=["2/*"])
    assert [name.partition("/")[0] for name in model.accuracy.layers] == ["0"]
    torch.testing.assert_close(model(x[:4]), module(x[:4]), rtol=0, atol=0.02)
