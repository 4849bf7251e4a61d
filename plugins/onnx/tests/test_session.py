"""`InferenceSession` beside ONNX Runtime's."""

import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import ferrule
import ferrule_onnx

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
X = np.random.default_rng(0).standard_normal((5, 3), np.float32)

LAYER = """
layer (float[batch, 3] x, int64[?] picks, float[3, 2] w)
    => (float[batch, ?] y, float[] doubled, float[count, 3] picked)
    <float[3, 2] w = {1, -2, 3, 0.5, -1, 4}> {
    y = MatMul(x, w)
    doubled = Add(x, x)
    picked = Gather(x, picks)
}"""
CONTAINERS = """
containers (seq(float[n]) parts, optional(double[2]) maybe, string[k] words)
    => (seq(float[n]) same, bool present, string[k] again) {
    same = Identity(parts)
    present = OptionalHasElement(maybe)
    again = Identity(words)
}"""
SHARED_NAME = "joined (float[n, 3] a, float[n, 3] b) => (float[m, 3] y) {y = Concat<axis=0>(a, b)}"
NO_RANK = "negated (float[] x) => (float[] y) {y = Neg(x)}"


def parsed(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {graph}')


def both(model):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    data = model.SerializeToString()
    return [
        engine.InferenceSession(data, settings, [CPU]) for engine in (ferrule_onnx, onnxruntime)
    ]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)
        else:
            assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("graph", [LAYER, CONTAINERS, SHARED_NAME, NO_RANK])
def test_inputs_and_outputs_are_described_alike(graph):
    ours, theirs = (
        [
            (item.name, item.type, item.shape)
            for item in session.get_inputs() + session.get_outputs()
        ]
        for session in both(parsed(graph))
    )
    assert ours == theirs


@pytest.mark.parametrize("names", [None, [], ["picked", "y"], ["y", "y"]])
def test_outputs_come_in_the_order_asked(names):
    feeds = {"x": X, "picks": [4, 0]}
    assert_same(*(session.run(names, feeds) for session in both(parsed(LAYER))))


@pytest.mark.parametrize(
    ("graph", "calls"),
    [
        (CONTAINERS, [{"parts": [X[0], X[1, :2]], "words": np.array(["é", ""], object)}]),
        (SHARED_NAME, [{"a": X, "b": X}, {"a": X, "b": X[:2]}, {"a": X[:0], "b": X}]),
        (NO_RANK, [{"x": X}, {"x": X[0]}, {"x": X[None]}]),
    ],
)
def test_it_takes_what_onnx_runtime_takes(graph, calls):
    sessions = both(parsed(graph))
    for feeds in calls:
        assert_same(*(session.run(None, feeds) for session in sessions))


@pytest.mark.parametrize("described", [False, True])
def test_metadata_is_alike(described):
    model = parsed(LAYER)
    if described:
        model.producer_name, model.domain, model.model_version = "tool", "org.example", 7
        model.doc_string, model.graph.doc_string = "A model.", "A graph."
        onnx.helper.set_model_props(model, {"labels": "cat,dög"})
    ours, theirs = (session.get_modelmeta() for session in both(model))
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}


def test_a_path_with_external_data_works_after_the_folder_changes(tmp_path, monkeypatch):
    model = parsed("scaled (float[] x) => (float[] y) {y = Mul(x, w)}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    session = ferrule_onnx.InferenceSession("m.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert_same(session.run(None, {"x": X}), [X * X])
    assert session.get_providers() == [CPU]


@pytest.fixture
def compiles(monkeypatch):
    """The options of each compilation, on a machine with no GPU."""
    seen, real = [], ferrule.compile

    def recorded(source, **options):
        seen.append(options)
        if options["target"] != "cpu":
            raise ferrule.DeviceError("no GPU")
        return real(source, **options)

    monkeypatch.setattr(ferrule, "compile", recorded)
    return seen


@pytest.mark.parametrize("engine", [ferrule_onnx, onnxruntime])
def test_threads_and_level_come_from_either_kind_of_options(engine, compiles):
    settings = engine.SessionOptions()
    settings.intra_op_num_threads, settings.inter_op_num_threads = 3, 1
    settings.graph_optimization_level = engine.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString(), sess_options=settings)
    assert [(options["threads"], options["opt_level"]) for options in compiles] == [(3, 1)]


