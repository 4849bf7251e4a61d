"""`Model` as the contract has it: inputs, outputs, options and errors."""

import pickle
import types

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.ir import (
    FLOAT32,
    INT32,
    STRING,
    UNKNOWN,
    Builder,
    OptionalType,
    Origin,
    SequenceType,
    Symbol,
    TensorType,
    as_dtype,
)
from samples import SAMPLES
from samples.sample import Sample, noise

TABLE = noise(5, 3)


def lookup_graph():
    batch, length = Symbol("batch"), Symbol("length")
    with Builder(ferrule.Graph(metadata={"licence": "none"})) as builder:
        ids = builder.input("ids", TensorType(INT32, (batch, length)))
        mask = builder.input("mask", TensorType(FLOAT32, (batch, length)))
        with builder.origins(Origin("/embed", "Gather")):
            rows = ops.gather(ops.constant(TABLE), ids)
        builder.output("z", rows * ops.unsqueeze(mask, [2]))
        builder.output("a", ops.reshape(mask, [-1]))
    return builder.graph


@pytest.fixture(scope="module")
def model():
    return ferrule.compile(lookup_graph())


def identity(type_):
    with Builder() as builder:
        builder.output("y", builder.input("x", type_))
    return ferrule.compile(builder.graph)


IDS, MASK = np.array([[4, 0, -1]], np.int32), np.array([[1, 2, 0]], np.float32)
EXPECTED = TABLE[IDS] * MASK[..., None]


def test_ports_and_metadata(model):
    assert model.inputs == [
        ferrule.Port("ids", INT32, ("batch", "length")),
        ferrule.Port("mask", FLOAT32, ("batch", "length")),
    ]
    assert [(port.name, port.shape) for port in model.outputs] == [
        ("z", ("batch", "length", 3)),
        ("a", ("batch*length",)),
    ]
    assert model.metadata == {"licence": "none"}


def test_run_and_call(model):
    results = model.run(types.MappingProxyType({"mask": MASK, "ids": IDS}))
    assert list(results) == ["z", "a"]
    np.testing.assert_array_equal(results["z"], EXPECTED)
    assert list(model.run({"ids": IDS, "mask": MASK}, outputs=["a"])) == ["a"]
    np.testing.assert_equal(model(IDS, mask=MASK), (EXPECTED, MASK[0]))


@pytest.mark.parametrize("shape", [(0, 0), (1, 0), (0, 2), (1, 1), (3, 50)])
def test_freed_sizes(model, shape):
    z, _ = model(np.ones(shape, np.int32), np.ones(shape, np.float32))
    np.testing.assert_array_equal(z, np.broadcast_to(TABLE[1], (*shape, 3)))


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def misaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        OnlyDlpack,
        misaligned,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x.astype(x.dtype.newbyteorder()),
        lambda x: x.astype(f"{x.dtype.kind}8"),
    ],
)
def test_inputs_in_other_forms(model, form):
    np.testing.assert_array_equal(model(form(IDS), form(MASK))[0], EXPECTED)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"ids": IDS}, "input 'mask' is missing; it takes 'ids', 'mask'"),
        ({"ids": IDS, "mask": MASK, "Ids": IDS}, "no input 'Ids'"),
        ({"ids": MASK, "mask": MASK}, "'ids' is float32, but the model takes int32"),
        ({"ids": IDS, "mask": IDS}, "'mask' is int32, but the model takes float32"),
        ({"ids": [[0.5]], "mask": [[1]]}, "'ids' is float64"),
        ({"ids": [[2**31]], "mask": [[1]]}, "holds 2147483648, which does not fit"),
        ({"ids": [[1], [1, 2]], "mask": MASK}, "cannot be read as an array"),
        ({"ids": None, "mask": MASK}, "it is None"),
        ({"ids": "text", "mask": MASK}, "but the model takes int32"),
        ({"ids": IDS[0], "mask": MASK}, r"shape \(3\), but the model takes \(batch, length\)"),
        ({"ids": IDS, "mask": MASK[:, :2]}, r"'mask' has shape \(1, 2\), but 'ids' set length = 3"),
        (
            {"ids": IDS + 1, "mask": MASK},
            "Gather node '/embed': index 5 is out of range for an axis of size 5",
        ),
        ([IDS, MASK], "must be a mapping"),
    ],
)
def test_bad_inputs_are_named_and_leave_the_model_working(model, feeds, message):
    with pytest.raises(ferrule.InputError, match=message):
        model.run(feeds)
    np.testing.assert_array_equal(model(IDS, MASK)[0], EXPECTED)


