"""Modules, functions and programs as sources, and the way that a compiled model is called."""

import collections
import copy
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
from ferrule_pytorch.interop.tensors import to_array, to_tensor
from harness import noise


def names(ports):
    return [port.name for port in ports]


def constants(graph):
    return {value for node in graph.body for value in node.inputs if value.is_constant}


class Nested(nn.Module):
    def forward(self, x, scale=2.0, mask=None, past=(), *, mode="sum"):
        total = x * scale if mask is None else x * scale * mask
        return {
            "total": total if mode == "sum" else -total,
            "past": [(key + 1, value - 1) for key, value in past],
            "nothing": None,
            "layers": len(past),
        }


@pytest.fixture(scope="module")
def nested():
    past = [(noise(2, seed=1), noise(2, seed=2)), (noise(3, seed=1), noise(3, seed=2))]
    example = {"past": past, "mask": noise(4, seed=1), "x": noise(4)}
    return ferrule.compile(Nested().eval(), example=example), example


def test_nested_values_flatten_in_the_order_of_the_parameters(nested):
    model, _ = nested
    past = ["past.0.0", "past.0.1", "past.1.0", "past.1.1"]
    assert names(model.inputs) == ["x", "mask", *past]
    assert names(model.outputs) == ["total", *past]


def test_a_model_answers_as_its_module_does_and_so_does_its_pickle(nested):
    model, example = nested
    for each in (model, pickle.loads(pickle.dumps(model))):
        result = each(**example)
        assert_close(dict(result), Nested()(**example))
        assert result.total is result["total"]


def test_a_skipped_parameter_keeps_its_position(nested):
    model, example = nested
    x, mask, past = example["x"], example["mask"], example["past"]
    assert_close(model(x, 2.0, mask, past)["total"], x * 2 * mask)
    with pytest.raises(ferrule.InputError, match=r"'scale' was compiled in as 2\.0"):
        model(x, mask, past=past)
    with pytest.raises(ferrule.InputError, match="'mode' was compiled in as 'sum'"):
        model(**example, mode="negate")


def test_a_program_keeps_its_arguments_and_results(nested):
    _, example = nested
    arguments, keywords = (example["x"], 3.0), {"past": example["past"], "mode": "negate"}
    model = ferrule.compile(torch.export.export(Nested(), arguments, keywords))
    assert names(model.inputs)[:2] == ["x", "past.0.0"]
    assert_close(dict(model(*arguments, **keywords)), Nested()(*arguments, **keywords))


def test_variable_arguments_and_the_names_of_a_tuple_of_results():
    def function(first, *rest, **named):
        return first + rest[0], rest[1] * named["gain"], (first, [rest[0] - first])

    x, y, z = noise(3), noise(3, seed=1), noise(2)
    model = ferrule.compile(lambda a, *b: function(a, *b, gain=3), example=(x, y, z))
    assert names(model.inputs) == ["a", "b.0", "b.1"]
    assert names(model.outputs) == ["output", "output.1", "output.2.0", "output.2.1.0"]
    assert_close(model(x, y, z), function(x, y, z, gain=3))

    model = ferrule.compile(lambda a, **b: a - b["other"], example={"other": y, "a": x})
    assert names(model.inputs) == ["a", "other"]
    assert_close(model(x, other=y), x - y)


def test_containers_need_no_registering():
    Pair = collections.namedtuple("Pair", "left right")

    @dataclasses.dataclass
    class Result:
        product: torch.Tensor
        label: str

    pair = Pair(noise(3), noise(3, seed=1))
    model = ferrule.compile(lambda pair: Result(pair.left * pair.right, "a"), example=(pair,))
    result = model(pair)
    assert_close(result.product, pair.left * pair.right)
    assert result.label == "a"


def test_tensors_in_an_opaque_object_are_refused():
    class Cache:
        def __init__(self, x):
            self.layers = [x]

    with pytest.raises(ferrule.UnsupportedError, match="returns a 'Cache'"):
        ferrule.compile(lambda x: [Cache(x)], example=noise(2))
    with pytest.raises(ferrule.UnsupportedError, match="`example` has a 'Cache'"):
        ferrule.compile(lambda cache: cache.layers[0], example=(Cache(noise(2)),))


def test_arrays_in_give_arrays_out_and_one_tensor_may_stand_for_two_inputs():
    x = noise(3).numpy()
    model = ferrule.compile(torch.sub, example=(x, x))
    result = model(x, 2 * x)
    assert isinstance(result, np.ndarray)
    np.testing.assert_array_equal(result, -x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.bool])
def test_tensors_and_arrays_share_their_memory(dtype):
    tensor = noise(2, 3, dtype=dtype).requires_grad_(dtype.is_floating_point)
    array = to_array(tensor)
    assert array.ctypes.data == to_tensor(array).data_ptr() == tensor.data_ptr()
    assert_close(to_tensor(array), tensor)


