"""TorchScript as a source, against TorchScript's own interpreter."""

import io
import zipfile
from typing import Optional

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import ferrule
from harness import noise

# ruff: noqa: UP045

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*deprecated", "ignore::torch.jit.TracerWarning"
)

ROWS = {"x": ("rows", 3)}


def agree(program, *cases, source=None, **options):
    """One compiled model gives what `program` does for each case, a tensor or a tuple."""
    model = ferrule.compile(program if source is None else source, **options)
    for case in cases:
        inputs = case if isinstance(case, tuple) else (case,)
        actual = model(*inputs)
        with torch.no_grad():
            expected = program(*inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
    return model


def agree_at_every_length(function):
    cases = [noise(rows, 3, seed=seed) for rows in (0, 1, 2, 5) for seed in (0, 1)]
    return agree(torch.jit.script(function), *cases, shapes=ROWS)


def saved(program):
    buffer = io.BytesIO()
    torch.jit.save(program, buffer)
    return buffer.getvalue()


def seeded(module):
    for seed, tensor in enumerate(module.state_dict().values()):
        if tensor.is_floating_point():
            tensor.copy_(noise(*tensor.shape, seed=seed).abs() * 0.3 + 0.05 * (tensor.ndim == 1))
            tensor.sub_(0.2 * (tensor.ndim > 1))
    return module.eval()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True)])
        self.drop, self.head = nn.Dropout(), nn.Linear(4, 2)
        self.scale = noise(2)

    def forward(self, image):
        for stage in self.stages:
            image = stage(image)
        image[:, 1:3, 0] = image[:, :2, 1] * 2.5
        large = functional.interpolate(image, scale_factor=2.0)
        pooled = functional.adaptive_avg_pool2d(large, 1).view(image.size(0) * 2 // 2, 4)
        return {"scores": self.head(self.drop(pooled)) * self.scale, "pooled": pooled}


@pytest.mark.parametrize("form", ["traced", "frozen", "scripted file"])
def test_a_network_with_a_free_batch(form, tmp_path):
    network, images = seeded(Network()), [noise(size, 3, 5, 6) for size in (1, 3)]
    if "traced" in form:
        program = torch.jit.trace(network, images[0], strict=False)
    else:
        program = torch.jit.script(network)
    source = program = torch.jit.freeze(program) if form == "frozen" else program
    if "file" in form:
        source = tmp_path / "network.pt"
        source.write_bytes(saved(program))
    model = agree(program, *images, source=source, shapes={"image": ("batch", 3, 5, 6)})
    assert [port.name for port in model.inputs] == ["image"]
    assert [port.name for port in model.outputs] == ["scores", "pooled"]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm = nn.Embedding(7, 3), nn.LSTM(3, 4, batch_first=True)

    def forward(self, tokens):
        return self.lstm(self.embed(tokens))


@pytest.mark.parametrize("traced", [True, False])
def test_an_lstm_with_a_free_batch_and_length(traced):
    network = seeded(Recurrent())
    cases = [noise(*shape, dtype=torch.int64) % 7 for shape in ((2, 5), (1, 1), (3, 4))]
    program = torch.jit.trace(network, cases[0]) if traced else torch.jit.script(network)
    example = None if traced else (cases[0],)
    agree(program, *cases, source=saved(program), example=example, shapes={"tokens": ("n", "t")})


def test_a_scripted_transformer_layer():
    layer = seeded(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True))
    agree(torch.jit.script(layer), noise(3, 2, 4), shapes={"src": (3, 2, 4)})


def test_a_trace_computes_with_sizes():
    def function(x, counts):
        half = x.size(1) // 2
        width = torch.div(x.size(1), 2, rounding_mode="trunc") - half + x.size(1)
        steps = torch.arange(width) / x.size(0) ** 0.5
        return x.reshape(-1, half, 2).sum(2), steps, counts * 2.5, counts % 3, 7 - counts

    counts = noise(4, dtype=torch.int32)
    program = torch.jit.trace(function, (noise(3, 4), counts))
    agree(program, (noise(3, 4), counts), (noise(3, 10), counts), shapes={"x": (3, "width")})


