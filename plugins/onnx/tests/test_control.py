"""If, Loop, Scan and SequenceMap."""

import numpy as np
import pytest

import ferrule
from ferrule.testing import noise
from harness import check_model, parse_model


def scalar(value, dtype=np.int64):
    return np.array(value, dtype)


@pytest.mark.parametrize("flag", [False, True])
def test_branches_read_outer_tensors_and_differ_in_size(flag):
    model = parse_model("""g (float[3, 2] x, bool[1] flag) => (float[?, ?] y) {
        doubled = Add(x, x)
        y = If(flag) <
            then_branch = t () => (float[?, ?] a) { a = Concat<axis = 0>(x, doubled) },
            else_branch = e () => (float[?, ?] b) <float[1] w = {3}> { b = Mul(doubled, w) }>
    }""")
    check_model(model, {"x": noise(3, 2), "flag": np.array([flag])})


def test_a_dead_branch_may_hold_anything():
    model = parse_model("""g (float[3] x) => (float[3] y) <bool no = {0}> {
        y = If(no) <
            then_branch = t () => (float[3] a) { a = com.acme.Warp(x) },
            else_branch = e () => (float[3] b) { b = Neg(x) }>
    }""")
    check_model(model, {"x": noise(3)}, oracle=[-noise(3)])


def test_a_squeeze_that_depends_on_a_free_size_is_decided_by_pinning_it():
    model = parse_model("""g (float[width] x) => (float[] y) <int64 one = {1}> {
        size = Size(x)
        single = Equal(size, one)
        y = If(single) <
            then_branch = t () => (float a) <int64[1] axes = {0}> { a = Squeeze(x, axes) },
            else_branch = e () => (float[width] b) { b = Identity(x) }>
    }""")
    assert ferrule.compile(model).outputs[0].ranks == (0, 1)
    ranks = [ferrule.import_model(model, shapes={"x": [n]}).outputs["y"].rank for n in (1, 2)]
    assert ranks == [0, 1]


GROWING = """g (float[2] x, int64 count, bool go, int64 stop) => (float[?] y, int64[?] steps) {{
    y, steps = Loop({count}, {go}, x) <body = b (int64 i, bool c, float[?] v)
        => (bool again, float[?] longer, int64 step) {{
        again = Less(i, stop)
        longer = Concat<axis = 0>(v, x)
        step = Mul(i, i)
    }}>
}}"""


@pytest.mark.parametrize("operands", [("count", "go"), ("count", '""'), ('""', "go"), ('""', '""')])
@pytest.mark.parametrize(
    ("count", "go", "stop"), [(5, True, 2), (2, True, 9), (2**63 - 1, True, 3), (1, True, 0)]
)
def test_loop_ends_by_count_or_condition_and_grows(operands, count, go, stop):
    model = parse_model(GROWING.format(count=operands[0], go=operands[1]))
    feeds = {"x": noise(2), "count": scalar(count), "go": np.array(go), "stop": scalar(stop)}
    check_model(model, feeds)


@pytest.mark.parametrize(("count", "go"), [(0, True), (-3, True), (4, False)])
def test_loop_that_never_runs(count, go):
    feeds = {"x": noise(2), "count": scalar(count), "go": np.array(go), "stop": scalar(9)}
    model = parse_model(GROWING.format(count="count", go="go"))
    check_model(model, feeds, oracle=[feeds["x"], np.zeros(0, np.int64)])


OVER_ROWS = """g (float[n, 3] x) => (float[?, ?] y) <bool yes = {1}, int64 zero = {0}> {
    shape = Shape(x)
    count = Gather(shape, zero)
    y = Loop(count, yes) <body = b (int64 i, bool c) => (bool again, float[3] row) {
        again = Identity(c)
        taken = Gather(x, i)
        row = Neg(taken)
    }>
}"""


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_loop_with_a_true_condition_has_its_count_as_length(rows):
    graph = ferrule.import_model(parse_model(OVER_ROWS))
    assert graph.outputs["y"].shape == graph.inputs["x"].shape
    check_model(parse_model(OVER_ROWS), {"x": noise(rows, 3)}, oracle=[-noise(rows, 3)], free={})


def test_loop_body_that_declares_its_index_as_a_vector():
    model = parse_model("""g (int64[1] count) => (int64[?, 1] y) {
        y = Loop(count, "") <body = b (int64[1] i, bool[1] c) => (bool[1] again, int64[1] out) {
            again = Identity(c)
            out = Add(i, i)
        }>
    }""")
    check_model(model, {"count": np.array([3])}, free={})


def test_an_inner_loop_reads_every_scope_around_it():
    model = parse_model("""g (float[3] x, int64 count) => (float[3] y) {
        y = Loop(count, "", x) <body = outer (int64 i, bool c, float[3] v)
            => (bool c1, float[3] w) {
            c1 = Identity(c)
            w = Loop(i, "", v) <body = inner (int64 j, bool d, float[3] u)
                => (bool d1, float[3] t) {
                d1 = Identity(d)
                s = Add(u, v)
                t = Sub(s, x)
            }>
        }>
    }""")
    check_model(model, {"x": noise(3), "count": scalar(4)})


