from pathlib import Path

import numpy as np
import pytest

from ferrule import load, quantize
from frontend.toy import offering
from tools.net import Net, noise, perceptron, save

SAMPLES = [{"x": noise(4, 5, seed=seed) * (1 + seed)} for seed in range(3)]


@pytest.fixture(autouse=True)
def _files(install, ferrule):  # noqa: ARG001 (it enters the folder)
    install(net=offering(Net()))
    save("m.net", perceptron())
    for folder in ("samples", "empty"):
        Path(folder).mkdir()
    for name, sample in zip(["samples/a", "samples/b", "in"], SAMPLES, strict=True):
        np.savez(name, **sample)
    np.savez("wrong", x=noise(4, 6))


@pytest.mark.parametrize("mode", ["dynamic", "static"])
def test_it_saves_and_reports_what_the_function_gives(ferrule, mode):
    inputs = ["--inputs", "samples", "--inputs", "in.npz"]
    report = ferrule("quantize", "m.net", "--mode", mode, *inputs, "--json").json
    model, file = quantize(perceptron(), SAMPLES, mode=mode), Path("m.int8.ferrule")
    assert report == {"saved": file.name, "bytes": file.stat().st_size, **vars(model.accuracy)}
    np.testing.assert_array_equal(load(file)(**SAMPLES[0]), model(**SAMPLES[0]))


def test_the_tables(ferrule):
    first, second = quantize(perceptron()).accuracy.layers
    shown = ferrule("quantize", "m.net", "--top", "1", "-o", "small.ferrule")
    assert [line.split()[:1] for line in shown.output.splitlines()] == [
        ["output"], ["y"], [], ["layer"], [first],
    ]  # fmt: skip
    assert "Made up x" in shown.errors
    assert "with 2 layers in int8" in shown.errors
    rest = ferrule("quantize", "m.net", "--exclude", first, "--json").json
    assert list(rest["layers"]) == [second]


def test_a_saved_float_model_is_quantised_whatever_its_level(ferrule):
    ferrule("compile", "m.net", "--opt-level", "0")
    assert ferrule("quantize", "m.ferrule").status == 0
    assert "integer_matmul" in ferrule("inspect", "m.int8.ferrule", "--ir", "imported").output


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--mode", "static"], 2, "needs --inputs"),
        (["--mode", "int4"], 2, "not one of"),
        (["--opt-level", "1"], 2, "need level 2"),
        (["--inputs", "samples", "-o", "samples/b.npz"], 1, "is no .ferrule file"),
        (["--inputs", "empty"], 1, "holds no .npz file"),
        (["--inputs", "in.npz", "--inputs", "absent.npz"], 1, "cannot read absent.npz"),
        (["--inputs", "in.npz", "--inputs", "wrong.npz"], 1, "in 'wrong.npz', input 'x' has shape"),
        (["--exclude", "absent"], 1, "no layer 'absent'"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(ferrule, arguments, status, message):
    outcome = ferrule("quantize", "m.net", *arguments)
    assert (outcome.status, message in outcome.errors) == (status, True), outcome.errors
    assert not list(Path().glob("*.ferrule"))