def test_arguments_that_are_not_tensors():
    @torch.jit.script
    def function(
        x, pair: list[Tensor], bias: Optional[Tensor] = None, times: int = 2, k: float = 1
    ):
        for index in range(times):
            x = x * pair[index % len(pair)] + k
        if isinstance(bias, Tensor):
            x = x + bias
        return [x, torch.tensor([x.size(0), times]).to(x.dtype)]

    x, pair = noise(2, 3), [noise(3), noise(1)]
    agree(function, (x, pair), example=(x, pair))
    agree(function, (x, pair, x, 3), example={"x": x, "pair": pair, "bias": x, "times": 3})


def test_a_scripted_model_without_types_says_what_to_pass():
    with pytest.raises(ferrule.InputError, match=r"input 'image'.*example="):
        ferrule.compile(torch.jit.script(Network().eval()))


def test_training_mode_warns():
    with pytest.warns(UserWarning, match="training mode"):
        ferrule.import_model(torch.jit.script(nn.Linear(3, 2)), example=(noise(1, 3),))


def test_branches_on_sizes_and_data():
    def function(x):
        if x.size(0) == 0:
            return x.new_ones(3)
        y, scale = x * 1, 1
        if x.size(0) > 1 and x.sum() > 0:
            y[0] = -y[-1]
            scale = 3
        elif x.size(0) == 1:
            y = y.exp()
        y += 1
        return y.sum(0) * scale

    agree_at_every_length(function)


def test_a_loop_over_a_free_size():
    def function(x):
        total, copy, count = torch.zeros(3), x.clone(), 0
        for index in range(x.size(0)):
            total += x[index] * index
            copy[index] = total
            count += 2
        return total * count, copy

    agree_at_every_length(function)


def test_a_loop_that_data_ends():
    def function(x):
        total, steps = x.abs().sum(0) + 0.1, 0.0
        while bool(total.sum() < 50):
            total = total * 2
            steps += 1.5
            if total[0] > 9:
                break
        return total + steps

    agree_at_every_length(function)


def test_a_recurrence_that_collects_its_steps():
    def function(x):
        state, steps, outputs = (torch.zeros(3), torch.ones(3)), x.unbind(0), [torch.ones(3)]
        for index in range(len(steps)):
            state = (torch.tanh(steps[index] + state[1]), state[0])
            outputs += [state[0]]
        return torch.stack(outputs, 1), torch.cat(outputs), state

    agree_at_every_length(function)


def test_a_return_from_within_nested_loops():
    def function(x):
        total = torch.zeros(())
        for row in x:
            for index in range(x.size(0) - 1, -1, -2):
                total += row[0] * x[index, 1]
            if total > 0.5:
                return row * total
        return total.expand(3)

    agree_at_every_length(function)


def test_a_branch_that_only_raises_is_checked_at_run_time():
    def function(x):
        if x.size(0) > 2:
            assert x.size(0) != 4, "four rows"
        return x + 1

    model = agree_at_every_length(function)
    with pytest.raises(ferrule.InputError, match="four rows"):
        model(noise(4, 3))


def grows(x):
    y = torch.ones(1, 3)
    for _ in range(x.size(0)):
        y = torch.cat([y, y])
    return y


def changes_rank(x):
    return x.sum() if x.sum() > 0 else x


def writes_under_another_name(x):
    kept = x * 2
    chosen = kept if x.sum() > 0 else x * 3
    chosen.add_(1)
    return kept


def writes_to_a_view_in_a_loop(x):
    total = torch.zeros(2, 3)
    row = total[0]
    for index in range(x.size(0)):
        row += x[index]
    return x + total[0]


def appends_sometimes(x):
    items = [x]
    if x.sum() > 0:
        items.append(x)
    return torch.cat(items)


