import numpy as np
import pytest

from ferrule import InputError, ops
from ferrule.frontend import SourceGraph
from ferrule.ir import FLOAT32, INT64, Builder, SequenceType, Symbol, TensorType, as_dtype
from ferrule.runtime.options import Options
from ferrule.tools.inputs import choose_sizes, made_up
from ferrule.tools.inspection import Amount, Inspection
from ferrule.tools.quantities import bytes_text, count_text, seconds_text
from ferrule.tools.subject import Source, Subject
from frontend.toy import Toy, model, node, offering
from tools.net import noise, perceptron


def inspection(source, opt_level=2):
    return Inspection(Subject(Source(source)), Options(opt_level=opt_level))


def summary(source, opt_level=2, **sizes):
    inspected = inspection(source, opt_level)
    return inspected.summary(inspected.sizes(sizes))


def test_counts():
    found = summary(perceptron(), batch=11)
    assert (found.inputs, found.outputs) == ({"x": "float32[batch, 5]"}, {"y": "float32[batch, 3]"})
    assert found.operators["source"] == {"MatMul": 2, "Add": 1, "Relu": 1, "Tanh": 1, "Softmax": 1}
    assert found.operators["kernels"] == {"matmul": 2, "softmax": 1}
    assert (found.costs.parameters, found.costs.macs) == (63, Amount(11 * 56, True))
    assert found.costs.weight_bytes >= 4 * 63


def test_the_arena_holds_only_what_is_alive_at_once():
    chain = [node("Softmax", f"t{i}", f"t{i + 1}") for i in range(9)]
    source = model(node("Neg", "x", "t0"), *chain, outputs=["t9"])
    assert summary(source, n=4096).costs.arena_bytes == Amount(2 * 4 * 4096, True)


def test_work_that_data_decides_is_a_lower_bound():
    with Builder() as builder:
        x, weights = builder.input("x", TensorType(FLOAT32, (2, 3))), ops.constant(noise(3, 3))
        count = ops.to_dim(builder.input("count", TensorType(INT64, ())))
        looped = ops.for_loop(
            count, [ops.matmul(x, weights)], lambda _, y: [ops.matmul(y, weights)]
        )
        builder.output("y", looped[0])
    assert summary(builder.graph).costs.macs == Amount(18, False)
    listing = inspection(builder.graph).listing("kernels")
    assert "while\n  region:\n" in listing


def test_host_kernels_are_marked():
    source = perceptron(node("Det", "hidden", "d"), outputs=["y", "d"])
    assert summary(source).costs.host_kernels == {"determinant": ["/d"]}
    assert "HOST determinant  # /d" in inspection(source).listing("kernels")
    assert summary(perceptron()).costs.host_kernels == {}


def test_every_unsupported_operator_is_listed_without_converting():
    strange = [node("Warp", "y", "a"), node("Cost", "a", "b"), node("Warp", "b", "c")]
    found = summary(perceptron(*strange, node("Unread", "y", "d"), outputs=["c"]))
    assert found.unsupported == {"Warp": ["/a", "/c"], "Cost": ["/b"]}
    assert (found.costs, found.inputs) == (None, {"x": "float32[batch, 5]"})


def test_an_unsupported_operator_in_a_dead_branch_is_no_obstacle(install):
    install(toy=offering(Toy()))
    yes, no = (SourceGraph([], [node(op, "x", "r")], ["r"]) for op in ("Neg", "Warp"))
    source = model(node("If", "test", "y", yes=yes, no=no), constants={"test": np.array(True)})
    assert summary(source).operators["optimized"] == {"negative": 1}


def test_each_stage_has_a_listing():
    inspected = inspection(perceptron())
    assert "biased = Add(product, b1)  # /biased" in inspected.listing("source")
    assert "= matmul(%x, <w1: float32[5, 7]>)  # /product" in inspected.listing("imported")
    assert "softmax" in inspected.listing("optimized")
    fused = "matmul(add, maximum) -> float32[batch, 7]  # /product, /biased, /hidden"
    assert fused in inspected.listing("kernels")
    assert "matmul(" not in inspection(perceptron(), 1).listing("kernels")


def image_model():
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("n"), 1, Symbol("h"), Symbol("w"))))
        builder.output("y", ops.reshape(x, [x.shape[0], 224 * 224]))
    return Subject(Source(builder.graph))


def test_sizes_are_chosen_to_pass_the_models_checks():
    def chosen(named, given):
        return [*choose_sizes(image_model(), named, given, batch=2).values()]

    assert chosen({}, {}) == [2, 224, 224]
    assert chosen({"h": 98, "n": 5}, {}) == [5, 98, 512]
    assert chosen({}, {"x": np.zeros((3, 1, 49, 1024))}) == [3, 49, 1024]
    with pytest.raises(InputError, match="no free size 'height'; it has 'n', 'h', 'w'"):
        chosen({"height": 1}, {})
    with pytest.raises(InputError, match="cannot take these sizes"):
        chosen({"h": 5}, {})


def test_made_up_inputs_have_the_models_types_and_repeat():
    with Builder() as builder:
        for dtype in ("bfloat16", "bool", "complex64", "int4", "uint8", "object"):
            builder.input(dtype, TensorType(as_dtype(dtype), (Symbol("n"), 9)))
        builder.input("scalar", TensorType(INT64, ()))
        builder.input("items", SequenceType(TensorType(FLOAT32, (2,))))
    feeds, again = (made_up(builder.graph, {Symbol("n"): 20}, {}, 5) for _ in range(2))
    for name in ("bfloat16", "bool", "complex64", "int4", "uint8"):
        assert (feeds[name].dtype.name, feeds[name].shape) == (name, (20, 9))
        assert feeds[name].tobytes() == again[name].tobytes()
    assert feeds["bool"][:, 0].all()
    assert not feeds["bool"].all()
    assert (feeds["scalar"], [item.shape for item in feeds["items"]]) == (1, [(2,), (2,)])


def test_quantities():
    assert [count_text(n) for n in (0, 999, 25_557_032)] == ["0", "999", "25.6 M"]
    assert [bytes_text(n) for n in (1023, 1024, 5 << 30)] == ["1023 B", "1.00 KiB", "5.00 GiB"]
    assert [seconds_text(s) for s in (4.1e-5, 0.25, 12)] == ["41.0 us", "250 ms", "12.0 s"]
