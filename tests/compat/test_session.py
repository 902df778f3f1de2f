"""A test that takes `ort` runs on ONNX Runtime and on its stand-in."""

import logging
import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import armlite
from armlite.compat import loading
from armlite.compat import onnxruntime as ours
from support.models import model_path
from support.onnx_files import from_text, noise

CPU = "CPUExecutionProvider"
X, K = np.float32([[1, -2, 3], [-4, 5, -6]]), np.int64([2])
FEED, SUM, RECTIFIED = {"x": X, "k": K}, [[4], [-10]], [[1, 0, 3], [0, 5, 0]]


@pytest.fixture(params=[onnxruntime, ours], ids=["real", "ours"])
def ort(request):
    return request.param


@pytest.fixture
def state(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture
def path(tmp_path):
    model = from_text("""
        small (float[batch, 3] x, int64[1] k) => (float[batch, 1] sum, float[batch, 3] relu) {
            axes = Constant <value_ints = [1]> ()
            factor = Cast <to = 1> (k)
            scaled = Mul(x, factor)
            sum = ReduceSum(scaled, axes)
            relu = Relu(x)
        }""")
    model.producer_name, model.doc_string, model.model_version = "maker", "about it", 7
    onnx.helper.set_model_props(model, {"names": "{0: 'café'}", "stride": "32"})
    onnx.save(model, tmp_path / "small.onnx")
    return tmp_path / "small.onnx"


@pytest.fixture
def session(ort, path):
    return ort.InferenceSession(str(path), providers=[CPU])


def lists(arrays):
    return [array.tolist() for array in arrays]


def described(ports):
    return [(port.name, port.type, port.shape) for port in ports]


@pytest.mark.parametrize("form", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_model_is_a_path_or_bytes(ort, path, form):
    assert lists(ort.InferenceSession(form(path)).run(None, FEED)) == [SUM, RECTIFIED]


def test_outputs_come_in_the_order_of_their_names(session):
    assert lists(session.run(["relu", "sum"], FEED)) == [RECTIFIED, SUM]
    assert lists(session.run(output_names=["sum"], input_feed=FEED)) == [SUM]
    assert lists(session.run([], FEED)) == [SUM, RECTIFIED]


def test_results_are_the_callers_own(session):
    first = session.run(None, FEED)
    first[0] += 1
    session.run(None, {"x": X[:1] * 9, "k": K})
    session.run(None, {"x": X * 9, "k": K})
    assert lists(first) == [[[5], [-9]], RECTIFIED]


def test_an_input_is_a_list_or_any_array(session):
    assert lists(session.run(["sum"], {"x": X.tolist(), "k": [2]})) == [SUM]
    assert lists(session.run(["sum"], {"x": np.asfortranarray(X), "k": K})) == [SUM]


def test_ports_have_types_and_named_sizes(session):
    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["batch", 3]),
        ("k", "tensor(int64)", [1]),
    ]
    assert described(session.get_outputs()) == [
        ("sum", "tensor(float)", ["batch", 1]),
        ("relu", "tensor(float)", ["batch", 3]),
    ]


def test_a_named_size_can_be_fixed(ort, path):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    assert ort.InferenceSession(path, options).get_inputs()[0].shape == [2, 3]


@pytest.mark.parametrize("name", ["ultraface_rfb_320", "yunet_n_dynamic", "ppocr_v2_cls"])
def test_exported_files_are_described_alike(name):
    real, our = (x.InferenceSession(model_path(name)) for x in (onnxruntime, ours))
    assert described(our.get_inputs()) == described(real.get_inputs())
    assert described(our.get_outputs()) == described(real.get_outputs())
    for field, value in vars(our.get_modelmeta()).items():
        assert value == getattr(real.get_modelmeta(), field), field


def test_metadata(session):
    meta = session.get_modelmeta()
    assert meta.custom_metadata_map == {"names": "{0: 'café'}", "stride": "32"}
    found = meta.producer_name, meta.graph_name, meta.description, meta.version
    assert found == ("maker", "small", "about it", 7)


def test_run_async_calls_back(ort, path):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(path, options)
    session.run_async(["sum"], FEED, lambda *answer: answers.put(answer), "mine")
    results, mine, fault = answers.get(timeout=60)
    assert (lists(results), mine, fault) == ([SUM], "mine", "")


