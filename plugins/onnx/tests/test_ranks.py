"""Ranks that vary and names that clash: one model, and its file, beside ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import ferrule
from ferrule.testing import assert_close, noise
from harness import parse_model, run_ort

SQUEEZE_IF_ONE = """sizes = Shape(x) last = Gather(sizes, axis) single = Equal(last, one)
    s = If(single) <then_branch = a () => (float[] b) {b = Squeeze(x, axis)},
                    else_branch = c () => (float[] d) {d = Identity(x)}>"""


def model_of(text, **constants):
    model = parse_model(f"g {text}", 18)
    weights = (numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    model.graph.initializer.extend(weights)
    return model


@pytest.fixture
def agrees(tmp_path):
    def check(model, runs):
        compiled = ferrule.compile(model)
        compiled.save(tmp_path / "m.ferrule")
        variants = [ferrule.compile(model, opt_level=0), ferrule.load(tmp_path / "m.ferrule")]
        for feeds in runs:
            for ours in compiled, *variants:
                assert_close(list(ours.run(feeds).values()), run_ort(model, feeds), 1e-5, 1e-5)
        return compiled

    return check


def xs(*shapes):
    return [{"x": noise(*shape)} for shape in shapes]


def ops_of(model):
    graph = ferrule.import_model(model)
    return [node.op.mnemonic for node in graph.body.walk()]


def test_a_squeeze_removes_every_axis_that_turns_out_to_be_one(agrees):
    model = model_of("(float[a,1,b,3,c] x) => (float[] y) {s = Squeeze(x) y = Softmax(s)}")
    sizes = itertools.product([1, 2], [0, 1, 4], [1, 5])
    compiled = agrees(model, xs(*((a, 1, b, 3, c) for a, b, c in sizes)))
    assert compiled.outputs[0].ranks == (1, 2, 3, 4)


def test_the_branches_join_once_the_ranks_agree(agrees):
    text = """(float[n,4,1] x) => (float[] y) {
        s = Squeeze(x) p = MatMul(s, w) sizes = Shape(p) ones = ConstantOfShape(sizes)
        q = Add(p, ones) r = Reshape(q, rows) y = Tanh(r)}"""
    model = model_of(text, w=noise(4, 2), rows=[-1, 2])
    assert agrees(model, xs((3, 4, 1), (1, 4, 1))).outputs[0].ranks == ()
    assert (ops_of(model).count("matmul"), ops_of(model).count("tanh")) == (2, 1)


def test_a_rank_that_a_node_cannot_take_is_a_check_and_no_branch(agrees):
    text = "(float[n,4,1] x) => (float[] y) {s = Squeeze(x) y = Transpose<perm = [1, 0]>(s)}"
    compiled = agrees(model_of(text), xs((3, 4, 1)))
    assert compiled.outputs[0].shape == (4, "n")
    with pytest.raises(ferrule.InputError, match=r"'s' has rank 1.*Transpose node 'y'"):
        compiled(noise(1, 4, 1))


def test_a_node_that_takes_no_rank_is_an_error():
    text = "(float[n,4,1] x) => (float[] y) {s = Squeeze(x) y = MatMul(s, w)}"
    with pytest.raises(ferrule.ModelError, match="MatMul node 'y'"):
        ferrule.compile(model_of(text, w=noise(5, 2)))


def test_a_chain_of_squeezes_grows_in_line_with_its_length(agrees):
    links = (
        f"s{i} = Squeeze(x{i}) t{i} = Sin(s{i}) x{i + 1} = Unsqueeze(t{i}, zero)" for i in range(12)
    )
    model = model_of(f"(float[n,m] x0) => (float[] x12) {{{' '.join(links)}}}", zero=[0])
    agrees(model, [{"x0": noise(*shape)} for shape in [(1, 1), (1, 2), (3, 2)]])
    assert ops_of(model).count("sin") <= 12 * 9


def test_a_size_from_data_may_be_squeezed(agrees):
    text = """(float[n] x) => (float[] y) {
        big = Greater(x, zero) at = NonZero(big) flat = Squeeze(at) y = Gather(x, flat)}"""
    runs = [{"x": np.float32(x)} for x in ([1, -1, 2], [-1, 3], [-1])]
    agrees(model_of(text, zero=np.float32(0)), runs)


def test_a_saved_branch_may_be_decided_by_pinning(agrees, tmp_path):
    text = f"(float[n,4,t] x) => (float[] y) {{{SQUEEZE_IF_ONE} y = Relu(s)}}"
    agrees(model_of(text, axis=[2], one=[1]), xs((2, 4, 1), (2, 4, 3)))
    for shape, result in [((2, 4, 1), (2, 4)), ((2, 4, 3), (2, 4, 3))]:
        pinned = ferrule.compile(tmp_path / "m.ferrule", shapes={"x": shape})
        assert pinned.outputs[0].shape == pinned(noise(*shape)).shape == result


def test_a_placeholder_of_another_rank_may_be_passed_on(agrees):
    text = """(float[1,2,3] x, bool[1] cached) => (float[] y, int64[] sizes) {
        s = If(cached) <then_branch = a () => (float[] b) {b = Constant<value = float[0] {}>()},
                        else_branch = c () => (float[] d) {d = Neg(x)}>
        y = Abs(s) sizes = Shape(s)}"""
    runs = [{"x": noise(1, 2, 3), "cached": np.array([flag])} for flag in (False, True)]
    agrees(model_of(text), runs)


def test_an_invalid_branch_fails_only_the_runs_that_take_it():
    text = """(float[2,3] x, bool flag) => (float[] y) {
        y = If(flag) <then_branch = a () => (float[] b) {b = MatMul(x, x)},
                      else_branch = c () => (float[] d) {d = Neg(x)}>}"""
    model, x = ferrule.compile(model_of(text)), noise(2, 3)
    assert_close(model(x, False), -x)
    with pytest.raises(ferrule.InputError, match=r"branch that is invalid.*MatMul node 'b'"):
        model(x, True)


def test_a_loop_may_start_from_a_scalar(agrees):
    text = """(float[n,3] x, int64 count) => (float[] y, float[] sums) {
        total, sums = Loop(count, "", zero) <body = b (int64 i, bool c, float[] s)
            => (bool d, float[] t, float[] u) {d = Identity(c) t = Add(s, x) u = Neg(t)}>
        y = Exp(total)}"""
    model = model_of(text, zero=np.float32(0))
    compiled = agrees(model, [{"x": noise(2, 3), "count": np.array(count)} for count in (1, 3)])
    assert compiled(noise(2, 3), 0)[0].tolist() == 1


def test_inputs_may_declare_no_rank(agrees):
    text = """(float[] x, float[] z) => (float[] y) {
        p = MatMul(x, w) sizes = Shape(p) y = Expand(z, sizes)}"""
    runs = [{"x": noise(*x), "z": noise(*z)} for x, z in [((3,), ()), ((4, 2, 3), (2, 1))]]
    compiled = agrees(model_of(text, w=noise(3, 3)), runs)
    with pytest.raises(ferrule.InputError, match=r"'x' declares no rank.*rank 7"):
        compiled.run(runs[0] | {"x": noise(1, 1, 1, 1, 1, 1, 3)})


def test_a_convolution_settles_the_rank_of_its_input(agrees):
    model = model_of("(float[] x) => (float[] y) {c = Conv(x, w) y = Relu(c)}", w=noise(2, 3, 2, 2))
    agrees(model, xs((2, 3, 5, 4)))
    assert "if" not in ops_of(model)


def test_strings_and_halves_keep_their_type_at_any_rank(agrees):
    text = """(string[n] x, float16[n] z) => (string[] y, float16[] w) {
        y = Squeeze(x) s = Squeeze(z) w = Neg(s)}"""
    words = np.array(["a", "é"], object)
    agrees(model_of(text), [{"x": words[:n], "z": np.float16([1, 2][:n])} for n in (1, 2)])


def test_one_name_may_stand_for_two_lengths(agrees):
    text = """(float[b,n,4] x, float[b,n,4] past, float[b,n,1] gain, float[b,n] mask)
        => (float[] y) {scaled = Mul(x, gain) all = Concat<axis = 1>(past, scaled)
        wide = Unsqueeze(mask, last) y = Mul(all, wide)}"""
    feeds = {"x": noise(2, 3, 4), "past": noise(2, 5, 4), "gain": noise(2, 3, 1)}
    compiled = agrees(model_of(text, last=[2]), [feeds | {"mask": noise(2, 8)}])
    assert [port.shape[:2] for port in compiled.inputs] == [
        ("b", "n"),
        ("b", "past.1"),
        ("b", "n"),
        ("b", "mask.1"),
    ]


def test_a_name_from_the_caller_always_binds():
    text = "(float[n] x, float[n] z) => (float[] y) {y = Concat<axis = 0>(x, z)}"
    model = ferrule.compile(model_of(text), shapes={"*": ["n"]})
    with pytest.raises(ferrule.InputError, match="set n = 2"):
        model(noise(2), noise(3))
