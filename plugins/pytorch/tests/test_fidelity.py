"""Where a trace could part from eager mode unseen, it is either mended or refused."""

import contextlib
import functools
import io
import logging
import numbers
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
from ferrule_pytorch.backend import backend
from harness import Function, noise


def script(function):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated
        return torch.jit.script(function)


def archive(program):
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (lambda x, _: x.relu_(), "x"),
        (lambda x, _: x.view(-1)[1:].mul_(2), "x"),
        (lambda x, _: x.data.zero_(), "x"),
        (lambda x, _: x.t_(), "x"),
        (lambda x, _: x.unsqueeze_(0), "x"),
        (lambda x, past: torch.add(x, 1, out=past["keys"][0]), "past.keys.0"),
        (lambda x, past: past["keys"].append(x), "past.keys"),
        (lambda x, past: past.update(keys=[x]), "past.keys"),
    ],
)
def test_a_write_to_an_input_is_refused_by_name(write, name):
    def function(x, past):
        write(x, past)
        return x + 1

    example = noise(2, 2), {"keys": [noise(2, 2)]}
    with pytest.raises(ferrule.UnsupportedError, match=f"writes to its input '{name}"):
        ferrule.compile(function, example=example)
    assert_close(example, (noise(2, 2), {"keys": [noise(2, 2)]}))


def doubles_a_row(x):
    x[0] *= 2
    return x + 1


def test_a_write_to_an_input_is_refused_in_every_kind_of_source():
    program = torch.export.export(Function(doubles_a_row), (noise(2, 2),))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sources = program, archive(program), program.run_decompositions(), script(doubles_a_row)
    for source in sources:
        with pytest.raises(ferrule.UnsupportedError, match="writes to its input"):
            ferrule.compile(source, example=(noise(2, 2),))


def test_writes_that_the_caller_cannot_miss_compile():
    def function(features):
        x = nn.functional.dropout(features["x"], training=False, inplace=True)
        x[:] = x
        features["y"] = x.clone().mul_(2).t_()
        return features

    model = ferrule.compile(function, example=({"x": noise(2, 3)},))
    assert_close(dict(model({"x": noise(2, 3)})), function({"x": noise(2, 3)}))


def test_an_assignment_to_data_is_refused():
    def function(x):
        y = x * 2
        y.data = y + 1
        return y

    with pytest.raises(ferrule.UnsupportedError, match=r"\.data` at .*test_fidelity"):
        ferrule.compile(function, example=noise(2))


@pytest.mark.parametrize(
    "is_special",
    [
        lambda x: x.shape[0] == 1,
        lambda x: x.shape[0] < 2,
        lambda x: not x.numel(),
        lambda x: x[:1].shape[0] != 1,
        lambda x: x.numel() == 1,
    ],
)
def test_a_branch_that_shows_only_on_rare_values_is_kept(is_special):
    def limited(x):
        y = torch.cat([x.sum(0), x.new_zeros(1)]) + 50
        return y if is_special(x) else y.clamp(max=x.shape[0] * 99)

    model = ferrule.compile(limited, example=noise(3, 2), shapes={"x": ("n", "m")})
    for shape in [(0, 2), (1, 2), (1, 1), (2, 1), (4, 3), (2, 0)]:
        x = torch.full(shape, 100.0)
        assert_close(model(x), limited(x))


def test_a_guard_on_another_size_goes_only_if_both_sides_are_the_same():
    def function(x, y):
        x = x if x.shape[0] == y.shape[0] else x.contiguous()
        return (x if x.shape[0] == 16 else x.clamp(-10, 10)).sum() + y

    model = ferrule.compile(function, example=(noise(3), noise(4)), shapes={"*": (None,)})
    assert_close(model(noise(5), noise(5)), function(noise(5), noise(5)))
    with pytest.raises(ferrule.InputError, match="!= 16"):
        model(noise(16), noise(5))


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: float(x.max().numpy()),
        lambda x: len(list(x[x > 0])),
        lambda x: {3: 2}[x.shape[0]],
        lambda x: len(f"{x.sum().item():.2f}"),
    ],
)
def test_a_model_may_not_swallow_the_tracers_error(ask):
    def function(x):
        with contextlib.suppress(BaseException):
            return x * ask(x)
        return x

    with pytest.raises(ferrule.UnsupportedError, match=r"(?s)only tracing raises.*test_fidelity"):
        ferrule.compile(function, example=noise(3), shapes={"x": ("n",)})


