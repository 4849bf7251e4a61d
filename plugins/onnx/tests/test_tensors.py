"""Every element type in every way that a tensor can be stored, and tensors that are damaged."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from ferrule_onnx.tensors import element_type
from harness import make_model

CODES = [code for code in TensorProto.DataType.values() if code != TensorProto.UNDEFINED]
NUMERIC = [code for code in CODES if code != TensorProto.STRING]
NAME = TensorProto.DataType.Name


def model_of(tensor):
    model = make_model([], {}, ["w"])
    dense = isinstance(tensor, TensorProto)
    (model.graph.initializer if dense else model.graph.sparse_initializer).append(tensor)
    return model


def read(source):
    return ferrule.import_model(source).outputs["w"].constant


def sample(code, count):
    dtype, generator = helper.tensor_dtype_to_np_dtype(code), np.random.default_rng(code)
    numbers = generator.uniform(-7, 7, count)
    if "INT" in NAME(code):
        numbers = numbers.astype(np.int64)
    if "E8M0" in NAME(code):
        numbers = np.abs(numbers) + 0.1
    if dtype.kind == "c":
        numbers = numbers + 1j * numbers[::-1]
    return (numbers > 0 if dtype.kind == "b" else numbers).astype(dtype)


@pytest.mark.parametrize("code", CODES, ids=NAME)
def test_element_types(code):
    assert element_type(code) == helper.tensor_dtype_to_np_dtype(code)


@pytest.mark.parametrize("code", NUMERIC, ids=NAME)
@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
def test_tensors_read_as_onnx_reads_them(code, raw):
    for shape in [(), (0, 3), (3,), (5, 1), (3, 1667)]:  # the last is cut out of the wire format
        array = sample(code, int(np.prod(shape))).reshape(shape)
        tensor = (
            numpy_helper.from_array(array, "w")
            if raw
            else helper.make_tensor("w", code, shape, array.reshape(-1))
        )
        expected, model = numpy_helper.to_array(tensor), model_of(tensor)
        for source in (model, model.SerializeToString()):
            actual = read(source)
            assert (actual.dtype, actual.shape) == (expected.dtype, shape)
            assert actual.flags.aligned
            np.testing.assert_array_equal(actual.astype(complex), expected.astype(complex))


def test_strings_keep_every_character():
    words = ["", "naïve", "ends in nul\0", "x" * 5000]
    encoded = [word.encode() for word in words]
    tensor = TensorProto(name="w", data_type=TensorProto.STRING, dims=[2, 2], string_data=encoded)
    assert read(model_of(tensor).SerializeToString()).tolist() == [words[:2], words[2:]]


def test_any_byte_but_zero_is_true():
    tensor = TensorProto(name="w", data_type=TensorProto.BOOL, dims=[3], raw_data=b"\0\2\xff")
    assert read(model_of(tensor)).view(np.uint8).tolist() == [0, 1, 1]


def sparse(indices, shape, values=(1.5, -2.0)):
    values = numpy_helper.from_array(np.array(values, np.float32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


@pytest.mark.parametrize("indices", [[2, 3], [[0, 2], [1, 0]]])
def test_sparse_initializers(indices):
    assert read(model_of(sparse(indices, [2, 3]))).tolist() == [[0, 0, 1.5], [-2, 0, 0]]


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        (sparse([2, 6], [2, 3]), "outside its shape"),
        (sparse([[0, 3], [1, 0]], [2, 3]), "outside its shape"),
        (sparse([-1, 0], [2, 3]), "outside its shape"),
        (sparse([0, 1, 2], [2, 3]), "2 values"),
        (sparse([0, 1], [2**20, 2**20]), "too large"),
    ],
    ids=range(5),
)
def test_damaged_sparse_tensors(tensor, message):
    with pytest.raises(ferrule.FerruleError, match=f"initializer 'w'.*{message}"):
        read(model_of(tensor))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "has 8 bytes.* 12"),
        ({"dims": [3], "raw_data": bytes(4000)}, "has 4000 bytes.* 12"),
        ({"dims": [2**20, 2**20], "raw_data": bytes(4000)}, "has 4000 bytes"),
        ({"dims": [3], "float_data": [1, 2]}, "has 2 values.* 3"),
        ({"dims": [3]}, "has 0 values"),
        ({"dims": [1000], "data_type": TensorProto.INT32, "float_data": [1] * 1000}, "0 values"),
        ({"dims": [-1, -2], "raw_data": bytes(8)}, "no tensor can have"),
        ({"dims": [2**62, 2**62, 0]}, "no tensor can have"),
        ({"data_type": TensorProto.UNDEFINED}, "not the code"),
        ({"data_type": TensorProto.STRING, "string_data": [b"\xff"]}, "not UTF-8"),
    ],
)
def test_damaged_tensors(fields, message):
    model = model_of(TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields}))
    for source in (model, model.SerializeToString()):
        with pytest.raises(ferrule.ModelError, match=f"initializer 'w'.*{message}"):
            read(source)


@pytest.mark.parametrize(
    "fields", [{"data_type": 99}, {"dims": [1] * 100}, {"segment": TensorProto.Segment(end=1)}]
)
def test_unsupported_tensors(fields):
    tensor = TensorProto(**{"name": "w", "data_type": 1, "raw_data": bytes(4), **fields})
    with pytest.raises(ferrule.UnsupportedError, match="initializer 'w'"):
        read(model_of(tensor))
