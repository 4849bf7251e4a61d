"""`compile`, `inspect`, `verify`, `profile` and `doctor`."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ferrule.frontend import ConverterMap
from ferrule.targets.cuda import loader
from frontend.toy import node, offering, plugin
from tools.net import Net, hostile, noise, perceptron, save

MODEL = "my réseau [1].NET"
TOOLS = [["run", "--random"], ["compile"], ["inspect"], ["verify"], ["profile", "--runs", "1"]]


@pytest.fixture(autouse=True)
def _files(install, ferrule):  # noqa: ARG001 (it enters the folder)
    install(net=offering(Net()))
    save(MODEL, perceptron())
    np.savez("in.npz", x=noise(4, 5))


def test_a_compiled_file_serves_every_command_without_a_plugin(ferrule, install):
    assert ferrule("run", MODEL, "--inputs", "in.npz", "-o", "out.npz").status == 0
    assert "input x float32 (batch, 5)" in ferrule("compile", MODEL).words
    Path("my réseau [1].ferrule").rename("M.FERRULE")
    install()
    assert [ferrule(*tool, "M.FERRULE").status for tool in TOOLS] == [0] * len(TOOLS)
    checked = ferrule(
        "verify", "M.FERRULE", "--inputs", "in.npz", "--expected", "out.npz", "--json"
    )
    assert checked.json["outputs"]["y"]["max_absolute"] == 0
    changed = ferrule("run", "M.FERRULE", "--random", "--shape", "x=3,5", "--return", "hidden")
    assert "hidden float32 (3, 7)" in changed.words


def test_a_file_keeps_its_level(ferrule):
    ferrule("compile", MODEL, "--opt-level", "0", "-o", "m.ferrule")
    kernels = [
        ferrule("inspect", "m.ferrule", "--json", *more).json["operators"]["kernels"]
        for more in ([], ["--opt-level", "2"])
    ]
    assert ["elementwise" in counts for counts in kernels] == [True, False]


@pytest.mark.parametrize("tool", TOOLS, ids=lambda tool: tool[0])
def test_json_is_all_that_is_printed(ferrule, install, tool):
    class Chatty(Net):
        def read(self, *arguments):
            print("a framework's greeting")
            return super().read(*arguments)

    install(net=offering(Chatty()))
    outcome = ferrule(*tool, MODEL, "--json")
    assert (outcome.status, type(outcome.json)) == (0, dict)
    assert "greeting" in outcome.errors


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize(
    "tool",
    [*TOOLS, *(["inspect", "--ir", stage] for stage in ("source", "imported", "kernels"))],
    ids=" ".join,
)
def test_names_stay_text(ferrule, monkeypatch, tool, terminal):
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
    save("m.net", hostile())
    outcome = ferrule(*tool, "m.net")
    assert outcome.status == 0
    assert not any(text in outcome.output + outcome.errors for text in ("\x1b[2J", "\u202e", "\0"))
    assert terminal or "\x1b" not in outcome.output + outcome.errors


@pytest.mark.parametrize(
    "writer", [["compile", "-o"], ["inspect", "--html"], ["profile", "--trace"]], ids=" ".join
)
def test_a_destination_is_checked_first_and_kept_on_failure(ferrule, writer):
    assert ferrule(*writer, MODEL, MODEL).status == 2
    assert "its folder does not exist" in ferrule(*writer, "absent/out", "absent.net").errors
    Path("old").write_text("old")
    assert ferrule(*writer, "old", "in.npz").status == 1
    assert Path("old").read_text() == "old"


def test_inspect(ferrule):
    outcome = ferrule("inspect", MODEL, "--size", "batch=10", "--html", "pâge 1.HTML")
    assert "parameters 63 multiply-accumulates 560" in outcome.words
    assert "6 source nodes 6 optimised nodes 3 kernels" in outcome.words
    assert all(line == line.rstrip() for line in outcome.output.splitlines())
    assert Path("pâge 1.HTML").read_text().startswith("<!doctype html>")


def test_inspect_describes_an_unsupported_model_and_fails(ferrule):
    save("m.net", perceptron(node("Warp", "y", "a"), node("Cost", "a", "b"), outputs=["b"]))
    outcome = ferrule("inspect", "m.net", "--html", "m.html")
    assert (outcome.status, Path("m.html").exists()) == (1, True)
    assert "x float32[batch, 5]" in outcome.words
    assert "uses 2 operators that ferrule-net cannot convert" in outcome.errors
    assert list(ferrule("inspect", "m.net", "--json").json["unsupported"]) == ["Warp", "Cost"]
    assert ferrule("inspect", "m.net", "--ir", "source").status == 0


def test_verify_fails_and_names_the_node(ferrule, install):
    assert ferrule("verify", MODEL).errors == "Made up x [2, 5].\n"
    wrong = ConverterMap()
    wrong.add("Tanh")(lambda x: x * np.inf)
    install(net=offering(Net()), wrong=plugin(ferrule_converters=lambda frontend: wrong))
    outcome = ferrule("verify", MODEL, "--inputs", "in.npz")
    assert outcome.status == 1
    assert "y differs inf" in outcome.words
    assert "The first to diverge is Tanh node '/squashed'" in outcome.output
    report = ferrule("verify", MODEL, "--json").json
    assert (report["ok"], report["finding"]["node"]["name"]) == (False, "/squashed")
    assert report["outputs"]["y"]["max_absolute"] is None


def test_saved_outputs_must_be_the_models(ferrule):
    assert ferrule("verify", MODEL, "--expected", "in.npz").status == 2
    outcome = ferrule("verify", MODEL, "--inputs", "in.npz", "--expected", "in.npz")
    assert "the saved outputs have 'x', but the model gives 'y'" in outcome.errors


def test_profile(ferrule):
    outcome = ferrule("profile", MODEL, "--runs", "4", "--top", "2", "--trace", "t.json")
    assert "runs first run fastest p50 p90 p99 slowest mean 4 " in outcome.words
    assert "in 1 other row" in outcome.output
    assert len(json.loads(Path("t.json").read_text())["traceEvents"]) == 3 + 2 * 3
    every = ferrule("profile", MODEL, "--runs", "1", "--top", "0").output.splitlines()
    assert [line.split()[-1] for line in every[-3:]] == ["/product", "/logits", "/y"]


def test_doctor_tells_what_is_missing_from_what_is_broken(ferrule, install, monkeypatch):
    absent = SimpleNamespace(name="driver", found=False, detail="libcuda.so.1 is not there")
    monkeypatch.setattr(loader, "survey", lambda: [absent])
    monkeypatch.setenv("FERRULE_ISA", "baseline")
    outcome = ferrule("doctor")
    assert outcome.status == 0
    for row in (
        "cpu instruction set ok baseline",
        "cpu trial run ok",
        "plugins ferrule-net ok 1.0, frontend net",
        "cuda driver missing libcuda.so.1 is not there",
    ):
        assert row in outcome.words
    install(bad=ImportError("no such library"))
    monkeypatch.setenv("FERRULE_ISA", "sse9")
    outcome = ferrule("doctor", "--json")
    broken = [item["name"] for item in outcome.json if item["status"] == "broken"]
    assert (outcome.status, broken) == (1, ["instruction set", "trial run", "ferrule-bad"])


@pytest.mark.parametrize(
    "command",
    [
        ["run", MODEL, "--random", "-o"],
        ["compile", MODEL, "-o"],
        ["inspect", MODEL, "--html"],
        ["profile", MODEL, "--runs", "1", "--trace"],
    ],
    ids=lambda command: command[0],
)
def test_only_a_file_of_the_same_kind_is_replaced(ferrule, command):
    Path("weights.data").write_bytes(b"precious")
    assert "it exists, and is no ." in ferrule(*command, "weights.data").errors
    assert Path("weights.data").read_bytes() == b"precious"
    Path("result").touch()
    assert [ferrule(*command, "result").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        (["run", "absent", "-o"], ".npz"),
        (["compile", "absent", "-o"], ".ferrule"),
        (["quantize", "absent", "-o"], ".ferrule"),
        (["inspect", "absent", "--html"], ".html"),
        (["profile", "absent", "--trace"], ".json"),
    ],
    ids=lambda item: item[0],
)
def test_a_name_of_another_kind_is_refused_before_the_work(ferrule, command, suffix):
    Path("empty.csv").touch()
    Path(f"link{suffix}").symlink_to("far.csv")
    for name in ("y.csv", "Y.CSV", f"y{suffix}.csv", "empty.csv", f"link{suffix}"):
        outcome = ferrule(*command, name)
        assert (outcome.status, "not .csv" in outcome.errors) == (1, True), outcome.errors


def test_a_link_cannot_give_an_array_the_name_of_an_archive(ferrule):
    Path("y.npz").symlink_to("far.npy")
    assert "link to a .npy file" in ferrule("run", MODEL, "--random", "-o", "y.npz").errors


def test_a_compiled_file_is_named_after_the_link_to_its_model(ferrule):
    Path("link.net").symlink_to(MODEL)
    assert ferrule("compile", "link.net", "--json").json["saved"] == "link.ferrule"


@pytest.mark.parametrize("tool", [["run", "--inputs", "in.npz"], ["inspect"]], ids=lambda t: t[0])
def test_a_compiled_file_takes_no_frontend_option(ferrule, tool):
    ferrule("compile", MODEL, "-o", "m.ferrule")
    assert "has no frontend" in ferrule(*tool, "m.ferrule", "--frontend-option", "a=b").errors
