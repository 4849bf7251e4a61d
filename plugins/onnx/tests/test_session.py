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
def test_a_missing_gpu_is_passed_over_with_a_warning(choice, compiles):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider.*no GPU"):
        session = ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString(), **choice)
    assert [options["target"] for options in compiles] == ["cuda:1", "cpu"]
    assert session.get_providers() == [CPU]


def test_a_provider_that_ferrule_lacks_is_passed_over_with_a_warning():
    with pytest.warns(UserWarning, match="'CoreMLExecutionProvider' is passed over"):
        session = ferrule_onnx.InferenceSession(
            parsed(NO_RANK).SerializeToString(), providers=["CoreMLExecutionProvider"]
        )
    assert_same(session.run(None, {"x": X}), [-X])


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
    strict = ferrule_onnx.SessionOptions()
    strict.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(ferrule.DeviceError):
        ferrule_onnx.InferenceSession(parsed(LAYER).SerializeToString(), strict, [(CUDA, settings)])
    assert [options["precision"] for options in compiles] == [precision]


def test_a_provider_that_ferrule_lacks_is_an_error_without_fallback():
    model, providers = parsed(LAYER).SerializeToString(), ["TensorrtExecutionProvider", CPU]
    with pytest.raises(ferrule.UnsupportedError, match="not 'TensorrtExecutionProvider'"):
        ferrule_onnx.InferenceSession(model, providers=providers, enable_fallback=False)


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


def test_an_initializer_that_is_an_input_may_be_overridden():
    ours, theirs = sessions = both(parsed(LAYER))
    assert [(x.name, x.shape) for x in ours.get_overridable_initializers()] == [
        (x.name, x.shape) for x in theirs.get_overridable_initializers()
    ]
    for more in {"w": X[:3, :2].copy()}, {}:
        assert_same(*(session.run(None, {"x": X, "picks": [1], **more}) for session in sessions))


def test_a_named_size_may_be_pinned():
    shapes = []
    for engine in ferrule_onnx, onnxruntime:
        settings = engine.SessionOptions()
        settings.add_free_dimension_override_by_name("n", 5)
        session = engine.InferenceSession(parsed(SHARED_NAME).SerializeToString(), settings)
        shapes.append([item.shape for item in session.get_inputs() + session.get_outputs()])
    assert shapes[0] == shapes[1]


def test_a_binding_reads_and_writes_the_callers_memory():
    results = []
    for session, engine in zip(both(parsed(LAYER)), (ferrule_onnx, onnxruntime), strict=True):
        x, y = X.copy(), np.zeros((5, 2), np.float32)
        doubled = engine.OrtValue.ortvalue_from_shape_and_type([5, 3], np.float32)
        picks = engine.OrtValue.ortvalue_from_numpy(np.int64([0, 1]))
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("picks", picks)
        binding.bind_output("picked")
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        binding.bind_ortvalue_output("doubled", doubled)
        x += 1
        picks.update_inplace(np.int64([4, 2]))
        session.run_with_iobinding(binding, engine.RunOptions())
        (again,) = session.run_with_ort_values(["doubled"], {"x": doubled, "picks": picks})
        assert (again.shape(), again.data_type()) == ([5, 3], "tensor(float)")
        results.append([y, doubled.numpy(), again.numpy(), *binding.copy_outputs_to_cpu()])
    assert_same(*results)


def test_an_output_that_does_not_fit_its_binding_is_refused():
    session = ferrule_onnx.InferenceSession(parsed(NO_RANK).SerializeToString())
    binding = session.io_binding()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_ortvalue_output("y", ferrule_onnx.OrtValue.ortvalue_from_numpy(X.copy()))
    with pytest.raises(ferrule.InputError, match=r"is float32\[1, 3\], but is bound to"):
        session.run_with_iobinding(binding)


def test_a_ferrule_file_opens(tmp_path):
    ferrule.compile(parsed(LAYER)).save(path := tmp_path / "layer.ferrule")
    feeds, theirs = {"x": X, "picks": [4, 0]}, both(parsed(LAYER))[1]
    for source in path, path.read_bytes():
        session = ferrule_onnx.InferenceSession(source)
        assert_same(session.run(None, feeds), theirs.run(None, feeds))
        assert session.get_inputs()[0] == ferrule_onnx.NodeArg("x", "tensor(float)", ["batch", 3])


PROGRAM = """
import importlib.metadata, multiprocessing, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile

def engine():
    return onnxruntime.InferenceSession.__module__.split(".")[0]

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(engine(), pool.apply(engine), *sys.argv[1:])
    try:
        onnxruntime.InferenceSession("absent.onnx")
    except NoSuchFile:
        sys.exit(3)
"""


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_a_program_and_its_workers_run_unchanged(tmp_path, program):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "ferrule_onnx", *program, "-m", "--help"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.stdout, ended.returncode) == ("ferrule_onnx ferrule_onnx -m --help\n", 3)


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
