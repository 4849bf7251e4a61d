"""A model with one weight of more than 4 GB, and another that lies beyond it in the file."""

import gc

import numpy as np
import onnx
import onnx.parser
import pytest

import ferrule
from samples.sample import assert_close, noise

ROWS, WIDTH = 2**20 + 77, 1024
CHOSEN = [0, 2**19 - 1, 2**19, 2**20 - 1, 2**20, ROWS - 1]  # around 2 GB and 4 GB
FILLED, SCALE = noise(len(CHOSEN), WIDTH), noise(WIDTH)

LOOK_UP = "m (int64[n] x) => (float[n, 1024] y) {rows = Gather(table, x) y = Mul(rows, scale)}"
PROJECT = """m (float[n, 1024] x) => (float[n, rows] y) {
    scaled = Mul(x, scale) y = Gemm<transB = 1>(scaled, table)
}"""


def write_model(folder, text):
    """The table is zero but for the chosen rows, so its file is mostly holes."""
    table = np.memmap(folder / "weights", np.float32, "w+", shape=(ROWS + 1, WIDTH))
    table[CHOSEN], table[ROWS] = FILLED, SCALE
    table.flush()
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    for name, shape, row in [("table", [ROWS, WIDTH], 0), ("scale", [WIDTH], ROWS)]:
        tensor = model.graph.initializer.add(
            name=name,
            dims=shape,
            data_type=onnx.TensorProto.FLOAT,
            data_location=onnx.TensorProto.EXTERNAL,
        )
        place = {"location": "weights", "offset": row * WIDTH * 4, "length": np.prod(shape) * 4}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def check_look_up(model):
    assert_close(model([*CHOSEN, 1]), np.vstack([FILLED * SCALE, np.zeros_like(SCALE)]))


def check_projection(model):
    x = noise(2, WIDTH) / 32
    expected = np.zeros((2, ROWS), np.float32)
    expected[:, CHOSEN] = (x.astype(np.float64) * SCALE) @ FILLED.T
    assert_close(model(x), expected)


@pytest.mark.parametrize(
    ("text", "check"),
    [(LOOK_UP, check_look_up), (PROJECT, check_projection)],
    ids=["as it is", "packed"],
)
def test_it_compiles_runs_saves_and_loads(text, check, tmp_path):
    saved = tmp_path / "model.ferrule"
    try:
        model = ferrule.compile(write_model(tmp_path, text))
        check(model)
        model.save(saved)
        del model
        gc.collect()
        assert saved.stat().st_size > 2**32
        check(ferrule.load(saved))
    finally:
        for path in tmp_path.iterdir():  # pytest would keep them
            path.unlink()