def test_a_provider_that_is_absent_is_passed_over(ort, path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(path, providers=[("CUDAExecutionProvider", {}), CPU])
    assert session.get_providers() == [CPU]
    assert list(session.get_provider_options()) == [CPU]
    session.set_providers([CPU])
    assert lists(session.run(["sum"], FEED)) == [SUM]


def test_the_module(ort):
    assert CPU in ort.get_available_providers()
    assert set(ort.get_available_providers()) <= set(ort.get_all_providers())
    assert (ort.get_device(), ort.get_version_string()) == ("CPU", ort.__version__)
    ort.disable_telemetry_events()


def test_options_have_the_same_defaults_and_numbers():
    for kind in ("SessionOptions", "RunOptions"):
        real, our = getattr(onnxruntime, kind)(), getattr(ours, kind)()
        for name in (name for name in our.__slots__ if not name.startswith("_")):
            value = getattr(real, name)
            assert getattr(value, "value", value) == getattr(our, name), name
    for kind in (ours.GraphOptimizationLevel, ours.ExecutionMode, ours.ExecutionOrder):
        real = getattr(onnxruntime, kind.__name__).__members__
        assert {name: int(value) for name, value in real.items()} == kind.__members__


def test_binding_without_buffers(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("k", K)
    binding.bind_output("relu")
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    assert lists(binding.copy_outputs_to_cpu()) == [RECTIFIED, SUM]
    assert binding.get_outputs()[1].shape() == [2, 1]


def test_binding_reads_and_writes_the_callers_memory(ort, session):
    x, out = ort.OrtValue.ortvalue_from_numpy(X * 0), np.zeros((2, 3), np.float32)
    total = ort.OrtValue.ortvalue_from_shape_and_type([2, 1], np.float32)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_input("k", "cpu", 0, np.int64, [1], K.ctypes.data)
    binding.bind_output("relu", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    binding.bind_ortvalue_output("sum", total)
    x.update_inplace(X)
    session.run_with_iobinding(binding, ort.RunOptions())
    assert lists([out, total.numpy()]) == [RECTIFIED, SUM]


def test_values(ort, session):
    feed = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    (value,) = session.run_with_ort_values(["sum"], feed)
    found = value.data_type(), value.device_name(), value.is_tensor(), value.numpy().tolist()
    assert found == ("tensor(float)", "cpu", True, SUM)
    assert lists(session.run(["sum"], feed)) == [SUM]


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (["other"], FEED),
        (None, {**FEED, "other": X}),
        (None, {"x": X.astype(float), "k": K}),
        (None, {"x": X, "k": K.astype(np.int32)}),
        (None, {"x": X[0], "k": K}),
        (None, {"x": X[:, :2], "k": K}),
    ],
)
def test_a_wrong_argument(session, state, names, feed):
    with pytest.raises(state.InvalidArgument):
        session.run(names, feed)
    assert lists(session.run(["sum"], FEED)) == [SUM]


def test_a_missing_input(session):
    with pytest.raises(ValueError, match="'k'"):
        session.run(None, {"x": X})


def test_a_run_that_is_called_off(ort, session, state):
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(state.Fail, match="terminate"):
        session.run(None, FEED, options)


def test_a_bad_file(ort, state, path):
    with pytest.raises(state.NoSuchFile):
        ort.InferenceSession(path.with_name("absent.onnx"))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(state.InvalidProtobuf):
        ort.InferenceSession(path)
    with pytest.raises(TypeError):
        ort.InferenceSession(3)


def test_immich(ort, path):
    wanted = ["CUDAExecutionProvider", "OpenVINOExecutionProvider", CPU]
    providers = [name for name in wanted if name in set(ort.get_available_providers())]
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = False
    options.inter_op_num_threads = options.intra_op_num_threads = 2
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    assert options.execution_mode.name == "ORT_PARALLEL"
    session = ort.InferenceSession(
        path.as_posix(),
        providers=providers,
        provider_options=[{"arena_extend_strategy": "kSameAsRequested"}],
        sess_options=options,
    )
    assert session.get_inputs()[0].shape[0] == "batch"
    assert lists(session.run(None, FEED, None)) == [SUM, RECTIFIED]


def test_frigate(ort, path):
    providers = [name for name in ort.get_available_providers() if "Azure" not in name]
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    given = [{"enable_cpu_mem_arena": False} if name == CPU else {} for name in providers]
    session = ort.InferenceSession(
        str(path), sess_options=options, providers=providers, provider_options=given
    )
    assert session.get_inputs()[0].shape[1] == 3
    assert lists(session.run(None, {x.name: FEED[x.name] for x in session.get_inputs()}))[0] == SUM


def test_ultralytics(ort):
    path = model_path("fastestdet_coco_352")
    session = ort.InferenceSession(path, None, providers=[CPU], enable_fallback=0)
    (port,), names = session.get_inputs(), [x.name for x in session.get_outputs()]
    assert session.get_providers()[0] == CPU
    assert not isinstance(session.get_outputs()[0].shape[0], str)
    assert "float16" not in port.type
    feed = {port.name: noise(*port.shape)}
    (expected,) = onnxruntime.InferenceSession(path).run(None, feed)
    np.testing.assert_allclose(session.run(names, feed)[0], expected, atol=1e-3)


def test_our_errors_are_armlites_and_the_real_packages(path):
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument) as caught:
        ours.InferenceSession(path).run(["other"], FEED)
    assert isinstance(caught.value, armlite.ArmliteError)


def test_what_we_cannot_honour_is_named(path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = "out.onnx"
    with pytest.raises(armlite.ArmliteError, match="optimized_model_filepath"):
        ours.InferenceSession(path, options)
    with pytest.raises(armlite.ArmliteError, match="register_custom_ops_library"):
        options.register_custom_ops_library("ops.so")
    with pytest.raises(armlite.ArmliteError, match="cuda"):
        ours.OrtValue.ortvalue_from_numpy(X, "cuda", 0)


def test_our_provider_takes_the_keywords_of_load(path, backend, monkeypatch, caplog):
    monkeypatch.setattr(loading, "_keywords", {})
    with caplog.at_level(logging.INFO, "armlite.compat"):
        providers = [("ArmliteExecutionProvider", {"backends": [backend]})]
        session = ours.InferenceSession(path, providers=providers)
        assert [lists(session.run(["sum"], FEED)) for _ in range(2)] == [[SUM]] * 2
    (line,) = (r.getMessage() for r in caplog.records if r.name == "armlite.compat")
    assert line.startswith("small.onnx runs on ")
    assert f"({backend}, " in line
