import numpy as np
import pytest
from onnx import TensorProto

import ferrule
from ferrule_onnx.gguf import FORMATS
from harness import check, run_onnx_reference, single_node


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_decodes_random_bytes_exactly(name):
    layout = FORMATS[name]
    data = np.random.default_rng(0).integers(0, 256, 6 * sum(layout.fields), np.uint8)
    attributes = {"format": name, "shape": [3, 2 * layout.elements], "opset": 29}
    check("DequantizePacked", data, oracle=run_onnx_reference, rtol=0, atol=0, **attributes)


@pytest.mark.parametrize("name", ["gguf:mxfp4", "gguf:nvfp4"])
def test_every_one_byte_scale(name):
    layout = FORMATS[name]
    data = np.repeat(np.arange(256, dtype=np.uint8), sum(layout.fields)).reshape(256, -1)
    data[:, -1] = 0x91
    attributes = {"format": name, "shape": [256, layout.elements], "opset": 29}
    check("DequantizePacked", data.ravel(), oracle=run_onnx_reference, rtol=0, atol=0, **attributes)


@pytest.mark.parametrize(
    ("name", "shape", "error", "message"),
    [
        ("gguf:iq2_xs", [256], ferrule.UnsupportedError, "iq2_xs"),
        ("gguf:q4_0", [2, 16], ferrule.ModelError, "blocks of 32"),
        ("gguf:q4_0", [64], ferrule.ModelError, "36 bytes, not 18"),
    ],
)
def test_refusals(name, shape, error, message):
    node = {"format": name, "shape": shape, "opset": 29}
    with pytest.raises(error, match=message):
        ferrule.compile(single_node("DequantizePacked", np.zeros(18, np.uint8), **node)[0])


@pytest.mark.parametrize("storage", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize(
    "coding", [{"bits": 3, "axis": 0}, {"radix": 5, "group_size": 3, "axis": -1}]
)
def test_pack_and_unpack(coding, storage):
    codes = np.random.default_rng(0).integers(0, 5, (11, 7), np.uint8)
    node = {"opset": 29, **coding}
    (packed,) = run_onnx_reference(*single_node("Pack", codes, output_type=storage, **node))
    check("Pack", codes, output_type=storage, oracle=[packed], **node)
    check("Unpack", packed, np.int64(codes.shape[coding["axis"]]), oracle=[codes], **node)