def test_a_model_may_catch_what_eager_mode_raises_too():
    def function(x):
        for attempt in (lambda: x.view(7), lambda: x.size(4), lambda: int("x"), lambda: x.absent):
            with contextlib.suppress(RuntimeError, IndexError, ValueError, AttributeError):
                return attempt()
        return x * 2

    assert_close(ferrule.compile(function, example=noise(3))(noise(3)), noise(3) * 2)


def test_a_model_that_evades_the_tracer_or_seeds_itself_is_refused():
    def evasive(x):
        return x * {"3": 1.005}.get(f"{x.shape[0]}", 1)

    def seeded(x):
        torch.manual_seed(0)
        return x + torch.rand(3)

    with pytest.raises(ferrule.UnsupportedError, match="being traced"):
        ferrule.compile(evasive, example=noise(3), shapes={"x": ("n",)})
    with pytest.raises(ferrule.UnsupportedError, match="seeds"):
        ferrule.compile(seeded, example=noise(3))


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "asks",
    [
        lambda: torch.compiler.is_compiling(),  # noqa: PLW0108
        torch.compiler.is_compiling,
        torch.compiler.is_exporting,
        torch.compiler.is_dynamo_compiling,
        torch._dynamo.is_compiling,
        torch._utils.is_compiling,
        torch.jit.is_tracing,
        torch.onnx.is_in_onnx_export,
    ],
)
def test_a_model_that_asks_whether_it_is_compiled_takes_its_eager_path(asks):
    model = ferrule.compile(lambda x: x if asks() else x.clamp(max=5), example=torch.ones(2))
    assert model(torch.tensor([1.0, 9.0])).tolist() == [1, 5]


def test_so_does_one_that_asks_through_transformers():
    asks = pytest.importorskip("transformers.utils").is_torchdynamo_compiling
    test_a_model_that_asks_whether_it_is_compiled_takes_its_eager_path(asks)


def limits(asks):
    """A function whose paths agree on an example of ones."""
    return lambda x: x.clamp(max=5) if asks(x) else x + 0


def check_eager_path(function):
    model = ferrule.compile(function, example=torch.ones(3), shapes={"x": ("n",)})
    x = torch.tensor([1.0, 9.0, 2.0, 3.0])
    assert model(x).tolist() == function(x).tolist()
    return model


@functools.singledispatch
def dispatches(_):
    return False


dispatches.register(int, lambda _: True)


def matches(size):
    match size:
        case int():
            return True
    return False


def is_set(flag):
    return flag is True


WEIGHT = nn.Parameter(torch.ones(1))


@pytest.mark.parametrize(
    "asks",
    [
        lambda x: isinstance(x.shape[0], int) and x.shape[0] > 1,
        lambda x: not isinstance(x.shape[0], torch.SymInt),
        lambda x: isinstance(x.shape[0], numbers.Integral),
        lambda x: isinstance(x.shape[0] / 2, float | complex),
        lambda x: isinstance(x.shape[0] > 1, bool),
        lambda x: set(map(type, x.shape)) == {int},
        lambda x: x.shape[0].__class__ is int,
        lambda x: x.__class__ is torch.Tensor,
        lambda x: np.isscalar(x.shape[0]),
        lambda x: dispatches(x.shape[0]),
        lambda x: matches(x.shape[0]),
        lambda x: is_set(x.shape[0] > 1),
        lambda x: type(x) is torch.Tensor and type(WEIGHT) is nn.Parameter,
    ],
)
def test_a_test_of_a_type_has_eager_modes_answer(asks):
    assert check_eager_path(limits(asks))(torch.full((2,), 9.0)).tolist() == [5, 5]
    assert not {"type", "isinstance"} & globals().keys()
    assert "__class__" not in vars(torch.SymInt)


