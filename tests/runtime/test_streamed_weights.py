"""What makes a product with few rows read less: narrow weights, tied tables and chosen experts."""

import pickle

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, INT64, UNKNOWN, Builder, Symbol, TensorType, as_dtype, evaluate
from ferrule.runtime.model import program_of
from ferrule.tools.kernels import kernels_of, weight_bytes
from samples.sample import assert_close, noise, small

DEPTH, COLUMNS, EXPERTS = 97, 379, 5  # panels of any width pad it little


def labels(model):
    return [kernel.site.label for kernel in kernels_of(program_of(model))]


def checked(graph, *feeds, atol=None, **options):
    """A model that agrees with the reference, as does its copy from what the kernels hold."""
    expected = [list(evaluate(graph, feed).values()) for feed in feeds]
    model = ferrule.compile(graph, **options)
    for one in (model, pickle.loads(pickle.dumps(model))):
        for feed, wanted in zip(feeds, expected, strict=True):
            assert_close(list(one.run(feed).values()), wanted, atol)
    return model


def product(weights):
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (UNKNOWN, len(weights))))
        builder.output("y", ops.relu(ops.matmul(x, ops.constant(weights)) + 0.25))
    return builder.graph


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_floats_that_fit_16_bits_are_held_so_and_give_the_same_sums(dtype, tmp_path):
    weights = noise(900, COLUMNS).astype(as_dtype(dtype)).astype(FLOAT32)
    spoiled = weights.copy()
    spoiled[-1, -1] = np.nextafter(spoiled[-1, -1], np.float32(9))
    narrow, wide = (ferrule.compile(product(w), opt_level=1) for w in (weights, spoiled))
    assert weight_bytes(program_of(narrow)) < 0.51 * weight_bytes(program_of(wide))
    for rows in (1, 2, 7, 24, 25):
        x = noise(rows, 900)
        np.testing.assert_array_equal(narrow(x)[:, :-1], wide(x)[:, :-1])
        assert_close(narrow(x), np.maximum(x @ weights + 0.25, 0), 1e-3)
    narrow.save(tmp_path / "m.ferrule")
    assert weights.tobytes() in (tmp_path / "m.ferrule").read_bytes()


def tied(table, other, dtype=FLOAT32):
    with Builder() as builder:
        ids = builder.input("ids", TensorType(INT64, (2, UNKNOWN)))
        rows = ops.gather(ops.constant(table, dtype), ids)
        scores = ops.matmul(rows, ops.constant(other.T.copy(), dtype))
        builder.outputs({"rows": rows, "scores": scores})
    return builder.graph


IDS = {"ids": np.array([[0, COLUMNS - 1, 64], [-1, 7, 7]])}


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("precision", [None, "bfloat16"])
@pytest.mark.parametrize(
    ("values", "dtype"), [("float32", "float32"), ("bfloat16", "float32"), ("bfloat16", "bfloat16")]
)
def test_a_tied_table_is_held_and_saved_once(values, dtype, precision, tmp_path):
    table = (noise(COLUMNS, DEPTH) / 8).astype(as_dtype(values)).astype(as_dtype(dtype))
    atol = 0.03 if precision or dtype == "bfloat16" else None
    model = checked(tied(table, table, dtype), IDS, precision=precision, atol=atol)
    np.testing.assert_array_equal(model.run(IDS)["rows"], table[IDS["ids"]])
    assert "gather_columns" in labels(model)
    assert weight_bytes(program_of(model)) < 1.1 * table.nbytes
    model.save(tmp_path / "m.ferrule")
    assert (tmp_path / "m.ferrule").stat().st_size < 1.1 * table.nbytes
    with pytest.raises(ferrule.InputError, match="out of range"):
        model(np.array([[0], [COLUMNS]]))


def test_a_table_that_differs_in_one_sign_is_not_tied():
    table = noise(COLUMNS, DEPTH)
    table[-1, -1] = 0
    other = table.copy()
    other[-1, -1] = -0.0
    assert "gather_columns" not in labels(checked(tied(table, other), IDS))


