"""Random expressions, simplified by `dims`, against the same formulas on Python's integers."""

import itertools
import operator
import pickle
import random

import pytest

from ferrule.ir import Expr, Symbol, dims

SYMBOLS = (Symbol("m"), Symbol("n"), Symbol("s", signed=True))
CONSTANTS = (-7, -3, -2, -1, 0, 1, 1, 2, 2, 3, 4, 6, 8)
GRID = list(itertools.product((0, 1, 2, 3, 5, 12), (0, 1, 2, 4, 7), (-9, -2, -1, 0, 1, 2, 6)))
EXTREMES = list(itertools.product((1, dims.MAX_SIZE), (0, dims.MAX_SIZE), (-(2**63), 2**63 - 1)))
POINTS = [dict(zip(SYMBOLS, values, strict=True)) for values in GRID + EXTREMES]


def broadcast(a, b):
    if min(a, b) < 0 or (a != b and 1 not in (a, b)):
        raise ArithmeticError
    return b if a == 1 else a


def truncdiv(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each function's arity, its form in the algebra, and what it means.
FUNCTIONS = {
    "add": (2, operator.add, operator.add),
    "subtract": (2, operator.sub, operator.sub),
    "multiply": (2, operator.mul, operator.mul),
    "negate": (1, operator.neg, operator.neg),
    "floordiv": (2, dims.floordiv, operator.floordiv),
    "mod": (2, dims.mod, operator.mod),
    "ceildiv": (2, dims.ceildiv, lambda a, b: -(-a // b)),
    "truncdiv": (2, dims.truncdiv, truncdiv),
    "minimum": (2, dims.minimum, min),
    "maximum": (2, dims.maximum, max),
    "clamp": (3, dims.clamp, lambda a, low, high: min(max(a, low), high)),
    "broadcast": (2, dims.broadcast, broadcast),
    "select": (3, dims.select, lambda condition, a, b: a if condition > 0 else b),
    "less": (2, dims.less, lambda a, b: int(a < b)),
    "less_equal": (2, dims.less_equal, lambda a, b: int(a <= b)),
    "equal": (2, dims.equal, lambda a, b: int(a == b)),
    "not_equal": (2, dims.not_equal, lambda a, b: int(a != b)),
}
MIXES = {
    "everything": list(FUNCTIONS),
    "windows": ["add", "subtract", "multiply", "floordiv", "floordiv", "mod", "ceildiv"],
    "slices": ["add", "subtract", "minimum", "maximum", "select", "floordiv", "broadcast"],
}


class Formula:
    """A dim, with its true value at each of `POINTS`; `None` where it has no meaning."""

    def __init__(self, text, dim, values):
        self.text, self.dim, self.values = text, dim, values

    @classmethod
    def leaf(cls, dim):
        return cls(str(dim), dim, [point.get(dim, dim) for point in POINTS])

    @classmethod
    def call(cls, name, operands):
        _, build, meaning = FUNCTIONS[name]

        def value(*arguments):
            try:
                return None if None in arguments else meaning(*arguments)
            except ArithmeticError:
                return None

        values = list(map(value, *(operand.values for operand in operands)))
        text = f"{name}({', '.join(operand.text for operand in operands)})"
        return cls(text, build(*(operand.dim for operand in operands)), values)

    def cases(self):
        return [pair for pair in zip(POINTS, self.values, strict=True) if pair[1] is not None]


def formulas(seed, mix, families=60):
    """Small families that share subexpressions, as the simplifier's rules need them to."""
    generator = random.Random(seed)
    for _ in range(families):
        pool = [Formula.leaf(symbol) for symbol in generator.choices(SYMBOLS, k=2)]
        for _ in range(6):
            name = generator.choice(MIXES[mix])
            operands = [
                Formula.leaf(generator.choice(CONSTANTS))
                if generator.random() < (0.5 if position else 0.1)
                else generator.choice(pool[-3:] if generator.random() < 0.6 else pool)
                for position in range(FUNCTIONS[name][0])
            ]
            formula = Formula.call(name, operands)
            if formula.cases():
                pool.append(formula)
                yield formula


def sample(formula, seed, count):
    cases = formula.cases()
    return random.Random(seed).sample(cases, min(count, len(cases)))


@pytest.mark.parametrize("mix", MIXES)
def test_simplifying_keeps_the_value(mix):
    for index, formula in enumerate(formulas(1, mix, 120)):
        for point, expected in sample(formula, index, 20):
            actual = dims.substitute(formula.dim, point)
            assert type(actual) is int
            assert actual == expected, f"{formula.text} became {formula.dim}, at {point}"


@pytest.mark.parametrize("mix", MIXES)
def test_bounds_hold(mix):
    for formula in formulas(2, mix, 150):
        low, high = dims.bounds(formula.dim)
        values = [value for _, value in formula.cases()]
        assert low <= min(values), formula.text
        assert max(values) <= high, formula.text


@pytest.mark.parametrize("mix", MIXES)
def test_nothing_negative_is_proved_nonnegative(mix):
    proved = 0
    for formula in formulas(3, mix, 150):
        values = [value for _, value in formula.cases()]
        assert not dims.is_nonnegative(formula.dim - min(values) - 1), formula.text
        assert not dims.is_nonnegative(max(values) - 1 - formula.dim), formula.text
        proved += dims.is_nonnegative(formula.dim - min(values))
    assert proved > 100


@pytest.mark.parametrize("mix", MIXES)
def test_substituting_one_symbol_at_a_time_gives_the_same_value(mix):
    for index, formula in enumerate(formulas(4, mix)):
        for point, expected in sample(formula, index, 4):
            dim = formula.dim
            for symbol in random.Random(index).sample(SYMBOLS, 3):
                dim = dims.substitute(dim, {symbol: point[symbol]})
            assert dim == expected, f"{formula.text} at {point}"


@pytest.mark.parametrize("mix", MIXES)
def test_a_canonical_form_is_stable(mix):
    for formula in formulas(5, mix):
        assert pickle.loads(pickle.dumps(formula.dim)) == formula.dim
        assert dims.substitute(formula.dim, {}) == formula.dim, formula.text
        if isinstance(formula.dim, Expr):
            assert formula.dim.symbols <= set(SYMBOLS)


def test_the_laws_of_arithmetic_give_one_form():
    found = [formula.dim for formula in formulas(6, "everything", 40)]
    for a, b, c in zip(found, found[1:], found[7:], strict=False):
        assert (a + b) + c == a + (c + b)
        assert a * (b + c) == c * a + a * b
        assert a + b - a == b
        assert dims.minimum(a, b) == dims.minimum(b, a)
        assert dims.maximum(a, b) == dims.maximum(b, a)
        assert dims.equal(a, b) == dims.equal(b, a)