def test_bad_calls(model):
    with pytest.raises(ferrule.InputError, match="takes 2 inputs, but is given 3"):
        model(IDS, MASK, MASK)
    with pytest.raises(ferrule.InputError, match="both by position and by name"):
        model(IDS, MASK, ids=IDS)
    with pytest.raises(ferrule.InputError, match="no output 'y'; it gives 'z', 'a'"):
        model.run({"ids": IDS, "mask": MASK}, outputs=["y"])


def test_outputs_belong_to_the_caller():
    def build(x):
        doubled = x * 2
        return x, doubled, doubled, ops.constant(TABLE)

    graph, feeds = Sample("", build, TABLE.copy()).graph()
    model = ferrule.compile(graph)
    for index in range(4):
        results = list(model(**feeds))
        results.pop(index).fill(0)
        assert all(result.all() for result in [*results, *model(**feeds), feeds["x0"]])


def test_a_model_keeps_its_own_weights():
    table = TABLE.copy()
    graph, feeds = Sample("", lambda x: x + ops.constant(table), TABLE).graph()
    model = ferrule.compile(graph)
    table.fill(0)
    np.testing.assert_array_equal(model(**feeds), 2 * TABLE)


def test_compiling_leaves_a_graph_as_it_was():
    graph, _ = next(sample for sample in SAMPLES if sample.name == "conv-block").graph(free=True)
    before = str(graph)
    ferrule.compile(graph, shapes={"x0": ("n", 9, None, None)})
    assert str(graph) == before


def test_containers_and_strings():
    rows = TensorType(FLOAT32, (UNKNOWN,))
    model = identity(OptionalType(SequenceType(rows)))
    assert model.inputs[0].containers == ("optional", "sequence")
    assert model(None) is None
    assert model.run({}) == {"y": None}
    assert [item.tolist() for item in model([[1], [], [2, 3]])] == [[1], [], [2, 3]]
    assert identity(TensorType(STRING, (2,)))(["a\0", "é".encode()]).tolist() == ["a\0", "é"]
    with pytest.raises(ferrule.InputError, match="must hold strings"):
        identity(TensorType(STRING, (2,)))(["a", 1])


def test_python_numbers_take_the_type_of_the_input():
    result = identity(TensorType(as_dtype(ml_dtypes.bfloat16), ()))(3)
    assert (result.dtype, result.shape, float(result)) == (ml_dtypes.bfloat16, (), 3)


@pytest.mark.parametrize(
    "name",
    [
        "conv-block",
        "conv-grouped",
        "conv-first-layer",
        "epilogue-gelu-21",
        "loop-growing-5",
        "conv-float16",
    ],
)
def test_pickling_recovers_packed_weights(name, monkeypatch):
    graph, feeds = next(sample for sample in SAMPLES if sample.name == name).graph(free=True)
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    expected = ferrule.compile(graph).run(feeds)
    monkeypatch.delenv("FERRULE_ISA")
    saved = pickle.dumps(ferrule.compile(graph))
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    np.testing.assert_equal(pickle.loads(saved).run(feeds), expected)


def test_compiling_a_convolution_does_not_unpack_its_weights(monkeypatch):
    recovered = []
    monkeypatch.setattr(
        "ferrule.targets.cpu.weights._from_weights", lambda *args: recovered.append(args)
    )
    sample = next(sample for sample in SAMPLES if sample.name == "conv-first-layer")
    ferrule.compile(sample.graph(free=True)[0])
    assert not recovered


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "tpu"}, ferrule.InputError, "`target` must be"),
        ({"target": "cuda:999"}, ferrule.DeviceError, "NVIDIA driver"),
        ({"precision": "float16"}, ferrule.UnsupportedError, "CUDA only"),
        ({"threads": 0}, ferrule.InputError, "`threads` must be a whole number"),
        ({"threads": np.array([1, 2])}, ferrule.InputError, "`threads` must be a whole number"),
        ({"outputs": iter(["z"])}, ferrule.InputError, "`outputs` must be a list"),
        ({"opt_level": 3}, ferrule.InputError, "from 0 to 2"),
        ({"seed": 1.5}, ferrule.InputError, "`seed` must be a whole number"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        ferrule.compile(lookup_graph(), **options)


def test_a_boolean_is_true_whatever_its_byte():
    graph, _ = Sample("", lambda a, b: a & b, np.ones(3, bool), np.ones(3, bool)).graph()
    bytes_ = np.array([2, 0, 255], np.uint8).view(bool)
    assert ferrule.compile(graph)(bytes_, [True] * 3).view(np.uint8).tolist() == [1, 0, 1]


def test_an_input_too_large_to_copy(model):
    with pytest.raises(ferrule.DeviceError, match="to copy input 'mask'"):
        model(IDS, np.broadcast_to(np.float32(1), (2**44, 3)))