@pytest.mark.parametrize(("mode", "bits"), [("dynamic", 8), ("weights", 8), ("weights", 4)])
def test_a_tied_table_is_quantised_once(mode, bits, tmp_path):
    table = noise(4 * COLUMNS, 3 * DEPTH)
    model = ferrule.quantize(tied(table, table), IDS, mode=mode, bits=bits)
    model.save(tmp_path / "m.ferrule")
    assert (tmp_path / "m.ferrule").stat().st_size < 1.2 * table.size * bits / 8
    assert mode == "dynamic" or weight_bytes(program_of(model)) < 1.35 * table.size * bits / 8
    error = model.run(IDS)["rows"] - table[IDS["ids"]]
    assert 0 < np.sqrt(np.mean(error**2)) < 2.5 / 2**bits


def mixture(stack, rows=1, dtype=FLOAT32):
    tokens = Symbol("tokens")
    with Builder() as builder:
        x = builder.input("x", TensorType(as_dtype(dtype), (tokens, 1, rows, DEPTH)))
        chosen = builder.input("chosen", TensorType(INT64, (tokens, 2)))
        builder.output("y", ops.matmul(x, ops.gather(ops.constant(stack, dtype), chosen)))
    return builder.graph


def routed(tokens, rows=1, dtype=FLOAT32, low=-EXPERTS, high=EXPERTS - 1):
    x = noise(tokens, 1, rows, DEPTH).astype(as_dtype(dtype))
    return {"x": x, "chosen": small(tokens, 2, low=low, high=high)}


@pytest.mark.parametrize(("rows", "dtype"), [(1, "float32"), (3, "float32"), (1, "bfloat16")])
def test_chosen_experts_are_read_where_they_are(rows, dtype):
    feeds = [routed(tokens, rows, dtype) for tokens in (0, 1, 2, 17, 400)]
    feeds.append(routed(100, rows, dtype, low=3, high=4))
    graph = mixture(noise(EXPERTS, DEPTH, COLUMNS) / 10, rows, dtype)
    model = checked(graph, *feeds, atol=0.03 if dtype == "bfloat16" else None)
    written = [type_ for k in kernels_of(program_of(model)) for type_ in k.results]
    assert not any(type_.shape[-2:] == (DEPTH, COLUMNS) for type_ in written)
    with pytest.raises(ferrule.InputError, match="out of range"):
        model.run(routed(1, rows, dtype) | {"chosen": [[0, EXPERTS]]})


def test_experts_are_quantised_and_their_router_is_not():
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (UNKNOWN, DEPTH)))
        _, chosen = ops.top_k(ops.softmax(ops.matmul(x, ops.constant(noise(DEPTH, EXPERTS)))), 2)
        experts = ops.gather(ops.constant(noise(EXPERTS, DEPTH, COLUMNS)), chosen)
        builder.output("y", ops.matmul(ops.reshape(x, [x.shape[0], 1, 1, DEPTH]), experts))
    x = noise(90, DEPTH)
    expected = evaluate(builder.graph, {"x": x})["y"]
    model = ferrule.quantize(builder.graph, x, mode="weights")
    assert len(model.accuracy.layers) == 1
    assert labels(model).count("packed_matmul") == labels(model).count("matmul") == 1
    for count in (1, 90):
        assert_close(model(x[:count]), expected[:count], 0.5)


@pytest.mark.parametrize("bits", [None, 4])
def test_products_of_one_operand_are_merged_unless_they_have_epilogues(bits):
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (UNKNOWN, DEPTH)))
        q, k, v, gate = (
            ops.matmul(x, ops.constant(noise(DEPTH, 8 * seed, seed=seed))) for seed in range(1, 5)
        )
        builder.outputs({"q": q + ops.constant(noise(8)), "k": k, "v": v, "gate": ops.tanh(gate)})
    feeds = {"x": noise(3, DEPTH) / 10}
    if bits:
        model = ferrule.quantize(builder.graph, mode="weights", bits=bits)
        expected = list(evaluate(model._graph, feeds).values())
        assert_close(list(model.run(feeds).values()), expected, 0.03)
    else:
        model = checked(builder.graph, feeds)
    assert sum("matmul" in label for label in labels(model)) == 2
