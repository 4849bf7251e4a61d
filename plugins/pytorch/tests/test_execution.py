"""Running a source in PyTorch, for `verify`."""

import io
import warnings

import pytest
import torch

import ferrule
from ferrule import ops
from ferrule.frontend import ConverterMap, ReadOptions
from ferrule.testing import assert_close, check
from ferrule_pytorch.converters import all_converters
from ferrule_pytorch.plugin import PyTorchFrontend
from harness import noise

X = noise(3, 4)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", noise(4, 5))
        self.drop, self.act = torch.nn.Dropout(), torch.nn.Tanh()
        self.eval()

    def forward(self, x, scale: float = 2.0):
        x = x.clone().mul_(scale)
        return self.act(self.drop(x @ self.weight)).max(1)[0], x.shape[1]


def saved(save, program):
    save(program, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("form", ["module", "program", "archive", "script", "saved script"])
def test_outputs_and_the_tensors_before_them(form):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        source = {
            "module": Net,
            "program": lambda: torch.export.export(Net(), (X.clone(), 2.0)),
            "archive": lambda: saved(torch.export.save, torch.export.export(Net(), (X.clone(),))),
            "script": lambda: torch.jit.script(Net()),
            "saved script": lambda: saved(torch.jit.save, torch.jit.script(Net())),
        }[form]()
    frontend, inputs = PyTorchFrontend(), {"x": X.numpy().copy()}
    model = frontend.read(source, ReadOptions((X.clone(),), converters=all_converters()))
    (name,) = next(node.outputs for node in model.graph.nodes if node.op_type == "aten::tanh")
    results = frontend.run(source, model, inputs, ReadOptions(outputs=[name, "output"]))
    active = torch.tanh(2 * X @ noise(4, 5)).numpy()
    assert_close([results[name], results["output"]], [active, active.max(1)])
    assert_close(inputs["x"], X.numpy())


def test_a_module_in_training_mode_is_run_as_it_is_compiled():
    net = Net().train()
    with pytest.warns(UserWarning, match="training mode"):
        check(net, {"x": X}, example=(X.clone(),), free={"x": ("n", 4)}, others=[{"x": X[:1]}])
    assert net.training


def test_verify_names_a_wrong_converter(monkeypatch):
    converters = ConverterMap()
    converters.add("aten::tanh")(ops.sigmoid)
    planted = ConverterMap(all_converters(), converters)
    monkeypatch.setattr(PyTorchFrontend, "converters", lambda _: planted)
    assert "aten::tanh node 'act/tanh'" in str(ferrule.verify(Net(), (X.clone(),)).finding)
