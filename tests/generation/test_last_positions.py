"""Only the wanted positions are computed, and only where no other row bears on them."""

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import INT64, Symbol, TensorType, evaluate
from ferrule.runtime.model import program_of
from ferrule.runtime.session import last_scores
from generation.language_models import TEXT, assert_scores, scores_of, transformer
from runtime.state_cases import LENGTH, graph_of
from samples.sample import noise, weights

WANTED = Symbol("wanted")
CODES = np.random.default_rng(0).integers(0, 256, (6, 16), np.uint8)


def shortened_kernels(model):
    calls = [call for segment in program_of(model).segments for call in segment.calls]
    sizes = [ferrule.ir.dims.symbols_in(call.results[0].shape) for call in calls]
    return [call.site.label for call, used in zip(calls, sizes, strict=True) if WANTED in used]


def test_the_products_of_the_last_queries_and_after_them_are_shortened():
    model = ferrule.compile(transformer(), state="auto")
    assert sum("matmul" in label for label in shortened_kernels(model)) == 5
    texts = np.reshape(TEXT[:14], (2, 7))
    feeds = {"attention_mask": np.ones((2, 7), int), "position_ids": [range(7)] * 2}
    expected = np.stack([scores_of(transformer(), text) for text in texts])
    assert_scores(model.session()(texts, **{k: np.array(v) for k, v in feeds.items()}), expected)


def turned(x):
    return ops.transpose(x, (0, 2, 1))


def flattened(x):
    return ops.reshape(ops.tanh(ops.reshape(x, (LENGTH, 4, 8))), x.shape)


def gated(x):
    return ops.concat([ops.narrow(x, 2, 0, 16) * ops.narrow(x, 2, 16, 16), x], 2)


def packed(x):
    return ops.packed_matmul(x, ops.constant(CODES), weights(6, 1), bits=4, block=32)


ROW_WISE = {
    "softmax": ops.softmax,
    "mean": lambda x: x - ops.reduce("max", x, [2], keepdims=True),
    "transposed": lambda x: turned(ops.softmax(turned(x), 1)),
    "flattened": flattened,
    "gated": gated,
    "packed": packed,
    "position": lambda x: x + ops.cast(ops.positions((LENGTH, 1), 0), x.dtype),
}
ACROSS_ROWS = {
    "softmax": lambda x: ops.softmax(x, 1),
    "mean": lambda x: x - ops.reduce("max", x, [1], keepdims=True),
    "norm": lambda x: turned(ops.layer_norm(turned(x), epsilon=1e-3)),
    "product": lambda x: ops.matmul(ops.matmul(x, turned(x)), x),
    "columns": lambda x: turned(ops.matmul(weights(32, 32), turned(x))),
    "shuffled": lambda x: turned(ops.reshape(x, (1, 32, LENGTH))),
    "reversed": lambda x: x * ops.narrow(x, 1, LENGTH - 1, LENGTH, -1),
    "doubled": lambda x: ops.concat([x * 2, x], 1),
    "running": lambda x: ops.cumulative("sum", x, 1),
}


@pytest.mark.parametrize(
    ("head", "is_row_wise"),
    [
        pytest.param(head, kind is ROW_WISE, id=name)
        for kind in (ROW_WISE, ACROSS_ROWS)
        for name, head in kind.items()
    ],
)
def test_heads_give_the_last_rows_of_the_whole(head, is_row_wise):
    def step(tokens, past):
        x = ops.matmul(ops.gather(weights(50, 5), tokens), weights(5, 32)) + past
        return {"logits": head(x), "present": past + 1}

    graph = graph_of(step, input_ids=TensorType(INT64, (1, LENGTH)), past=(32,))
    model, feeds = ferrule.compile(graph, state="auto"), {"input_ids": np.array([TEXT[:9]])}
    expected = evaluate(graph, feeds | {"past": noise(32) * 0})["logits"]
    assert any("matmul" in label for label in shortened_kernels(model)) or not is_row_wise
    assert_scores(model.session().run(feeds)["logits"], expected)
    for count in (1, 4):
        assert_scores(last_scores(model.session(), feeds, count), expected[0, -count:])


@pytest.mark.parametrize("shared", ["hidden", "logits"])
def test_another_output_keeps_all_its_rows(shared):
    def step(tokens, past):
        values = {"hidden": (x := ops.gather(weights(50, 4), tokens) + past), "logits": ops.tanh(x)}
        return {"logits": values["logits"], "other": values[shared], "present": past + 1}

    graph = graph_of(step, input_ids=TensorType(INT64, (1, LENGTH)), past=(4,))
    session = ferrule.compile(graph, state="auto").session()
    results = session._advance({"input_ids": [TEXT[:5]]}, None, 2)[0]
    assert [result.shape[1] for result in results] == [2, 5]
