"""The example, on a real cluster that it starts on this machine. `nox -s ray` runs this."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import ferrule
from ferrule import ops
from ferrule.ir import FLOAT32, Builder, Symbol, TensorType

EXAMPLE = Path(__file__).parents[1] / "batch_on_ray.py"


def test_every_row_gets_its_own_result(tmp_path):
    generator = np.random.default_rng(0)
    weights = generator.standard_normal((6, 5), np.float32)
    rows = generator.standard_normal((1001, 2, 3), np.float32)
    with Builder() as builder:
        x = builder.input("x", TensorType(FLOAT32, (Symbol("batch"), 2, 3)))
        scores = ops.matmul(ops.reshape(x, [-1, 6]), ops.constant(weights))
        builder.output("best", ops.reduce("max", scores, [1]))
        builder.output("first", ops.gather(scores, ops.constant(0), 1))
    ferrule.compile(builder.graph).save(tmp_path / "m.ferrule")
    (tmp_path / "in").mkdir()
    for part, ids in enumerate(np.array_split(np.arange(len(rows)), 3)):
        table = pa.table({"id": ids, "x": rows[ids].tolist()})
        pq.write_table(table, tmp_path / f"in/{part}.parquet")

    paths = [tmp_path / name for name in ("m.ferrule", "in", "out")]
    subprocess.run([sys.executable, EXAMPLE, *paths, "--batch-size=64"], check=True, timeout=600)

    table = pq.read_table(tmp_path / "out").sort_by("id")
    expected = rows.reshape(-1, 6).astype(float) @ weights
    assert table.column_names == ["id", "best", "first"]
    assert table["id"].to_pylist() == list(range(len(rows)))
    np.testing.assert_allclose(table["best"], expected.max(1), 1e-5, 1e-5)
    np.testing.assert_allclose(table["first"], expected[:, 0], 1e-5, 1e-5)