def test_a_call_copies_neither_inputs_nor_outputs(monkeypatch):
    x = noise(5, 3, dtype=torch.bfloat16).requires_grad_()
    model = ferrule.compile(torch.relu, example=x)
    native, addresses = model._runner.native, []

    class Watched:
        def run(self, held, arguments, *rest):
            outcome = native.run(held, arguments, *rest)
            addresses.extend(array.ctypes.data for array in (*arguments, *outcome[0]))
            return outcome

    monkeypatch.setattr(model._runner, "native", Watched())
    result = model(x)
    assert addresses == [x.data_ptr(), result.data_ptr()]
    assert_close(result, x.relu())


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(17, 17), nn.Linear(17, 17)
        self.second.weight = self.first.weight
        self.register_buffer("kept", noise(17, seed=1))
        self.register_buffer("transient", noise(17, seed=2), persistent=False)
        self.attribute = noise(17, seed=3)

    def forward(self, x):
        y = self.second(self.first(x)) * self.kept + self.transient
        return y - self.attribute * torch.tensor([2.0], dtype=x.dtype)


def test_weights_of_every_kind_are_shared_and_tied_ones_are_one():
    module, x = Stateful().eval(), noise(2, 17)
    graph = ferrule.import_model(module, example=x)
    assert list(graph.inputs) == ["x"]
    matrices = [value for value in constants(graph) if value.shape == (17, 17)]
    assert [value.constant.ctypes.data for value in matrices] == [module.first.weight.data_ptr()]
    assert matrices[0].name in ("first.weight", "second.weight")
    assert_close(ferrule.compile(graph)(x), module(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_weights_of_half_precision(dtype):
    torch.manual_seed(0)
    module, x = nn.Linear(7, 3).to(dtype).eval(), noise(2, 7, dtype=dtype)
    assert_close(ferrule.compile(module, example=x)(x), module(x))


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: lambda x: net(input=x)])
def test_training_mode_warns_and_leaves_the_module_alone(wrap):
    torch.manual_seed(0)
    net, x = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.ReLU()), noise(5, 3)
    net(x)
    net[3].eval()
    before = copy.deepcopy(net)
    with pytest.warns(UserWarning, match="training mode") as caught:
        model = ferrule.compile(wrap(net), example=x)
    assert [warning.filename for warning in caught] == [__file__]
    assert [module.training for module in net.modules()] == [True, True, True, True, False]
    assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert_close(model(x), before.eval()(x))


def test_regions_without_gradients_or_with_autocast_are_inlined():
    class Regions(nn.Module):
        def forward(self, x):
            with torch.no_grad():
                y = x + 1
            with torch.autocast("cpu", torch.bfloat16):
                return y, y @ x

    x = noise(4, 4)
    assert_close(ferrule.compile(torch.export.export(Regions(), (x,)))(x), Regions()(x))
    assert_close(ferrule.compile(Regions().eval(), example=x)(x), Regions()(x))


def test_a_failure_names_the_module_and_the_line(capfd):
    class Gate(nn.Module):
        def forward(self, x):
            return sum(x[x > 0])

    with pytest.raises(ferrule.UnsupportedError) as caught:
        ferrule.compile(nn.Sequential(nn.ReLU(), Gate()).eval(), example=noise(2))
    cause, module, place, line = map(str.strip, str(caught.value).splitlines())
    assert "torch.cond" in cause
    assert module == "in 1 (Gate)"
    assert place == f"at {__file__}:{Gate.forward.__code__.co_firstlineno + 1}"
    assert line == "return sum(x[x > 0])"
    assert capfd.readouterr() == ("", "")


def test_an_error_in_a_run_names_the_module_and_the_line():
    class Table(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(5, 2)

        def forward(self, ids):
            return self.words(ids)

    model = ferrule.compile(Table().eval(), example=torch.tensor([1, 2]))
    line = Table.forward.__code__.co_firstlineno + 1
    with pytest.raises(
        ferrule.InputError, match=rf"(?s)'?words/embedding.*test_sources\.py:{line}"
    ):
        model(torch.tensor([1, 7]))


def test_outputs_may_be_results_or_inner_tensors():
    def function(x, y):
        return {"a": x.exp().neg(), "b": y + 1}

    x = noise(3)
    model = ferrule.compile(function, example=(x, x), outputs=["exp", "a"])
    assert names(model.inputs) == ["x"]
    assert_close(model(x), (x.exp(), -x.exp()))


@pytest.mark.parametrize(
    ("source", "example", "message"),
    [
        (nn.Linear(2, 2), None, r"needs `example`.*\(input\)"),
        (nn.Linear(2, 2), {"x": noise(2)}, "does not fit the model's parameters"),
        (nn.Linear(2, 2).eval(), noise(3), "cannot trace the model: RuntimeError"),
        (nn.Linear(2, 2).state_dict(), None, "state dict.*load_state_dict"),
        ({"epoch": 3, "model": nn.Linear(2, 2).state_dict()}, None, "state dict"),
        (lambda x: {"a.0": x, "a": [x]}, noise(2), r"flatten to the name 'a\.0'"),
    ],
)
def test_a_wrong_source_or_example_says_what_to_pass(source, example, message):
    with pytest.raises(ferrule.FerruleError, match=message):
        ferrule.compile(source, example=example)


def test_a_foreign_source_does_not_import_torch(tmp_path):
    (tmp_path / "other.bin").write_bytes(b"PK\x03\x04 not a model")
    script = (
        "import sys, pathlib\n"
        "from ferrule_pytorch.plugin import PyTorchFrontend\n"
        "sources = (pathlib.Path(sys.argv[1]), b'abc', len, {'a': 1})\n"
        "assert not any(map(PyTorchFrontend().recognizes, sources))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "other.bin"], check=True)