@pytest.mark.parametrize(
    "choice",
    [
        {"providers": [(CUDA, {"device_id": 1}), CPU]},
        {"providers": [CUDA, CPU], "provider_options": [{"device_id": "1"}, {}]},
    ],
)
def test_a_missing_gpu_is_an_error_and_not_the_cpu(choice, compiles):
    with pytest.raises(ferrule.DeviceError):
        ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString(), **choice)
    assert [options["target"] for options in compiles] == ["cuda:1"]


@pytest.mark.parametrize(
    ("settings", "precision"),
    [
        ({}, None),
        ({"use_tf32": 0}, None),
        ({"use_tf32": "False"}, None),
        ({"use_tf32": "1"}, "tf32"),
        ({"use_tf32": True}, "tf32"),
    ],
)
def test_tf32_is_used_only_on_request(settings, precision, compiles):
    with pytest.raises(ferrule.DeviceError):
        ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString(), None, [(CUDA, settings)])
    assert [options["precision"] for options in compiles] == [precision]


def test_a_provider_may_allow_bfloat16(compiles):
    providers = [(CPU, {"precision": "bfloat16"})]
    ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString(), None, providers)
    assert [options["precision"] for options in compiles] == ["bfloat16"]


def test_the_available_providers_work():
    providers = ferrule_onnx.get_available_providers()
    session = ferrule_onnx.InferenceSession(parsed(NO_RANK).SerializeToString(), None, providers)
    assert_same(session.run(None, {"x": X}), [-X])
    assert (session.get_providers(), providers[-1]) == (providers[:1], CPU)


def test_mistakes_are_named(tmp_path):
    data = parsed(LAYER).SerializeToString()
    session = ferrule_onnx.InferenceSession(data)
    for call, reason in [
        (lambda: ferrule_onnx.InferenceSession(tmp_path / "absent.onnx"), "no file"),
        (lambda: ferrule_onnx.InferenceSession(data[:-9]), "truncated"),
        (lambda: ferrule_onnx.InferenceSession(None), "a path or bytes"),
        (lambda: ferrule_onnx.InferenceSession(data, providers=["Other", CPU]), "not 'Other'"),
        (lambda: ferrule_onnx.InferenceSession(data, providers=CPU), "must be a list"),
        (lambda: ferrule_onnx.InferenceSession(data, None, [(CUDA, {"use_tf32": 2})]), "0 or 1"),
        (lambda: ferrule_onnx.InferenceSession(data, [CPU]), "must be a SessionOptions"),
        (lambda: session.run(["z"], {"x": X, "picks": [0]}), "no output 'z'"),
        (lambda: session.run(None, {"x": X}), "'picks' is missing"),
        (lambda: session.run(None, {"x": [[1], [2, 3]], "picks": [0]}), "'x' cannot be read"),
        (lambda: session.run(None, [X]), "must be a mapping"),
    ]:
        with pytest.raises(ferrule.FerruleError, match=reason):
            call()


def test_importing_the_package_does_not_import_onnx():
    code = "import sys, ferrule_onnx.plugin; sys.exit('onnx' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_output_names_may_be_a_generator():
    session = ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString())
    feeds = {"x": X, "picks": [0]}
    results = session.run((item.name for item in session.get_outputs()), feeds)
    np.testing.assert_equal(results, session.run(None, feeds))


@pytest.mark.parametrize(
    ("graph", "feeds", "expected"),
    [(NO_RANK, {"x": X}, -X), (SHARED_NAME, {"a": X, "b": X[:1]}, np.vstack([X, X[:1]]))],
)
def test_a_session_compiles_again_without_its_file(tmp_path, graph, feeds, expected):
    onnx.save(parsed(graph), path := tmp_path / "model.onnx")
    session = ferrule_onnx.InferenceSession(path)
    onnx.save(parsed(graph.replace("Neg", "Abs").replace("(a, b)", "(b, a)")), path)
    assert_same(session.run(None, feeds), [expected])


def test_a_session_refuses_a_float64_that_overflows():
    session = ferrule_onnx.InferenceSession(parsed(NO_RANK).SerializeToString())
    with pytest.raises(ferrule.InputError, match="does not fit"):
        session.run(None, {"x": np.array([1e300])})
