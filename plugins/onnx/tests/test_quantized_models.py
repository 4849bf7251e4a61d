"""Whole networks, quantised by ONNX Runtime's tools and by Ferrule."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import ferrule
from ferrule.passes import optimize
from ferrule.testing import noise
from harness import Const, check, parse_model, run_ort, single_node

PRODUCTS = {"conv", "matmul", "integer_conv", "integer_matmul", "packed_matmul"}

CONVOLUTIONS = """
    net (float[batch, 3, 12, 10] x) => (float[batch, 5] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        stem = Conv <pads = [1, 1, 1, 1]> (x, w0, b0)
        rectified = Relu(stem)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (rectified)
        padded = Pad(pooled, pads)
        depthwise = Conv <group = 8> (padded, w1, b0)
        sum = Add(depthwise, pooled)
        gate = Sigmoid(sum)
        gated = Mul(sum, gate)
        joined = Concat <axis = 1> (gated, pooled)
        smooth = AveragePool <kernel_shape = [3, 3]> (joined)
        mixed = Conv(smooth, w2)
        mean = GlobalAveragePool(mixed)
        flat = Flatten(mean)
        y = Gemm <transB = 1> (flat, w3, b3)
    }
"""
ATTENTION = """
    net (float[batch, 7, 16] x) => (float[batch, 7, 16] y) {
        projected = MatMul(x, w0)
        queries = Add(projected, b0)
        keys = Transpose <perm = [0, 2, 1]> (x)
        scores = MatMul(queries, keys)
        shares = Softmax(scores)
        mixed = MatMul(shares, x)
        y = MatMul(mixed, w1)
    }
