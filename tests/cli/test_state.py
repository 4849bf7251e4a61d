"""The commands, on models with state."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ferrule import compile as compile_model
from frontend.toy import offering
from runtime import state_cases
from tools.net import Net, noise, recurrent, save

PAIR = ("--state", "h=hn")
STEPS = [noise(2, 5, seed=step) for step in range(11)]


@pytest.fixture(autouse=True)
def _files(install, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    install(net=offering(Net()))
    save("m.toy", recurrent())
    Path("steps").mkdir()
    for number, x in enumerate(STEPS):
        np.savez(f"steps/{number}.npz", x=x)


def test_run_takes_a_step_for_each_file_in_counting_order(ferrule):
    Path("steps/._3.npz").write_bytes(b"\0\5\x16\7")  # as macOS leaves one
    outcome = ferrule("run", "m.toy", *PAIR, "--inputs", "steps", "-o", "out.npz")
    assert (outcome.status, "11 steps from the first state" in outcome.errors) == (0, True)
    session = compile_model(recurrent(), state={"h": "hn"}).session()
    with np.load("out.npz") as saved:
        assert list(saved) == [f"{number}/y" for number in range(1, 12)]
        assert_allclose(list(saved.values()), list(map(session, STEPS)))


def test_one_step_keeps_its_names(ferrule):
    for inputs in (["--inputs", "steps/3.npz"], ["--random"]):
        outcome = ferrule("run", "m.toy", *PAIR, *inputs, "--json")
        assert [item["name"] for item in outcome.json["outputs"]] == ["y"]


def test_saved_steps_can_be_verified(ferrule):
    inputs = ["--inputs", "steps/0.npz", "--inputs", "steps/1.npz"]
    ferrule("run", "m.toy", *PAIR, *inputs, "-o", "out.npz")
    command = ["verify", "m.toy", *PAIR, "--expected", "out.npz", "--json"]
    assert ferrule(*command, *inputs).json["ok"]
    report = ferrule(*command, *inputs[2:], *inputs[:2]).json
    assert (report["ok"], report["step"]) == (False, 2)
    assert "lack 'y'" in ferrule(*command, "--inputs", "steps").errors


def test_a_file_keeps_its_state_for_every_command(ferrule):
    compiled = ferrule("compile", "m.toy", *PAIR, "--json").json
    assert [[port["name"] for port in compiled[key]] for key in ("inputs", "outputs", "state")] == [
        ["x"],
        ["y"],
        ["h"],
    ]
    assert "h float32[batch, 7] hn replaced" in ferrule("inspect", "m.ferrule").words
    assert ferrule("inspect", "m.ferrule", "--json").json["state"] == {
        "h": {"type": "float32[batch, 7]", "output": "hn", "update": "replaced"}
    }
    assert "state 'h' ok" in ferrule("verify", "m.ferrule").words
    assert ferrule("verify", "m.ferrule", "--inputs", "steps", "--json").json["steps"] == 11
    assert "step 4 of a session" in ferrule("profile", "m.ferrule", "--runs", "2").errors
    assert ferrule("quantize", "m.ferrule", "--mode", "static", "--inputs", "steps").status == 0
    assert ferrule("run", "m.int8.ferrule", "--inputs", "steps", "--return", "y").status == 0


@pytest.mark.parametrize("name", state_cases.CASES)
@pytest.mark.parametrize(
    "command",
    [
        "run --random",
        "compile -o again.ferrule",
        "verify",
        "profile --runs 2 --trace t.json",
        "inspect --html m.html",
        "inspect --ir imported",
        "inspect --ir kernels",
    ],
)
def test_every_kind_of_state_goes_through(ferrule, name, command):
    graph, pairs, *_ = state_cases.CASES[name]()
    compile_model(graph).save("m.ferrule")
    state = [f"--state={key}={output}" for key, output in pairs.items()]
    outcome = ferrule(*command.split(), "m.ferrule", *state)
    assert outcome.status == 0, outcome


def test_auto_finds_a_cache(ferrule):
    graph, pairs, *_ = state_cases.cached_attention()
    compile_model(graph).save("m.ferrule")
    outcome = ferrule("inspect", "m.ferrule", "--state", "auto", "--size", "past=9", "--json")
    assert (list(outcome.json["state"]), outcome.json["costs"]["sizes"]["past"]) == (list(pairs), 9)
    outcome = ferrule("profile", "m.ferrule", "--state", "auto", "--size", "past=9")
    assert "'past' is a size of the state" in outcome.errors


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--state h", 2, "must be NAME=..."),
        ("--state auto --state h=hn", 2, "either auto or pairs"),
        ("--state c=hn", 1, "`state` has 'c'"),
        ("--state h=cn", 1, "`state` has 'cn'"),
        ("--inputs steps", 1, "has no state, so `--inputs` must be one file"),
        ("--state h=hn --inputs steps -o y.npy", 1, "there are 11"),
        (
            "--state h=hn --inputs steps --inputs wide.npz",
            1,
            "inputs 12 of 12: input 'x' has shape",
        ),
    ],
)
def test_mistakes_are_named(ferrule, arguments, status, message):
    np.savez("wide.npz", x=noise(3, 5))
    outcome = ferrule("run", "m.toy", *arguments.split())
    assert (outcome.status, message in " ".join(outcome.errors.split())) == (status, True), outcome
