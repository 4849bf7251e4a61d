"""What lowering makes of a graph: which kernels run, and that sizes are evaluated rightly."""

import itertools

import numpy as np
import pytest

import ferrule
from ferrule import _native, ops
from ferrule.ir import UNKNOWN, Builder, TensorType, dims, evaluate
from ferrule.runtime.session import watched_step
from ferrule.targets.cpu import machine
from samples.sample import Fixed, Sample, assert_close, noise, weights


def kernels(build, x, opt_level=2):
    """The kernels that a run launches, when the first size of its input is free."""
    with Builder() as builder:
        builder.output("y", build(builder.input("x", TensorType(x.dtype, (UNKNOWN, *x.shape[1:])))))
    model, timings = ferrule.compile(builder.graph, opt_level=opt_level), []
    watched_step(model.session(), {"x": x}, timings)
    return [model._program.sites[site].label for site, *_ in timings]


def residual_block(x):
    def layer(x, size):
        return ops.conv(x, weights(16, 16, size, size), weights(16), padding="same_upper")

    x = ops.pool("max", x, (2, 2))
    return ops.mean(ops.relu(layer(ops.relu(layer(x, 3)), 3) + layer(x, 1)), [2, 3])


def test_channels_stay_last_and_epilogues_fuse():
    assert kernels(residual_block, noise(2, 16, 5, 5)) == [
        "copy",
        "pool",
        "conv",
        "conv",
        "conv",
        "reduce",
        "elementwise",
    ]
    assert kernels(residual_block, noise(2, 16, 5, 5), opt_level=0).count("elementwise") == 7


def test_the_transposes_around_attention_are_strides():
    def layer(x):
        projected = ops.reshape(ops.matmul(x, weights(16, 48)), [x.shape[0], 7, 6, 8])
        heads = ops.split(ops.transpose(projected, [0, 2, 1, 3]), [2, 2, 2], 1)
        merged = ops.reshape(ops.transpose(ops.attention(*heads, scale=0.3), [0, 2, 1, 3]), x.shape)
        return ops.layer_norm(
            ops.matmul(merged, weights(16, 16)) + x, weights(16), weights(16, seed=2), epsilon=1e-5
        )

    assert kernels(layer, noise(2, 7, 16)) == ["matmul", "attention", "matmul", "layer_norm"]


def test_the_runtime_evaluates_sizes_as_python_does():
    def formulas(a, b):
        both = [
            dims.floordiv,
            dims.mod,
            dims.truncdiv,
            dims.minimum,
            dims.maximum,
            dims.less,
            dims.equal,
        ]
        return [3 * a * b - a + 7, dims.select(a, b, -b), *(function(a, b) for function in both)]

    graph, _ = Sample(
        "", lambda x: ops.from_dims(formulas(*ops.to_dims(x))), Fixed(np.zeros(2, int))
    ).graph()
    model = ferrule.compile(graph)
    for pair in itertools.product(range(-5, 6), [-3, -1, 1, 2, 5]):
        assert model(pair).tolist() == formulas(*pair)


def test_the_environment_caps_the_instruction_set(monkeypatch):
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    assert machine.loader().microkernel("float32") == "f32_baseline"
    assert machine.loader().routines == "baseline"
    monkeypatch.setenv("FERRULE_ISA", "avx512")
    assert machine.loader().microkernel("uint8") in [
        f"int8_{name}" for name in _native.instruction_sets()
    ]
    monkeypatch.setenv("FERRULE_ISA", "sse9")
    with pytest.raises(ferrule.InputError, match="one of baseline, neon_dot, neon_bf16, avx2, "):
        machine.loader()


def growing_list(x):
    parts = [x]
    for _ in range(3):
        joined = ops.concat(parts, 1)
        parts.append(ops.tanh(ops.matmul(joined, weights(joined.shape[1], 2))))
    return ops.concat(parts, 1)


def test_a_list_that_grows_is_written_once():
    assert kernels(growing_list, noise(4, 3)).count("copy") == 4


def test_convolutions_write_straight_into_their_concatenation():
    def fire(x):
        x = ops.conv(x, weights(16, 16, 1, 1))
        branches = [ops.conv(x, weights(24, 16, n, n), padding="same_upper") for n in (1, 3)]
        return ops.pool("max", ops.concat([*map(ops.relu, branches)], 1), (2, 2))

    assert kernels(fire, noise(2, 16, 9, 9)) == ["copy", "conv", "conv", "conv", "pool", "copy"]


def test_a_part_is_in_place_even_if_a_convolution_reads_it():
    def ghost(x):
        primary = ops.relu(ops.conv(ops.conv(x, weights(17, 17, 1, 1)), weights(19, 17, 1, 1)))
        cheap = ops.conv(primary, weights(19, 1, 3, 3), groups=19, padding="same_upper")
        return ops.pool("max", ops.concat([primary, ops.tanh(cheap)], 1), (2, 2))

    x = noise(2, 17, 9, 23)
    assert kernels(ghost, x) == ["copy", "conv", "conv", "depthwise", "pool", "copy"]
    graph, feeds = Sample("", ghost, x).graph()
    assert_close([*ferrule.compile(graph).run(feeds).values()], [*evaluate(graph, feeds).values()])


@pytest.mark.parametrize("free", [False, True])
def test_concatenations_that_start_alike_keep_their_own_parts(free):
    def build(x, y):
        shortest = ops.concat([x, y], 1)
        forks = ops.concat([x, y, -x], 1), ops.concat([x, y, -y, x], 1)
        return shortest, *forks, ops.concat([x, y, -y], 1), ops.concat([x, y, x], 0)

    x, y = noise(4, 3), noise(4, 3, seed=1)
    with Builder() as builder:
        shape = (dims.Symbol("rows") if free else 4, 3)
        inputs = [builder.input(name, TensorType(x.dtype, shape)) for name in "xy"]
        for index, value in enumerate(build(*inputs)):
            builder.output(str(index), value)
    expected = [np.hstack(parts) for parts in ([x, y], [x, y, -x], [x, y, -y, x], [x, y, -y])]
    np.testing.assert_equal(
        list(ferrule.compile(builder.graph)(x, y)), [*expected, np.vstack([x, y, x])]
    )
