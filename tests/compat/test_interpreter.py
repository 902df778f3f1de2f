"""A test that takes `litert` runs on LiteRT and on its stand-in."""

import logging

import numpy as np
import pytest
from ai_edge_litert import interpreter as real

import armlite
from armlite.compat import litert as ours
from armlite.compat import loading
from support.litert import ModelWriter
from support.models import model_path, photo
from support.onnx_files import noise

X = np.float32([[1, 2, 3]])


@pytest.fixture(params=[real, ours], ids=["real", "ours"])
def litert(request):
    return request.param


def doubling(signature=None):
    """Tensor 1 is the input, and 2 the output."""
    m = ModelWriter()
    two = m.constant([2], "float32")
    x = m.input(1, 3, signature=signature)
    m.declare(y := m.add("MUL", [x, two]), 1, 3)
    m.sign("twice", {"given": x}, {"result": y})
    return m


@pytest.fixture
def interpreter(litert):
    made = litert.Interpreter(model_content=doubling([-1, 3]).to_bytes())
    made.allocate_tensors()
    return made


def invoked(interpreter, x):
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize(
    "name",
    [
        "blazeface_short_fp16",
        "dscnn_kws_int8",
        "lstm_mnist_f32",
        "micro_speech_int8",
        "ssd_mobilenet_v1_coco_uint8",
    ],
)
def test_exported_files_are_described_alike(name):
    theirs, our = (x.Interpreter(str(model_path(name))) for x in (real, ours))
    np.testing.assert_equal(our.get_input_details(), theirs.get_input_details())
    assert our.get_signature_list() == theirs.get_signature_list()
    known = {details["index"]: details for details in theirs.get_tensor_details()}
    for details in our.get_tensor_details():
        for field in ("name", "dtype", "quantization", "quantization_parameters"):
            np.testing.assert_equal(details[field], known[details["index"]][field])
    theirs.allocate_tensors()
    our.allocate_tensors()
    np.testing.assert_equal(our.get_output_details(), theirs.get_output_details())


def test_tensors_go_by_the_files_indices(interpreter):
    x = X.copy()
    interpreter.set_tensor(1, x)
    x[:] = 0
    interpreter.invoke()
    first = interpreter.get_tensor(2)
    assert invoked(interpreter, X + 1).tolist() == [[4, 6, 8]]
    assert first.tolist() == [[2, 4, 6]]


def test_tensor_gives_the_memory_itself(interpreter):
    x, y = interpreter.tensor(1), interpreter.tensor(2)
    for factor in (1, 5):
        x()[0][:] = X[0] * factor
        interpreter.invoke()
        assert y().tolist() == (X * 2 * factor).tolist()


@pytest.mark.parametrize("signature", [None, [-1, 3]])
@pytest.mark.parametrize("shape", [(4, 3), (2, 5), (2, 2, 3)])
def test_any_size_can_change(litert, signature, shape):
    interpreter = litert.Interpreter(model_content=doubling(signature).to_bytes())
    for size in (shape, (1, 3), shape):
        interpreter.resize_tensor_input(1, size)
        interpreter.allocate_tensors()
        for details in (*interpreter.get_input_details(), *interpreter.get_output_details()):
            assert tuple(details["shape"]) == size
        np.testing.assert_array_equal(invoked(interpreter, noise(*size)), noise(*size) * 2)


def test_a_strict_resize_changes_only_open_sizes(interpreter):
    interpreter.resize_tensor_input(1, [4, 3], strict=True)
    with pytest.raises(RuntimeError):
        interpreter.resize_tensor_input(1, [4, 5], strict=True)
    with pytest.raises(RuntimeError):
        interpreter.invoke()


def test_a_converted_model_takes_a_batch(litert):
    path, x = str(model_path("resnet8_cifar10_f32")), noise(3, 32, 32, 3) * 50 + 100
    single, batched = real.Interpreter(path), litert.Interpreter(path)
    single.allocate_tensors()
    batched.resize_tensor_input(batched.get_input_details()[0]["index"], x.shape)
    batched.allocate_tensors()
    expected = np.concatenate([invoked(single, row[None]) for row in x])
    np.testing.assert_allclose(invoked(batched, x), expected, atol=1e-4)


@pytest.mark.parametrize("x", [X.astype(float), X[0], X[:, :2]])
def test_a_wrong_tensor(interpreter, x):
    with pytest.raises(ValueError, match="Cannot set tensor"):
        interpreter.set_tensor(1, x)


def test_nothing_runs_before_allocation(litert):
    interpreter = litert.Interpreter(model_content=doubling().to_bytes())
    with pytest.raises(ValueError, match="allocate_tensors"):
        interpreter.set_tensor(1, X)
    with pytest.raises(RuntimeError):
        interpreter.invoke()