def test_a_branch_on_a_size_behind_a_test_of_its_type_is_guarded():
    model = check_eager_path(limits(lambda x: type(x.shape[0]) is int and x.shape[0] > 99))
    with pytest.raises(ferrule.InputError, match="test_fidelity"):
        model(torch.ones(100))


def test_type_is_still_a_class_to_a_traced_model():
    def asks(_):
        class Meta(type):
            def __new__(cls, *arguments):
                return type.__new__(cls, *arguments)

        made = Meta("Made", (type("Base", (), {"limit": 5}),), {})
        assert type(made) is Meta
        assert type(int) is type
        assert isinstance(made, type)
        assert issubclass(Meta, type)
        assert not isinstance(made(), type | None)
        assert type[int].__args__ == (int,)
        return made.limit

    check_eager_path(limits(asks))


def on_values(body):
    return lambda x: torch.cond(x.sum() > 0, body, torch.neg, (x,))


def on_sizes(body):
    return lambda x: torch.cond(x.shape[0] > 2, body, torch.neg, (x,))


def in_a_loop(body):
    def function(x):
        start = torch.zeros(()), x
        return torch.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, body(y)), start)[1]

    return function


@pytest.mark.parametrize("enclose", [on_values, on_sizes, in_a_loop])
def test_a_branch_or_a_loop_has_eager_modes_answers(enclose):
    def asks(x):
        return not torch.compiler.is_exporting() and isinstance(x.shape[0], int)

    function = enclose(limits(asks))
    model = check_eager_path(lambda x: function(x) if type(x) is torch.Tensor else x)
    assert model(torch.full((3,), 9.0)).tolist() == [5, 5, 5]


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    "asks",
    [torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling, torch._utils.is_compiling],
)
def test_only_a_branch_on_values_is_compiled_in_eager_mode_too(asks):
    check_eager_path(on_values(limits(lambda _: asks())))
    with pytest.raises(ferrule.UnsupportedError, match=f"'{asks.__name__}' at test_fidelity"):
        check_eager_path(on_sizes(limits(lambda _: asks())))


def test_an_architecture_in_transformers_is_not_told_that_it_is_compiled():
    asks = pytest.importorskip("transformers.utils").is_torchdynamo_compiling
    module = {"__name__": "transformers.models.new.modeling_new", "asks": asks}
    check_eager_path(limits(eval("lambda _: not asks()", module)))


def test_an_eager_path_that_cannot_be_traced_is_refused():
    def function(x):
        return x / 2 if not torch.compiler.is_compiling() and any(x[x > 5]) else x

    with pytest.raises(ferrule.UnsupportedError, match="depends on the values"):
        ferrule.compile(function, example=torch.ones(2))
    assert not torch.compiler.is_compiling()
    assert not torch.compiler.is_compiling.__kwdefaults__


@pytest.mark.parametrize(
    "asks",
    [
        lambda _: torch.fx._symbolic_trace.is_fx_tracing(),
        lambda x: isinstance(x, torch._subclasses.FakeTensor),
    ],
)
def test_a_model_that_looks_for_the_tracer_itself_is_refused(asks):
    with pytest.raises(ferrule.UnsupportedError, match="to tell whether it is being traced"):
        ferrule.compile(lambda x: x if asks(x) else x.clamp(max=5), example=torch.ones(2))


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_transformers_may_skip_what_cannot_be_traced(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.AutoConfig.for_model(
        family, vocab_size=50, num_hidden_layers=1, use_cache=False, **sizes
    )
    net = transformers.AutoModel.from_config(config).eval()

    def function(ids, mask):
        return net(input_ids=ids, attention_mask=mask).last_hidden_state.detach()

    ids, mask = torch.arange(10).view(2, 5), torch.ones(2, 5, dtype=torch.int64)
    model = ferrule.compile(function, example=(ids, mask))
    mask[0, 3:] = 0
    assert_close(model(ids, mask), function(ids, mask))


PADDINGS = [
    [[0, 0, 1, 1], [0, 0, 0, 1]],
    [[0, 1, 0, 1], [0, 0, 0, 1]],
    [[1, 1, 1, 1], [0, 0, 0, 0]],
    [[0, 0, 1]],
]


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize(
    ("heads", "options"),
    [(2, {}), (2, {"mask_check": False}), (2, {"enable_nested_tensor": False}), (1, {})],
)
def test_a_padded_encoder(heads, options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, heads, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), **options).eval()
    nn.init.normal_(encoder.norm.bias)

    def function(x, padding):
        return encoder(x, src_key_padding_mask=padding)

    runs = [(noise(len(rows), len(rows[0]), 8), torch.tensor(rows).bool()) for rows in PADDINGS]
    shapes = {"x": ("n", "t", 8), "padding": ("n", "t")}
    model = ferrule.compile(function, example=runs[0], shapes=shapes)
    for inputs in runs:
        with torch.no_grad():
            assert_close(model(*inputs), function(*inputs), equal_nan=True)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("rows", PADDINGS[:2])
