"""Tiny language models, and checks of a decoder that suit every target."""

import numpy as np
from numpy.testing import assert_allclose

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, INT64, Symbol, TensorType, evaluate
from runtime.state_cases import BATCH, LENGTH, PAST, graph_of
from samples.sample import noise

VOCABULARY, WIDTH, HEADS, CONTEXT = 50, 16, 2, 200
TEXT = np.random.default_rng(0).integers(0, VOCABULARY, CONTEXT).tolist()


def _weights(*shape, seed):
    return ops.constant(noise(*shape, seed=seed) / np.float32(np.sqrt(shape[0])))


def _layer(x, positions, past_keys, past_values, seed):
    batch, length, _ = x.shape
    normal = ops.layer_norm(x, epsilon=1e-5, center=False)
    query, key, value = (
        ops.transpose(
            ops.reshape(
                ops.matmul(normal, _weights(WIDTH, WIDTH, seed=seed + n)),
                (batch, length, HEADS, WIDTH // HEADS),
            ),
            (0, 2, 1, 3),
        )
        for n in range(3)
    )
    keys, values = ops.concat([past_keys, key], 2), ops.concat([past_values, value], 2)
    seen = ops.positions((keys.shape[2],), 0) <= ops.reshape(positions, (batch, 1, length, 1))
    bias = ops.where(seen, ops.constant(0, FLOAT32), -np.inf)
    mixed = ops.transpose(ops.attention(query, keys, values, bias, scale=0.5), (0, 2, 1, 3))
    x += ops.matmul(ops.reshape(mixed, x.shape), _weights(WIDTH, WIDTH, seed=seed + 3))
    hidden = ops.tanh(ops.matmul(x, _weights(WIDTH, 24, seed=seed + 4)))
    return x + ops.matmul(hidden, _weights(24, WIDTH, seed=seed + 5)), keys, values


def transformer(*, dtype=INT64, batch=BATCH, length=LENGTH, **metadata):
    """Two layers, with the ports that exporters give them."""
    names = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]

    def step(tokens, mask, positions, *past):
        x = ops.gather(ops.constant(noise(VOCABULARY, WIDTH)), tokens)
        x += ops.gather(ops.constant(noise(CONTEXT, WIDTH, seed=1)), positions)
        counted = ops.cast(ops.reduce("sum", mask, [1], keepdims=True), INT64)
        is_right = ops.equal(counted, ops.from_dims([past[0].shape[2] + length]))
        x *= ops.reshape(ops.cast(is_right, FLOAT32), (batch, 1, 1))
        present = []
        for layer in range(2):
            x, *cache = _layer(x, ops.cast(positions, INT64), *past[2 * layer :][:2], 10 * layer)
            present += cache
        x = ops.layer_norm(x, epsilon=1e-5)
        logits = ops.matmul(x, _weights(WIDTH, VOCABULARY, seed=2)) * 3
        return {"logits": logits} | {f"present.{n}": x for n, x in zip(names, present, strict=True)}

    graph = graph_of(
        step,
        input_ids=TensorType(np.dtype(dtype), (batch, length)),
        attention_mask=TensorType(np.dtype(dtype), (batch, Symbol("total"))),
        position_ids=TensorType(np.dtype(dtype), (batch, length)),
        **{f"past_key_values.{name}": (batch, HEADS, PAST, WIDTH // HEADS) for name in names},
    )
    graph.metadata |= {"context_length": str(CONTEXT), **metadata}
    return graph


def summing():
    """Its state is a running sum, so it cannot go back."""

    def step(tokens, before):
        x = ops.gather(ops.constant(noise(VOCABULARY, WIDTH)), tokens)
        sums = ops.cumulative("sum", x, 1) + before
        logits = ops.matmul(ops.sin(sums), _weights(WIDTH, VOCABULARY, seed=2))
        return {"logits": logits, "present": before + ops.reduce("sum", x, [1], keepdims=True)}

    return graph_of(step, input_ids=TensorType(INT64, (1, LENGTH)), past=(1, 1, WIDTH))


def scores_of(graph, text):
    """The reference's scores after each token, from one call with no cache."""
    count = len(text)
    given = {
        "input_ids": [text],
        "attention_mask": np.ones((1, count)),
        "position_ids": [range(count)],
    }
    feeds = {}
    for name, x in graph.inputs.items():
        blank = np.zeros(
            [{BATCH: 1, PAST: 0}.get(size, size) for size in x.shape] if "past" in name else ()
        )
        feeds[name] = np.asarray(given.get(name, blank), x.dtype)
    return evaluate(graph, feeds)["logits"][0]


def assert_scores(actual, expected):
    assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)


def check_feeds_and_rewinds(**options):
    graph = transformer()
    expected = scores_of(graph, TEXT)
    decoder = ferrule.Decoder(ferrule.compile(graph, state="auto", **options))
    for keep, end in [(0, 7), (7, 8), (8, 60), (30, 31), (5, 90), (0, 3)]:
        decoder.feed([TEXT[-1]] * 2)
        decoder.rewind(keep)
        twin = decoder.fork()
        assert_scores(decoder.feed(TEXT[keep:end]), expected[end - 1])
        assert_scores(twin.feed(TEXT[keep : keep + 1]), expected[keep])
        assert decoder.tokens == TEXT[:end]
