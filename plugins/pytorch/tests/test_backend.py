"""`torch.compile(..., backend="ferrule")`, against eager PyTorch."""

import gc

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

import ferrule
from ferrule_pytorch import backend
from harness import noise


@pytest.fixture(autouse=True)
def models(monkeypatch):
    """Every model that the backend compiles."""
    compiled, original = [], ferrule.compile

    def counting(*arguments, **options):
        compiled.append(original(*arguments, **options))
        return compiled[-1]

    monkeypatch.setattr(ferrule, "compile", counting)
    torch.manual_seed(0)
    with torch.no_grad():
        yield compiled
    torch.compiler.reset()


def compiled(function, fullgraph=True, **options):
    """With `fullgraph`, nothing is left for PyTorch to compute."""
    return torch.compile(function, backend="ferrule", fullgraph=fullgraph, **options)


def network():
    return nn.Sequential(nn.Linear(3, 40), nn.LayerNorm(40), nn.BatchNorm1d(40), nn.GELU()).eval()


def agree(fast, eager, *inputs):
    torch.testing.assert_close(fast(*inputs), eager(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("dynamic", "count"), [(True, 1), (None, 2)])
def test_sizes_share_a_model_whose_weights_are_constants(dynamic, count, models):
    net = network()
    fast = compiled(net, dynamic=dynamic, options={"threads": 1, "opt_level": 1})
    for rows in (2, 4, 5, 9):
        agree(fast, net, noise(rows, 3))
    assert len(models) == count
    assert [port.shape[1:] for port in models[-1].inputs if port.shape] == [(3,)]


def test_numbers_as_arguments_and_results(models):
    def function(x, shift, scale):
        return (x + shift) * scale, torch.arange(abs(shift)), x.size(0) * 2

    fast = compiled(function, dynamic=True)
    for rows, shift, scale in ((2, 3, 0.5), (4, 5, 1.5), (5, -4, 2.5), (5, 0, 3.5), (2, 1, 0.1)):
        agree(fast, function, noise(rows, 3), shift, scale)
    assert 1 <= len(models) <= 3


def test_a_graph_break(models):
    def function(x):
        y = x.sin()
        return y * 2 if y.sum() > 0 else y - 1

    fast = compiled(function, fullgraph=False)
    for x in (torch.ones(3), -torch.ones(3)):
        agree(fast, function, x)
    assert len(models) == 3


def test_changed_weights_are_seen(models):
    net, x = nn.Linear(3, 40), noise(2, 3)
    fast = compiled(net)
    changes = [
        lambda: None,
        lambda: net.weight[1, 1].fill_(5),
        lambda: net.bias.data.mul_(2),
        lambda: setattr(net.weight, "data", noise(40, 3)),
        lambda: setattr(net, "bias", nn.Parameter(noise(40))),
    ]
    for change in changes:
        change()
        agree(fast, net, x)
    count = len(models)
    for _ in range(3):  # by now it is an input
        net.weight.add_(1)
        agree(fast, net, x)
    assert len(models) == count


@pytest.mark.parametrize("name", ["0.weight", "1.weight", "1.bias"])
def test_a_write_of_one_element_that_leaves_no_mark_is_seen(name):
    net, ids = nn.Sequential(nn.Embedding(50, 30), nn.Linear(30, 40)), torch.tensor([49, 3])
    net[1].weight.data = noise(30, 40).t()
    weight, fast = net.get_parameter(name), compiled(net)
    array, last = weight.detach().numpy(), (-1,) * weight.ndim
    agree(fast, net, ids)
    for values in (array, weight.data):
        values[last] += 5
        agree(fast, net, ids)


def test_modules_of_one_kind_keep_their_own_weights(models):
    fast, nets, x = compiled(lambda net, x: net(x)), [nn.Linear(3, 2), nn.Linear(3, 2)], noise(3)
    for index in (0, 1, 0, 1):
        torch.testing.assert_close(fast(nets[index], x), nets[index](x))
    assert len(models) == 2
    nets.clear()
    gc.collect()
    net = nn.Linear(3, 2)
    torch.testing.assert_close(fast(net, x), net(x))


def test_arguments_and_buffers_are_changed_in_place():
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))
            self.norm = nn.BatchNorm1d(3)

        def forward(self, x):
            x[0] *= 2
            self.total += x.sum(0)
            return self.norm(x) + self.total

    eager, other = Accumulator(), Accumulator()
    fast, xs = compiled(other), [noise(4, 3), noise(4, 3)]
    for _ in range(2):
        torch.testing.assert_close(fast(xs[0]), eager(xs[1]), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(xs[0], xs[1])
    torch.testing.assert_close(other.state_dict(), eager.state_dict())


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_stay_views(dynamic):
    def function(x):
        y = x * 2
        return x[1:].t(), y, y[:, 1], y[0].expand(2, -1)

    outcomes = []
    for run in (compiled(function, dynamic=dynamic), function):
        x = noise(6, 3)[2:]
        results = run(x)
        results[0].add_(1)
        results[2].zero_()
        outcomes.append((x, results))
    torch.testing.assert_close(*outcomes)


def test_a_write_to_an_argument_that_is_passed_twice_is_refused():
    def function(x, y):
        return x.add_(1) + y

    fast, x = compiled(function), noise(4)
    with pytest.raises(ferrule.UnsupportedError, match="shares its memory"):
        fast(x[:3], x[1:])


def test_a_gradient_is_an_error():
    net, x = network(), noise(2, 3)
    with torch.enable_grad():
        result = compiled(net)(x)
        torch.testing.assert_close(result, net(x), rtol=1e-4, atol=1e-5)
        with pytest.raises(ferrule.UnsupportedError, match="no gradients"):
            result.sum().backward()


def test_inference_mode():
    net = network()
    with torch.inference_mode():
        agree(compiled(net), net, noise(2, 3))


def test_autocast_is_refused():
    with torch.autocast("cpu"), pytest.raises(BackendCompilerFailed, match="under autocast"):
        compiled(nn.Linear(3, 2))(noise(2, 3))


def test_an_operator_without_a_converter_is_an_error():
    @torch.library.custom_op("ferrule_tests::opaque", mutates_args=())
    def opaque(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    opaque.register_fake(torch.empty_like)
    with pytest.raises(ferrule.UnsupportedError, match="ferrule_tests::opaque"):
        compiled(lambda x: opaque(x) * 2)(noise(2))


@pytest.mark.pretrained
def test_real_networks(models):
    from torchvision.models import resnet18  # noqa: PLC0415
    from transformers import BertConfig, BertModel  # noqa: PLC0415

    resnet = resnet18().eval()
    bert = BertModel(BertConfig(num_hidden_layers=1, hidden_size=48, vocab_size=9)).eval()
    fast_resnet, fast_bert = compiled(resnet, dynamic=True), compiled(bert, dynamic=True)
    for size in (2, 3):
        agree(fast_resnet, resnet, noise(size, 3, 32 + size * 8, 64))
        agree(fast_bert, bert, noise(size, size + 4, dtype=torch.int64) % 9)
    assert len(models) == 2


def test_an_unknown_option_is_named():
    with pytest.raises(ferrule.InputError, match="no option 'speed'"):
        backend.backend(torch.fx.symbolic_trace(nn.ReLU()), [], options={"speed": 3})
