import os
import pickle
import subprocess
import sys

import pytest

from ferrule.ir import Symbol, dims

M, N, S = Symbol("m"), Symbol("n"), Symbol("s", signed=True)


@pytest.mark.parametrize(
    ("written", "simplest"),
    [
        ((M + N) * (M - N), M * M - N * N),
        (M * N * 768 // (M * 12), N * 64),
        ((M * M - 1) // (M + 1), M - 1),
        ((6 * N + 4) // 2, 3 * N + 2),
        ((2 * N + 1) // 4, N // 2),
        (((N + 1) // 2 + 1) // 2, (N + 3) // 4),
        ((6 * N + 4) % 3, 1),
        (M * N % N, 0),
        (dims.maximum(N, 0), N),
        (dims.minimum(N, N + M), N),
        (dims.minimum(dims.minimum(N, 9), 5), dims.minimum(5, N)),
        (dims.broadcast(1, N, N), N),
        (dims.broadcast(N, 7), 7),
        (dims.broadcast(dims.minimum(N, 512), N), N),
        (dims.less(N, N + 1), 1),
        (dims.equal(N, -1), 0),
        (dims.select(N + 1, M, S), M),
        (dims.all_of(), 1),
        (dims.any_of(), 0),
    ],
    ids=str,
)
def test_simplest_forms(written, simplest):
    assert written == simplest


def test_a_signed_symbol_is_not_taken_for_a_size():
    assert Symbol("s") is not S
    assert dims.maximum(S, 0) != S
    assert not dims.is_nonnegative(S)


@pytest.mark.parametrize("dim", [N - dims.minimum(N, 5), N - N // 2, N - N // 4 * 4], ids=str)
def test_proofs_beyond_intervals(dim):
    assert dims.bounds(dim)[0] < 0
    assert dims.is_nonnegative(dim)


@pytest.mark.parametrize("divide", [dims.floordiv, dims.mod, dims.ceildiv, dims.truncdiv])
def test_dividing_by_zero_gives_some_number(divide):
    assert isinstance(divide(3, 0), int)
    assert isinstance(dims.substitute(divide(M, S), {M: 3, S: 0}), int)


def test_substitution_is_simultaneous():
    assert dims.substitute(M - 2 * N, {M: N, N: M}) == N - 2 * M


def test_an_expression_has_no_truth_value():
    with pytest.raises(TypeError, match="only at run time"):
        bool(dims.less(M, N))


def test_a_deep_shared_expression_is_cheap():
    dim, number = N, 11
    for _ in range(1500):
        dim, number = dims.select(S, dim + 1, dim * 2), number + 1
    assert dims.substitute(dim, {N: 11, S: 1}) == number
    assert len(str(dim)) < 200


def test_a_long_sum_of_calls_is_cheap_and_still_opened_where_a_symbol_recurs():
    total = sum(dims.minimum(Symbol(f"kept{i}"), 300) for i in range(200))
    assert not dims.is_nonnegative(total - N)
    assert dims.is_nonnegative(total + N - dims.minimum(N, 5))


def test_a_pickle_means_the_same_in_another_process():
    dim = dims.maximum(M * N + S, N // 3, dims.minimum(S, M)) * (N + M)
    echo = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    child = subprocess.run(
        [sys.executable, "-c", echo],
        input=pickle.dumps(dim),
        env={**os.environ, "PYTHONHASHSEED": "7"},
        capture_output=True,
        check=True,
    )
    assert pickle.loads(child.stdout) is dim
