"""Saved models, and `trust`. Every payload here does nothing but create a file in `tmp_path`."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
from harness import noise


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)
        self.second.weight = self.first.weight
        self.register_buffer("shift", noise(2, 3, dtype=torch.bfloat16).t(), persistent=False)
        self.requires_grad_(False).eval()

    def forward(self, x, *, gain):
        y = self.second(self.first(x)) @ self.shift.float() * torch.tensor(2.0)
        y = y.masked_fill(y > 1e9, -torch.inf)
        return {"y": torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,)), "rest": [x * gain, None]}


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def pickled(item):
    file = io.BytesIO()
    torch.save(item, file)
    return file.getvalue()


pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")  # of the transposed buffer


@pytest.fixture(scope="module")
def archive():
    free = {"x": {0: torch.export.Dim("batch")}, "gain": None}
    file = io.BytesIO()
    torch.export.save(
        torch.export.export(Net(), (noise(2, 3),), {"gain": 3}, dynamic_shapes=free), file
    )
    return file.getvalue()


@pytest.fixture
def marker(tmp_path):
    return tmp_path / "marker"


def edited(archive, edits):
    """A copy of an archive, in which each member that ends with a key goes through its function."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        assert all(any(name.endswith(end) for name in old.namelist()) for end in edits)
        for name in old.namelist():
            edit = next((edit for end, edit in edits.items() if name.endswith(end)), bytes)
            new.writestr(name, edit(old.read(name)))
    return result.getvalue()


def in_json(change):
    def edit(content):
        document = json.loads(content)
        change(document)
        return json.dumps(document)

    return edit


def assert_is_the_net(model):
    for size in (1, 5):
        assert_close(dict(model(noise(size, 3), gain=3)), Net()(noise(size, 3), gain=3))


def test_an_archive_loads_from_a_file_of_any_name_without_unpickling(
    archive, tmp_path, monkeypatch
):
    (tmp_path / "net.bin").write_bytes(archive)
    with monkeypatch.context() as patch:
        for module, name in [(torch, "load"), (pickle, "loads"), (pickle, "load")]:
            patch.setattr(module, name, lambda *_, **__: pytest.fail("something was unpickled"))
        model = ferrule.compile(tmp_path / "net.bin")
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["x", "y", "rest.0"]
    assert_is_the_net(model)


def test_the_sample_input_and_the_names_of_arguments_are_never_run(archive, marker):
    code = f"x=open({str(marker)!r}, 'w')"

    def rename(document):
        call = document["graph_module"]["module_call_graph"][0]["signature"]
        call["forward_arg_names"][0] = code

    edits = {
        "sample_inputs/model.pt": lambda _: pickled(Touch(marker)),
        "models/model.json": in_json(rename),
    }
    assert_is_the_net(ferrule.compile(edited(archive, edits)))
    assert not marker.exists()


def size_of_x(document):
    return document["graph_module"]["graph"]["tensor_values"]["x"]["sizes"][0]["as_expr"]


def first_node(document):
    return document["graph_module"]["graph"]["nodes"][0]


def first_parameter(document):
    return document["graph_module"]["signature"]["input_specs"][0]["parameter"]


@pytest.mark.parametrize(
    "plant",
    [
        lambda document, code: size_of_x(document).update(expr_str=code),
        lambda document, code: size_of_x(document).update(expr_str=f"Max({code!r}, 1)"),
        lambda document, code: size_of_x(document).update(expr_str=[code]),
        lambda document, code: size_of_x(document).update(expr_str={"as_string": code}),
        lambda document, code: size_of_x(document).update(hint={"as_int": code}),
        lambda document, _: first_parameter(document).update(parameter_name="__class__.forward"),
        lambda document, code: first_node(document).update(name=f"a = {code}; b"),
        lambda document, code: first_parameter(document).update(parameter_name=f'a" + {code} + "'),
        lambda document, _: first_node(document).update(target="torch.os.system"),
        lambda document, _: first_node(document).update(target="torch.save"),
        lambda document, _: first_node(document).update(target="torch.ops.aten.from_file.default"),
    ],
)
def test_code_in_the_graph_is_refused(archive, marker, plant):
    code = f"open({str(marker)!r}, 'w')"
    edit = in_json(lambda document: plant(document, code))
    with pytest.raises(ferrule.ModelError, match="trust=True"):
        ferrule.compile(edited(archive, {"models/model.json": edit}))
    assert not marker.exists()


def test_code_in_a_guard_is_never_run(archive, marker):
    edit = in_json(lambda document: document.update(guards_code=[f"open({str(marker)!r}, 'w')"]))
    with pytest.raises(ferrule.UnsupportedError, match="cannot check"):
        ferrule.compile(edited(archive, {"models/model.json": edit}))
    assert not marker.exists()


def test_a_pickled_weight_with_code_needs_trust(archive, marker):
    def mark_as_pickled(document):
        entry = document["config"]["first.bias"]
        assert entry["path_name"] == "weight_1"
        entry["use_pickle"] = True

    bias = Net().first.bias
    bias.note = Touch(marker)
    edits = {"weights_config.json": in_json(mark_as_pickled), "weight_1": lambda _: pickled(bias)}
    with pytest.raises(ferrule.ModelError, match=r"weight_1.*trust=True"):
        ferrule.compile(edited(archive, edits))
    assert not marker.exists()
    assert_is_the_net(ferrule.compile(edited(archive, edits), trust=True))
    assert marker.exists()


def test_a_pickled_module_needs_trust_and_an_example(marker):
    net, x = nn.Linear(3, 2).eval(), noise(2, 3)
    net.note = Touch(marker)
    with pytest.raises(ferrule.ModelError, match="trust=True and `example`"):
        ferrule.compile(pickled(net), example=x)
    assert not marker.exists()
    with pytest.raises(ferrule.InputError, match="needs `example`"):
        ferrule.compile(pickled(net), trust=True)
    assert_close(ferrule.compile(pickled(net), example=x, trust=True)(x), net(x))


@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_saved_state_dict_says_what_to_pass(tmp_path, trust, zipped):
    torch.save(Net().state_dict(), tmp_path / "net.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ferrule.ModelError, match="state dict"):
        ferrule.compile(tmp_path / "net.pth", trust=trust)


def test_damage_is_reported(archive, tmp_path):
    (tmp_path / "net.pt2").write_bytes(archive[: len(archive) // 2])
    with pytest.raises(ferrule.ModelError, match="cut short"):
        ferrule.compile(tmp_path / "net.pt2")
    for member in ("models/model.json", "weight_0"):
        with pytest.raises(ferrule.ModelError, match="damaged"):
            ferrule.compile(edited(archive, {member: lambda content: content[:8]}))


@pytest.mark.parametrize(("stride", "problem"), [(0, "repeat it to"), (1, "damaged")])
def test_a_weight_of_an_absurd_shape(archive, stride, problem):
    def stretch(document):
        meta = document["config"]["first.bias"]["tensor_meta"]
        meta.update(sizes=[{"as_int": 2**40}], strides=[{"as_int": stride}])

    with pytest.raises(ferrule.FerruleError, match=problem):
        ferrule.compile(edited(archive, {"weights_config.json": in_json(stretch)}))