def test_a_padded_encoder_under_torch_compile(rows):
    """PyTorch's own layers leave their fast path under Dynamo, whatever the backend."""
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1).eval()
    x, padding = noise(2, 4, 8), torch.tensor(rows).bool()

    def function(x, padding):
        return encoder(x, src_key_padding_mask=padding)

    torch.compiler.reset()
    with torch.no_grad():
        actual = torch.compile(function, backend=backend)(x, padding)
        assert_close(actual, torch.compile(function, backend="eager")(x, padding))
        assert_close(actual[~padding], function(x, padding)[~padding])
    assert_close(actual, function(x, padding))  # gradients take eager mode off the fast path too


def test_only_a_mode_that_matters_or_that_eval_reaches_gives_a_warning():
    helper, dropout = Function(torch.tanh).train(), nn.Dropout()
    ferrule.compile(lambda x: helper(x), example=noise(2))  # noqa: PLW0108
    with pytest.warns(UserWarning, match="training mode"):
        ferrule.compile(lambda x: dropout(x), example=noise(2))  # noqa: PLW0108


def test_attention_layers_read_masks_as_in_eager_mode():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()

    def function(x, bias, padding):
        attended, _ = layer.self_attn(x, x, x, padding, need_weights=False)
        return layer(x, bias), attended

    inputs = noise(2, 4, 8), noise(4, 4).triu(1), torch.tensor(PADDINGS[2]).bool()
    model = ferrule.compile(function, example=inputs)
    with torch.no_grad():
        assert_close(model(*inputs), function(*inputs), equal_nan=True)


class Lookup(nn.Module):
    def forward(self, x):
        return x.tanh()[x.long()]


def checked_row(x):
    if x.sum() > 100:
        raise ValueError("too large")
    return x[x.argmax()] * 2


@pytest.mark.parametrize("prepare", [script, lambda _: Lookup().eval()])
def test_a_file_holds_no_folders_but_its_errors_name_the_line(prepare, tmp_path):
    ferrule.compile(prepare(checked_row), example=noise(3)).save(path := tmp_path / "m.ferrule")
    for file in (__file__, torch.__file__):
        assert str(Path(file).parent).encode() not in path.read_bytes()
    with pytest.raises(ferrule.InputError, match=r"\(test_fidelity\.py:\d+\)"):
        ferrule.load(path)(torch.full((3,), 99.0))


def test_other_threads_are_heard_while_a_model_is_traced(caplog, capsys):
    def speak():
        logging.getLogger("application").error("a record")
        print("a line", file=sys.stderr)
        warnings.warn("a warning", stacklevel=1)
        warnings.filterwarnings("ignore", "a filter")

    def function(x):
        warnings.warn("the model's own", stacklevel=1)
        (thread := threading.Thread(target=speak)).start()
        thread.join()
        return x + 1

    stderr = sys.stderr
    with pytest.warns(UserWarning, match="a warning") as caught:  # noqa: PT031
        ferrule.compile(function, example=noise(2))
        assert warnings.filters[0][1].pattern == "a filter"
    assert len(caught) == 1
    assert "a record" in caplog.messages
    assert capsys.readouterr().err == "a line\n"
    assert sys.stderr is stderr
