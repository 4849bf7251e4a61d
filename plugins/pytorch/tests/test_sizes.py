"""Arithmetic on sizes, assertions, and control flow."""

import math

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

import ferrule
from harness import Function, check, noise


def test_arithmetic_on_sizes():
    def compute(x):
        a, b = x.shape
        numbers = (
            (a - 2 * b) // 3,
            (a - 2 * b) % 3,
            -(a**2) + x.numel(),
            abs(a - b),
            torch.sym_max(a, b) - torch.sym_min(a, 3),
            torch.sym_ite((a > b) | torch.sym_not(b != 2), a, b),
            torch.sym_sum([a, b, 1]),
            math.ceil(a / 2) + math.floor(b * 1.5),
            math.trunc((a - 2 * b) / 4),
            math.floor(b * 0.7),
            round(a / 2),
            a / b,
            torch.sym_sqrt(a),
            b**-0.5,
        )
        return [torch.full((1,), number, dtype=torch.float64) for number in numbers]

    check(compute, noise(4, 6), free=True, others=[(noise(5, 2),), (noise(1, 10),)])


def test_a_scaled_size_stays_an_expression():
    function = Function(lambda x: x.new_zeros(torch.sym_int(x.shape[0] * 2.0)))
    shapes = (({0: torch.export.Dim.AUTO},),)
    model = ferrule.compile(torch.export.export(function, (noise(3),), dynamic_shapes=shapes))
    assert model.outputs[0].shape == (f"2*{model.inputs[0].shape[0]}",)


def test_numbers_read_from_tensors():
    def read(x, n):
        count = n.item()
        torch._check(count >= 0)
        torch._check(count <= x.shape[0])
        return x[:count] * x[0].item(), torch.arange(count), x[count:]

    check(read, noise(5), torch.tensor(3), others=[(noise(5), torch.tensor(0))])


def test_assertions_are_checked_in_every_run():
    def guarded(x):
        torch._assert_async((x > 0).all(), "needs {positive} numbers")
        torch._check(x.long().sum().item() < 10)
        return x + 1

    model = ferrule.compile(torch.export.export(Function(guarded), (torch.ones(2),)))
    name = model.inputs[0].name
    assert model.run({name: [1.0, 2.0]})[model.outputs[0].name].tolist() == [2, 3]
    with pytest.raises(ferrule.InputError, match=r"needs \{positive\} numbers"):
        model.run({name: [1.0, -2.0]})
    with pytest.raises(ferrule.InputError):
        model.run({name: [1.0, 20.0]})


def test_branches():
    def branch(x):
        by_data = torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x * x.shape[0], (x,))
        return by_data, torch.cond(x.shape[0] > 3, lambda x: x + 1, lambda x: x - 1, (x,))

    check(branch, noise(4).abs(), free=True, others=[(-noise(2).abs(),)])


def test_while_loop():
    def halve(x, limit):
        return while_loop(
            lambda _, x: x.abs().max() > limit,
            lambda n, x: (n + 1, x / 2),
            (torch.zeros((), dtype=torch.int64), x),
        )

    check(halve, noise(4), torch.tensor(0.1), others=[(noise(4), torch.tensor(99.0))])


def test_loops_over_rows():
    def loops(x, weight):
        def step(state, row):
            state = (state * weight + row).tanh()
            return state, state.sum()

        return scan(step, weight * 2, x), map_rows(lambda row, w: row * w, x, weight)

    check(loops, noise(4, 3), noise(3))
