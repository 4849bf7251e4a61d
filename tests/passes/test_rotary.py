import numpy as np
import pytest

from ferrule import ops

X, FULL, HALF = ["b", "m", 6], ["m", 6], ["m", 3]


def halves(x):
    return ops.split(x, [3, 3], -1)


def neighbours(x):
    return [ops.narrow(x, -1, start, 3, 2) for start in (0, 1)]


def after(a, b):
    return ops.concat([a, b], -1)


def in_turn(a, b, axis=3):
    return ops.reshape(ops.stack([a, b], axis), [*a.shape[:2], 6])


def by_partners(split, join):
    return lambda x, cos, sin: x * cos + sin * join(-split(x)[1], split(x)[0])


def by_members(split, join):
    def rotate(x, cos, sin):
        a, b = split(x)
        return join(cos * a - b * sin, a * sin + b * cos)

    return rotate


@pytest.mark.parametrize(("form", "table"), [(by_partners, FULL), (by_members, HALF)])
class TestEachForm:
    @pytest.mark.parametrize("layout", [(halves, after), (neighbours, in_turn)])
    def test_it_is_recovered(self, optimized, form, table, layout):
        assert optimized(form(*layout), X, table, table) == ["rotary"]

    @pytest.mark.parametrize(
        "layout",
        [
            (halves, in_turn),
            (neighbours, after),
            (lambda x: halves(x)[::-1], after),
            (halves, lambda a, b: after(b, a)),
            (neighbours, lambda a, b: in_turn(a, b, 2)),
        ],
    )
    def test_other_pairs_stay(self, optimized, form, table, layout):
        assert "rotary" not in optimized(form(*layout), X, table, table)

    def test_a_stretched_table_and_integers_stay(self, optimized, form, table):
        assert "rotary" not in optimized(form(halves, after), X, table, ["m", 1])
        assert "rotary" not in optimized(form(halves, after), X, table, table, dtype=np.int32)


@pytest.mark.parametrize(("rest", "is_whole"), [(6, True), (5, False)])
def test_the_rest_of_a_row_is_passed_on(optimized, rest, is_whole):
    def model(x, cos, sin):
        turned = by_partners(halves, after)(ops.narrow(x, 2, 0, 6), cos, sin)
        return after(turned, ops.narrow(x, 2, rest, 2))

    assert (optimized(model, ["b", "m", 8], FULL, FULL) == ["rotary"]) == is_whole
