import numpy as np

from ferrule import ops


def test_equal_chains_merge(cleaned):
    assert cleaned(lambda x: [ops.exp(x * 3), ops.exp(x * 3)], ["n"]) == ["multiply", "exp"]


def test_nodes_with_several_results_merge(cleaned):
    assert cleaned(lambda x: [ops.top_k(x, 2)[0], ops.top_k(x, 2)[1]], ["n"]) == ["top_k"]


def test_other_attributes_or_operand_orders_do_not_merge(cleaned):
    def model(x, y):
        return [ops.softmax(x, 0), ops.softmax(x, 1), x - y, y - x]

    assert len(cleaned(model, ["n", "n"], ["n", "n"])) == 4


def test_literals_are_compared_by_their_bits_and_shape(cleaned):
    def model(x):
        column, row = (ops.constant([[2, 3]], x.dtype), ops.constant([[2], [3]], x.dtype))
        return [x * 0.0, x * -0.0, x * np.nan, x * np.nan, x * column, x * row]

    assert len(cleaned(model, [2, 2])) == 5


def test_literals_of_dims_are_compared_by_their_dims(cleaned):
    def model(x):
        return [x + x.shape[0], x + x.shape[0], x + x.shape[1]]

    assert cleaned(model, ["m", "n"], dtype=np.int64) == ["add", "add"]


def test_strings_are_compared_by_their_text(cleaned):
    def model(x):
        return [ops.where(x > 0, ops.constant(text * 2), ops.constant("")) for text in "aab"]

    assert cleaned(model, ["n"]) == ["less", "where", "where"]


def test_a_region_reuses_what_stands_before_it_and_nothing_else(cleaned):
    def model(x):
        def branch():
            return [ops.exp(x) + ops.sin(x)]

        before = ops.exp(x)
        (chosen,) = ops.if_else(ops.reduce("max", x) > 0, branch, branch)
        return [before, chosen, ops.sin(x)]

    names = cleaned(model, ["n"])
    assert (names.count("exp"), names.count("sin")) == (1, 3)
