"""Sequences and optionals."""

import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import Const, check, check_model, parse_model

ITEMS = [noise(2, 3), noise(1, 3), noise(4, 3)]


@pytest.mark.parametrize("at", [-3, -1, 0, 2])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_positions_count_from_either_end(at, dtype):
    model = parse_model(f"""g (seq(float[?, 3]) s, float[5, 3] x, {dtype} at)
        => (float[?, 3] item, seq(float[?, 3]) more, seq(float[?, 3]) fewer, int64 length) {{
        item = SequenceAt(s, at)
        more = SequenceInsert(s, x, at)
        fewer = SequenceErase(s, at)
        length = SequenceLength(more)
    }}""")
    check_model(model, {"s": ITEMS, "x": noise(5, 3), "at": np.array(at, dtype)}, free={})


def test_insert_and_erase_default_to_the_end():
    model = parse_model("""g (seq(float[?, 3]) s, float[5, 3] x)
        => (seq(float[?, 3]) more, seq(float[?, 3]) fewer) {
        more = SequenceInsert(s, x)
        fewer = SequenceErase(s)
    }""")
    check_model(model, {"s": ITEMS, "x": noise(5, 3)}, free={})


def test_a_position_out_of_range_is_an_input_error():
    model = parse_model(
        "g (seq(float[?, 3]) s, int64 at) => (float[?, 3] y) { y = SequenceAt(s, at) }"
    )
    with pytest.raises(ferrule.InputError, match="out of range"):
        ferrule.compile(model).run({"s": ITEMS, "at": np.array(3)})


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (1, 1), (-1, 1), (-3, 1)])
def test_concat_from_sequence(axis, new_axis):
    model = parse_model(f"""g (float[2, 3] x, seq(float[?, ?]) s) => (float[] known, float[] fed) {{
        negated = Neg(x)
        built = SequenceConstruct(x, negated)
        known = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(built)
        fed = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(s)
    }}""")
    check_model(model, {"x": noise(2, 3), "s": [noise(4, 2, seed=seed) for seed in range(3)]})


def test_a_list_that_is_built_in_plain_sight_keeps_its_shapes():
    model = parse_model("""g (float[2, 3] a, float[4, 3] b) => (float[?, ?] y) {
        empty = SequenceEmpty()
        one = SequenceInsert(empty, a)
        two = SequenceInsert(one, b)
        y = ConcatFromSequence<axis = 0>(two)
    }""")
    assert ferrule.import_model(model).outputs["y"].shape == (6, 3)
    check_model(model, {"a": noise(2, 3), "b": noise(4, 3)})


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 300, 1)])
def test_split_into_single_slices(keepdims, shape):
    check("SplitToSequence", noise(*shape), axis=-2, keepdims=keepdims)


@pytest.mark.parametrize("wrap", [Const, np.asarray])
@pytest.mark.parametrize("split", [1, 3, 7, 9, [2, 0, 5], [7]])
def test_split_by_a_size_or_by_sizes(wrap, split):
    check("SplitToSequence", noise(2, 7), wrap(split), axis=1)


def test_split_by_a_list_of_unknown_length():
    model = parse_model("""g (float[7, 2] x, int32[?] sizes) => (seq(float[?, 2]) y) {
        y = SplitToSequence(x, sizes)
    }""")
    check_model(model, {"x": noise(7, 2), "sizes": np.array([1, 4, 0, 2], np.int32)})
    with pytest.raises(ferrule.InputError, match="size of 7 into 5"):
        ferrule.compile(model).run({"x": noise(7, 2), "sizes": np.array([1, 4], np.int32)})


@pytest.mark.parametrize("given", [None, noise(3)])
def test_an_optional_input(given):
    model = parse_model("""g (optional(float[3]) maybe, float[3] fallback) => (float[3] y) {
        has = OptionalHasElement(maybe)
        y = If(has) <
            then_branch = t () => (float[3] a) { a = OptionalGetElement(maybe) },
            else_branch = e () => (float[3] b) { b = Identity(fallback) }>
    }""")
    check_model(model, {"maybe": given, "fallback": noise(3, seed=1)}, free={})


def test_optionals_as_outputs_and_plain_values_in_their_place():
    model = parse_model("""g (float[3] x)
        => (optional(float[3]) full, optional(float[]) empty, bool yes, bool no, float[3] same) {
        full = Optional(x)
        empty = Optional<type = float[]>()
        yes = OptionalHasElement(x)
        no = OptionalHasElement()
        same = OptionalGetElement(x)
    }""")
    x = noise(3)
    check_model(model, {"x": x}, oracle=[x, None, np.array(True), np.array(False), x])


def test_an_optional_is_not_a_sequence():
    model = parse_model("g (optional(float[3]) x) => (int64 y) { y = SequenceLength(x) }")
    with pytest.raises(ferrule.ModelError, match="expected a sequence"):
        ferrule.import_model(model)