"""
NETWORKS = {
    "convolutions": (
        CONVOLUTIONS,
        (3, 12, 10),
        {"w0": (8, 3, 3, 3), "w1": (8, 1, 3, 3), "w2": (6, 16, 1, 1), "w3": (5, 6)}
        | {"b0": (8,), "b3": (5,)},
    ),
    "attention": (ATTENTION, (7, 16), {"w0": (16, 16), "w1": (16, 16), "b0": (16,)}),
}


def with_weights(text, shapes):
    model = parse_model(text)
    for seed, (name, shape) in enumerate(shapes.items()):
        model.graph.initializer.append(numpy_helper.from_array(noise(*shape, seed=seed) / 5, name))
    return model


def network(name):
    text, shape, weights = NETWORKS[name]
    return with_weights(text, weights), {"x": noise(8, *shape)}


def products(source):
    """How many of each kind of product are left in a compiled model."""
    graph = ferrule.import_model(source)
    optimize(graph, 2)
    return Counter(node.op.name for node in graph.body.walk() if node.op.name in PRODUCTS)


def assert_matches(path, original, feeds):
    """The two runtimes may settle a near tie differently, which costs far less than quantising."""
    (expected,), (exact,) = run_ort(onnx.load(path), feeds), run_ort(original, feeds)
    difference = ferrule.compile(path)(**feeds) - expected
    assert np.linalg.norm(difference) < np.linalg.norm(exact - expected) / 5


# Weights take 7 bits: without VNNI, ONNX Runtime's sums of pairs saturate beyond that.
@pytest.mark.parametrize(("per_channel", "activations"), [(True, "QUInt8"), (False, "QInt8")])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("convolutions", {"integer_conv": 3, "integer_matmul": 1}),
        ("attention", {"integer_matmul": 4}),
    ],
)
def test_static_forms_leave_no_float_product(
    name, expected, form, per_channel, activations, tmp_path
):
    (model, feeds), path = network(name), tmp_path / "model.onnx"
    samples = iter([feeds])
    onnx.save(model, tmp_path / "original.onnx")
    quantization.quantize_static(
        tmp_path / "original.onnx",
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,
    )
    assert products(path) == expected
    assert_matches(path, model, feeds)


@pytest.mark.parametrize(
    ("name", "weights", "expected"),
    [
        ("convolutions", "QUInt8", {"integer_conv": 3, "integer_matmul": 1}),
        ("attention", "QInt8", {"integer_matmul": 2}),
    ],
)
def test_the_dynamic_form_leaves_no_float_weights(name, weights, expected, tmp_path):
    (model, feeds), path = network(name), tmp_path / "model.onnx"
    onnx.save(model, tmp_path / "original.onnx")
    quantization.quantize_dynamic(
        tmp_path / "original.onnx",
        path,
        weight_type=quantization.QuantType[weights],
        per_channel=True,
        reduce_range=True,
    )
    assert products(path) == expected
    assert_matches(path, model, feeds)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamic_lstm(per_channel, tmp_path):
    """ONNX Runtime may share out a batch among threads, each with a range of its own."""
    text = """
        net (float[steps, 1, 6] x, float[2, 1, 5] h) => (float[steps, 2, 1, 5] y) {
            y = LSTM <direction = "bidirectional", hidden_size = 5> (x, w, r, b, , h)
        }
    """
    model = with_weights(text, {"w": (2, 20, 6), "r": (2, 20, 5), "b": (2, 40)})
    onnx.save(model, tmp_path / "original.onnx")
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(
        tmp_path / "original.onnx", path, per_channel=per_channel, reduce_range=True
    )
    assert products(path) == {"integer_matmul": 4}
    assert_matches(path, model, {"x": noise(9, 1, 6), "h": noise(2, 1, 5)})


def packed(*shape):
    return np.random.default_rng(shape).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(4, None), (4, packed(5, 2)), (4, noise(5, 3) + 8), (8, None), (8, packed(5, 3))],
)
def test_weights_in_blocks_stay_packed(bits, zeros):
    weights = Const(packed(5, 3, 2 * bits)), Const(noise(5, 3) / 2**bits)
    operands = noise(2, 3, 40), *weights, None if zeros is None else Const(zeros), None, noise(5)
    node = {"domain": "com.microsoft", "K": 40, "N": 5, "bits": bits, "block_size": 16}
    check("MatMulNBits", *operands, free={"in0": [None, None, 40]}, **node)
    assert products(single_node("MatMulNBits", *operands, **node)[0]) == {"packed_matmul": 1}


def test_rows_of_weights_may_name_their_blocks():
    blocks = Const(np.random.default_rng(0).permutation(48) // 16, np.int32)
    operands = noise(3, 48), Const(packed(5, 3, 8)), Const(noise(5, 3) / 16), None
    node = {"domain": "com.microsoft", "K": 48, "N": 5, "block_size": 16}
    check("MatMulNBits", *operands, blocks, free={}, **node)


@pytest.mark.parametrize("zeros", [None, Const(packed(6, 2))])
def test_rows_of_a_table_in_blocks(zeros):
    operands = Const(packed(6, 24)), np.array([[5, 0], [-1, 2]]), Const(noise(6, 3)), zeros
    node = {"domain": "com.microsoft", "block_size": 16, "free": {"in1": [None, None]}}
    check("GatherBlockQuantized", *operands, **node)


def test_embeddings_in_codes():
    ids, segments = np.int32([[8, 0, 3], [1, 1, 6]]), np.int32([[0, 1, 1], [1, 0, 0]])
    tensors = [Const(packed(*shape)) for shape in [(9, 7), (5, 7), (2, 7), (7,), (7,)]]
    scales = [Const(scale, np.float32) for scale in (0.01, 0.02, 0.03, 0.004, 0.005)]
    zeros = [Const(zero, np.uint8) for zero in (128, 100, 3, 50, 200)]
    operands = ids, segments, *tensors, np.int32([[1, 0, 0], [1, 1, 1]]), *scales, *zeros
    check("QEmbedLayerNormalization", *operands, domain="com.microsoft", epsilon=0.3, outputs=2)


@pytest.mark.parametrize("mode", ["dynamic", "static"])
@pytest.mark.parametrize("name", NETWORKS)
def test_ferrule_reports_its_error_against_the_source(name, mode):
    source, feeds = network(name)
    model, (exact,) = ferrule.quantize(source, feeds, mode=mode), run_ort(source, feeds)
    error = np.linalg.norm(model(**feeds) - exact) / np.linalg.norm(exact)
    assert model.accuracy.outputs["y"] == pytest.approx(error, rel=1e-3)
    assert error < 0.03


SENTENCES = """
    Yes.
    Where did I leave my keys?
    The bakery on the corner sells out of rye bread by nine.
    A compiler fuses a network's layers to cut its latency.
    Rain is expected over the hills this weekend, with gusts of up to 90 km/h.
    Please reset my password; the link in your last e-mail has expired.
    The central bank left interest rates unchanged at 4.25% for a third month.
    Mitochondria turn sugar and oxygen into the energy that a cell runs on.
    I can't believe how bad that film was, honestly the worst two hours of my year!
    Preheat the oven, then fold the egg whites gently into the batter.
    The goalkeeper saved two penalties and her team reached the final.
    TypeError: unsupported operand type(s) for +: 'int' and 'NoneType'
    cheap flights lisbon to oslo march
    The tenant shall give the landlord no less than sixty days' written notice.
    Le train de nuit pour Vienne part du quai numéro sept.
    When the ferry finally reached the island, long after dark and with half of its passengers
        asleep on their luggage, the only light in the harbour came from a small café whose owner
        had kept the soup warm because she had seen the storm coming since noon.
"""


@pytest.mark.pretrained
def test_minilm_keeps_its_embeddings_in_a_quarter_of_the_size(tmp_path):
    from huggingface_hub import hf_hub_download  # noqa: PLC0415 (only this session has them)
    from tokenizers import Padding, Tokenizer  # noqa: PLC0415

    path, vocabulary = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name)
        for name in ("onnx/model.onnx", "tokenizer.json")
    )
    texts = SENTENCES.replace("\n        ", " ").strip().splitlines()
    encoded = Tokenizer.from_file(vocabulary).compile().encode_batch(texts, padding=Padding())
    ids, mask = (np.array([getattr(x, key) for x in encoded]) for key in ("ids", "attention_mask"))
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def embeddings(vectors):
        sums = (vectors * mask[..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    ferrule.quantize(path).save(file := tmp_path / "minilm.ferrule")
    (expected,) = run_ort(onnx.load(path), feeds)
    cosines = (embeddings(ferrule.load(file)(**feeds)) * embeddings(expected)).sum(1)
    sizes = file.stat().st_size, Path(path).stat().st_size
    print(f"cosine: least {cosines.min():.4f}, mean {cosines.mean():.4f}; bytes: {sizes}")
    assert cosines.min() >= 0.99
    assert sizes[0] < 0.26 * sizes[1]
    assert products(file) == {"integer_matmul": 36}