def test_loop_fills_in_an_optional():
    model = parse_model("""g (float[2] x, int64 count) => (int64 length) {
        none = Optional<type = seq(float[2])>()
        all = Loop(count, "", none) <body = b (int64 i, bool c, optional(seq(float[2])) maybe)
            => (bool again, seq(float[2]) more) {
            again = Identity(c)
            has = OptionalHasElement(maybe)
            sofar = If(has) <
                then_branch = t () => (seq(float[2]) a) { a = OptionalGetElement(maybe) },
                else_branch = e () => (seq(float[2]) b) { b = SequenceEmpty() }>
            more = SequenceInsert(sofar, x)
        }>
        length = SequenceLength(all)
    }""")
    check_model(model, {"x": noise(2), "count": scalar(3)}, oracle=[scalar(3)], free={})


SCAN = """g (float[2, 3] start, float[?, ?, ?] a, float[?, ?, ?] b)
    => (float[2, 3] last, float[?, ?, ?] sums, float[?, ?, ?] products) {{
    last, sums, products = Scan(start, a, b) <num_scan_inputs = 2, {attributes}
        body = b (float[2, 3] s, float[2, 3] p, float[2, 3] q)
            => (float[2, 3] next, float[2, 3] sum, float[2, 3] product) {{
        product = Mul(s, p)
        next = Add(product, q)
        sum = Add(p, q)
    }}>
}}"""


@pytest.mark.parametrize("opset", [11, 21])
def test_scan_with_axes_and_directions(opset):
    attributes = """scan_input_axes = [1, -1], scan_input_directions = [1, 0],
        scan_output_axes = [-1, 1], scan_output_directions = [0, 1],"""
    feeds = {"start": noise(2, 3), "a": noise(2, 5, 3), "b": noise(2, 3, 5)}
    check_model(parse_model(SCAN.format(attributes=attributes), opset), feeds)


def test_scan_keeps_its_length_and_refuses_unequal_ones():
    model, shapes = parse_model(SCAN.format(attributes=""), 9), {"a": ("n", 2, 3), "b": ("m", 2, 3)}
    graph = ferrule.import_model(model, shapes=shapes)
    assert graph.outputs["sums"].shape == graph.inputs["a"].shape
    compiled = ferrule.compile(model, shapes=shapes)
    empty = compiled.run({"start": noise(2, 3), "a": noise(0, 2, 3), "b": noise(0, 2, 3)})
    assert empty["sums"].shape == (0, 2, 3)
    np.testing.assert_array_equal(empty["last"], noise(2, 3))
    with pytest.raises(ferrule.InputError, match="lengths 4 and 5"):
        compiled.run({"start": noise(2, 3), "a": noise(4, 2, 3), "b": noise(5, 2, 3)})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [("scan_input_axes = [0],", "1 entries for 2"), ("scan_output_directions = [0, 2],", "0 or 1")],
)
def test_scan_refuses_bad_attributes(attributes, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.import_model(
            parse_model(SCAN.format(attributes=attributes)), shapes={"?": (4, 2, 3)}
        )


@pytest.mark.parametrize("lengths", ["lengths", '""'])
@pytest.mark.parametrize("direction", [0, 1])
def test_scan_of_version_8_runs_over_a_batch(lengths, direction):
    text = f"""g (float[3, 4, 2] x, float[3, 2] start, int64[3] lengths)
        => (float[3, 2] last, float[3, 4, 2] all) {{
        last, all = Scan({lengths}, start, x) <num_scan_inputs = 1, directions = [{direction}],
            body = b (float[2] s, float[2] item) => (float[2] next, float[2] out) {{
            next = Sub(item, s)
            out = Identity(next)
        }}>
    }}"""
    feeds = {"x": noise(3, 4, 2), "start": noise(3, 2), "lengths": np.array([4, 1, 3])}
    check_model(parse_model(text, 8), feeds)


def test_sequence_map_takes_sequences_and_tensors():
    model = parse_model("""g (seq(float[?]) a, float[1] scale, seq(float[?]) b)
        => (seq(float[?]) y, seq(int64[1]) sizes) {
        y, sizes = SequenceMap(a, scale, b) <body = f (float[?] p, float[1] s, float[?] q)
            => (float[?] joined, int64[1] size) {
            scaled = Mul(p, s)
            joined = Concat<axis = 0>(scaled, q)
            size = Shape(joined)
        }>
    }""")
    feeds = {"a": [noise(2), noise(5)], "scale": noise(1), "b": [noise(3), noise(0)]}
    check_model(model, feeds, free={})
    with pytest.raises(ferrule.InputError, match="2 and 1 items"):
        ferrule.compile(model).run({**feeds, "b": [noise(3)]})