def reads_what_it_collects(x):
    items = [x.sum(0)]
    for index in range(x.size(0)):
        items.append(items[-1] + x[index])
    return torch.stack(items)


def writes_a_file(x):
    torch.save(x, "never-written.pt")
    return x


def reads_a_file(x):
    return x + torch.from_file("never-read.bin", size=3)


@torch.jit.ignore
def in_python(x):
    return x


def calls_python(x):
    return in_python(x)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (grows, "before an iteration"),
        (changes_rank, "rank 0 on one side"),
        (writes_under_another_name, "under another name"),
        (writes_to_a_view_in_a_loop, "under another name"),
        (appends_sometimes, "changes a list"),
        (reads_what_it_collects, "changes a list"),
        (writes_a_file, "writes a file"),
        (reads_a_file, "reads a file"),
        (calls_python, "calls Python"),
    ],
)
def test_what_cannot_convert_is_refused_with_its_line(function, reason):
    with pytest.raises(ferrule.UnsupportedError, match=rf"test_torchscript.py:\d+.*{reason}"):
        ferrule.compile(torch.jit.script(function), shapes=ROWS, trust=True)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_state_between_calls_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match=r"keeps state in .*calls'"):
        ferrule.compile(torch.jit.script(Counter().eval()), shapes=ROWS)


class Restored(nn.Module):
    def __init__(self, path):
        super().__init__()
        self.path = path

    @torch.jit.export
    def __getstate__(self):
        return self.path, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[str, bool]):
        self.path, self.training = state
        torch.save(torch.ones(1), self.path)

    def forward(self, x):
        return x + 1


def test_a_file_that_runs_code_as_it_loads_needs_trust(tmp_path):
    mark = tmp_path / "mark"
    program = torch.jit.script(Restored(str(mark)).eval())
    with pytest.raises(ferrule.ModelError, match=r"__setstate__.*trust=True"):
        ferrule.compile(saved(program), shapes=ROWS)
    assert not mark.exists()
    agree(program, noise(2, 3), source=saved(program), shapes=ROWS, trust=True)
    assert mark.exists()


def edited(data, old, new):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as before, zipfile.ZipFile(result, "w") as after:
        for name in before.namelist():
            record = before.read(name)
            after.writestr(name, record.replace(old, new) if name.endswith(".py") else record)
    return result.getvalue()


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        ("input: Tensor, unused: NoneType=torch.save(1, {path}))", "calls torch.save outside"),
        ("input: Tensor # a comment\n)", "not as torch.jit.save writes it"),
    ],
)
def test_code_that_is_run_as_it_is_compiled_needs_trust(new, reason, tmp_path):
    mark, data = tmp_path / "mark", saved(torch.jit.script(nn.Tanh().eval()))
    data = edited(data, b"input: Tensor)", new.format(path=f'"{mark}"').encode())
    with pytest.raises(ferrule.ModelError, match=reason):
        ferrule.compile(data, example=(noise(2),))
    assert not mark.exists()


def test_a_damaged_file_is_a_model_error():
    data = edited(saved(torch.jit.script(nn.Tanh().eval())), b"torch.tanh", b"torch.nothing")
    with pytest.raises(ferrule.ModelError, match="cannot load"):
        ferrule.compile(data, example=(noise(2),))


@pytest.mark.pretrained
@pytest.mark.parametrize("traced", [True, False])
def test_resnet(traced):
    from torchvision.models import resnet18  # noqa: PLC0415

    torch.manual_seed(0)
    network, images = resnet18(), [noise(size, 3, 64, 64) for size in (1, 3)]
    network(noise(8, 3, 64, 64))  # for statistics that are not the initial ones
    network.eval()
    program = torch.jit.trace(network, images[0]) if traced else torch.jit.script(network)
    agree(program, *images, source=saved(program), shapes={"x": ("batch", 3, 64, 64)})