@pytest.mark.parametrize(
    "source", [{}, {"model_path": "absent.tflite"}, {"model_content": b"no model at all"}]
)
def test_a_bad_file(litert, source):
    with pytest.raises(ValueError, match=r"(?i)model|absent|file"):
        litert.Interpreter(**source)


def test_signature_runners(litert):
    m = doubling([-1, 3])
    other = m.subgraph()
    x = other.input(2)
    other.sign("negate", {"x": x}, {"y": other.add("NEG", [x])})
    interpreter = litert.Interpreter(model_content=m.to_bytes())
    assert interpreter.get_signature_list() == {
        "negate": {"inputs": ["x"], "outputs": ["y"]},
        "twice": {"inputs": ["given"], "outputs": ["result"]},
    }
    twice, negate = map(interpreter.get_signature_runner, ("twice", "negate"))
    assert negate(x=np.float32([1, -2]))["y"].tolist() == [-1, 2]
    assert twice(given=X.repeat(2, 0))["result"].tolist() == [[2, 4, 6]] * 2
    assert twice.get_input_details()["given"]["shape"].tolist() == [2, 3]
    for wrong in (interpreter.get_signature_runner, lambda: twice(other=X)):
        with pytest.raises(ValueError, match=r"(?i)signature"):
            wrong()


def test_state_lasts_until_it_is_reset(litert):
    interpreter = litert.Interpreter(str(model_path("lstm_mnist_f32")))
    interpreter.allocate_tensors()
    x = noise(1, 28, 28)
    first, second = invoked(interpreter, x), invoked(interpreter, x)
    interpreter.reset_all_variables()
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(invoked(interpreter, x), first)


def test_frigate(litert):
    path, found = str(model_path("ssd_mobilenet_v1_coco_uint8")), []
    image = np.rint((photo("grace_hopper.bmp", (1, 300, 300, 3)) + 1) * 127.5).astype(np.uint8)
    for module in (real, litert):
        interpreter = module.Interpreter(model_path=path, num_threads=3)
        interpreter.allocate_tensors()
        outputs = interpreter.get_output_details()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
        interpreter.invoke()
        boxes, classes, scores, count = (interpreter.tensor(x["index"])()[0] for x in outputs)
        found.append([classes[0], scores[0], *boxes[0], int(count)])
    np.testing.assert_allclose(*found, atol=0.05)


# LiteRT's delegate fails in `__del__` after it has failed to load.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_frigate_without_its_accelerator(litert):
    with pytest.raises((ValueError, OSError), match="libedgetpu"):
        litert.load_delegate("libedgetpu.so.1.0", {"device": "usb"})


def test_ultralytics(litert):
    interpreter = litert.Interpreter(str(model_path("dscnn_kws_int8")), num_threads=2)
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert x["dtype"] in {np.int8, np.int16}
    scale, zero_point = x["quantization"]
    values = (noise(*x["shape"]) / scale + zero_point).astype(x["dtype"])
    result = invoked(interpreter, np.asfortranarray(values))
    scale, zero_point = y["quantization"]
    assert ((result.astype(np.float32) - zero_point) * scale).sum() == pytest.approx(1, abs=0.03)


@pytest.mark.opencl
@pytest.mark.parametrize(
    ("options", "backends", "precision"),
    [
        ({"backends": "GpuAcc,CpuAcc", "logging-severity": "info"}, "opencl reference", None),
        ({"backends": "GpuAcc", "reduce-fp32-to-fp16": "true"}, "opencl reference", "float16"),
        ({"backends": "CpuRef", "reduce-fp32-to-fp16": "0"}, "reference", None),
    ],
)
def test_arm_nns_delegate_chooses_our_backends(options, backends, precision, monkeypatch, caplog):
    monkeypatch.setattr(loading, "_keywords", {})
    delegate = ours.load_delegate("/usr/lib/libarmnnDelegate.so", options)
    assert delegate.keywords["backends"] == backends.split()
    assert delegate.keywords.get("precision") == precision
    interpreter = ours.Interpreter(None, doubling().to_bytes(), [delegate])
    with caplog.at_level(logging.INFO, "armlite.compat"):
        interpreter.allocate_tensors()
    assert invoked(interpreter, X).tolist() == [[2, 4, 6]]
    assert f"({backends.split()[0]}, 1 layer" in caplog.text


def test_what_we_cannot_honour_is_named():
    with pytest.raises(armlite.ArmliteError, match="EthosNAcc"):
        ours.load_delegate("libarmnnDelegate.so", {"backends": "EthosNAcc"})
    with pytest.raises(armlite.ArmliteError, match="experimental_preserve_all_tensors"):
        ours.Interpreter(None, doubling().to_bytes(), experimental_preserve_all_tensors=True)
