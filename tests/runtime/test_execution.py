"""The executor: faults in data, random numbers and host kernels."""

import sys
from dataclasses import dataclass

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import Op
from runtime.scenarios import compiled
from samples.sample import Fixed, Sample, noise


@pytest.mark.parametrize(
    ("build", "operands", "message"),
    [
        (
            lambda a, b: a + b,
            [noise(2, 3), noise(4)],
            r"shapes \(2, 3\) and \(4\) do not broadcast",
        ),
        (ops.matmul, [noise(2, 3), noise(4, 2)], "cannot multiply matrices"),
        (ops.arange, np.array([-(2**63), 2**63 - 1, 2**62]), "too wide to count"),
        (lambda a, b: a / b, [np.ones(90_000, int), np.arange(90_000)[::-1]], "divided by zero"),
        (
            ops.gather,
            [noise(3), np.array([-(2**63)])],
            "index -9223372036854775808 is out of range",
        ),
        (
            lambda x, i: ops.scatter_elements(x, i, x, 0),
            [noise(1), np.array([1])],
            "index 1 is out of range",
        ),
        (
            lambda i: ops.wrap_index(i, 4, from_end=False),
            [np.array([-1])],
            "index -1 is out of range",
        ),
        (lambda n: ops.iota(ops.to_dim(n, signed=False)), [np.int64(-2)], "-2 cannot be a size"),
        (
            lambda n: ops.full(ops.to_dims(n), 0, "int8"),
            [Fixed(np.array([2**40, 2**40]))],
            "no tensor can have the shape",
        ),
        (
            lambda x, i: ops.sequence_at(ops.sequence([x]), i),
            [noise(1), np.int64(1)],
            "position 1 is out of range",
        ),
        (
            lambda x, y: ops.sequence_concat(ops.sequence([x, y]), 0),
            [noise(1, 2), noise(1, 3)],
            "cannot join the shapes",
        ),
    ],
)
def test_faults_in_data_are_input_errors(build, operands, message):
    graph, feeds = Sample("", build, *operands).graph(free=True)
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.compile(graph).run(feeds)


def test_running_out_of_memory_is_an_error():
    model = compiled(lambda n: ops.iota(ops.to_dim(n)), np.int64(0))
    with pytest.raises(ferrule.DeviceError, match="not enough memory"):
        model(2**44)
    assert model(2).tolist() == [0, 1]


def test_no_python_runs_between_the_start_and_end_of_a_run():
    def loop(count, x):
        return ops.for_loop(ops.to_dim(count), [x], lambda _, x: [ops.concat([ops.tanh(x), x], 0)])

    model, calls = compiled(loop, np.int64(0), noise(2)), []
    sys.setprofile(lambda _frame, event, _argument: calls.append(event))
    try:
        model(1, noise(2))
        once = len(calls)
        model(9, noise(2))
    finally:
        sys.setprofile(None)
    assert len(calls) <= 2 * once + 3  # the three are this test's own, for `len` and `setprofile`


def draws(x):
    return (
        ops.random("uniform", x.shape, "float32"),
        ops.random("uniform", x.shape, "float32"),
        ops.random("normal", x.shape, "float64"),
    )


def test_random_numbers_have_their_distribution_and_are_independent():
    model, x = compiled(draws, noise(1), seed=5), np.empty(100_000, np.float32)
    first, second, normal = model(x)
    assert 0 <= first.min() < first.max() < 1
    np.testing.assert_allclose(np.quantile(first, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.5, 0.8413]), [-2, 0, 1], atol=0.04)
    series = [first, np.roll(first, 1), second, normal, model(x)[0]]
    np.testing.assert_allclose(np.corrcoef(series), np.eye(5), atol=0.02)


def test_a_seed_makes_the_series_of_runs_repeat():
    def series(**options):
        model = compiled(draws, noise(1), **options)
        return [model(noise(9000))[2].tolist() for _ in range(2)]

    assert series(seed=1, threads=1) == series(seed=1, threads=2)
    assert series(seed=1) != series(seed=2)
    assert series() != series()


def test_each_iteration_draws_anew():
    def loop(x):
        def body(_, drawn):
            return [ops.sequence_insert(drawn, ops.random("uniform", x.shape, "float64", seed=3))]

        return ops.sequence_concat(*ops.for_loop(4, [ops.sequence()], body), 0)

    assert len(set(compiled(loop, noise(1))(noise(5)).tolist())) == 20


@dataclass(frozen=True)
class Untruthful(Op):
    name = "untruthful"
    fault: str

    def infer(self, x):
        return x

    def reference(self, x):
        return {"dtype": x.astype(np.int8), "size": x[1:]}[self.fault]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("dtype", "its reference gave int8"), ("size", "was planned as"), ("crash", "KeyError")],
)
def test_a_faulty_host_kernel_is_caught(fault, message):
    model = compiled(lambda x: ops.apply(Untruthful(fault), x) + 1, noise(4))
    with pytest.raises(ferrule.ModelError, match=message):
        model(noise(4))
