"""What a TFLite file holds besides its operators, and what shows only at run time."""

import io
import zipfile

import numpy as np
import pytest

import armlite
from armlite import ArmliteError
from armlite.testing.comparison import assert_close
from support.litert import Encoding, ModelWriter, litert_runner, run_litert
from support.networks import load_on
from support.tflite_cases import detection, plain, recurrent

INT8 = Encoding("int8", 0.05, -3)


def dense():
    m = ModelWriter()
    m.add("FULLY_CONNECTED", [m.input(2, 8), m.weights(3, 8), m.weights(3)], "FullyConnected")
    return m


def assert_runs_like_litert(data, feeds, **keywords):
    with load_on("reference", data, **keywords) as model:
        assert_close(model.run(feeds), run_litert(data, feeds, xnnpack=False))


def test_buffers_after_the_flatbuffer_are_read():
    m, tail, start = dense(), b"", 4096
    for buffer in m.model.buffers[1:]:
        content = buffer.data.tobytes()
        buffer.data, buffer.offset, buffer.size = None, start + len(tail), len(content)
        tail += content
    data = m.to_bytes().ljust(start, b"\0") + tail
    assert_runs_like_litert(data, m.feeds)
    with pytest.raises(ArmliteError, match="truncated or damaged"):
        armlite.read(data[:-1])


def test_appended_metadata_is_passed_over():
    m = dense()
    stream = io.BytesIO(m.to_bytes())
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "one\ntwo\nthree\n")
    assert_runs_like_litert(stream.getvalue(), m.feeds)


def test_quantized_ends_are_labelled():
    m = ModelWriter()
    m.add("RELU", [m.input(4, dtype=Encoding("int8", 0.5, 3))], dtype=Encoding("int8", 0.25, -128))
    with load_on("reference", m.to_bytes()) as model:
        labels = model.inputs["t0"].quantization, model.outputs["t1"].quantization
    assert [(q.scales, q.zero_points) for q in labels] == [((0.5,), (3,)), ((0.25,), (-128,))]


def open_image(m):
    x = m.input(1, 1, 1, 4, signature=[-1, -1, -1, 4])
    window = {"padding": 1, "strideH": 1, "strideW": 1}
    x = m.add("CONV_2D", [x, m.weights(2, 3, 3, 4), m.weights(2)], "Conv2D", **window)
    x = m.add("SPLIT", [m.constant(1), x], "Split", count=2, numSplits=2)
    m.add("PACK", [x, x], "Pack", axis=1, valuesCount=2)


def open_quantized_mean(m):
    x = m.input(1, 1, 1, 4, dtype=INT8, signature=[-1, -1, -1, 4])
    x = m.add("MEAN", [x, m.constant([1, 2])], "Reducer", dtype=Encoding("int8", 0.02, 7))
    m.add("RELU", [x], dtype=INT8)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (plain.resize_to_a_size_computed_from_a_shape, [(3, 7, 8, 4), (1, 7, 8, 4)]),
        (open_image, [(3, 6, 5, 4), (1, 4, 9, 4)]),
        (open_quantized_mean, [(3, 6, 5, 4), (1, 4, 9, 4)]),
    ],
)
@pytest.mark.parametrize("ranged", [False, True])
def test_attributes_follow_each_shape(build, shapes, ranged):
    m = ModelWriter()
    build(m)
    least, most = (tuple(map(bound, *shapes)) for bound in (min, max))
    keywords = {"shapes": {"t0": armlite.ShapeRange(least, shapes[0], most)}} if ranged else {}
    with load_on("reference", m.to_bytes(), **keywords) as model:
        for shape in shapes:
            feeds = {"t0": m.random.uniform(-99, 99, shape).astype(m.feeds["t0"].dtype)}
            assert_close(model.run(feeds), run_litert(m.to_bytes(), feeds, xnnpack=False))


@pytest.mark.parametrize("kind", ["float", "integer"])
@pytest.mark.parametrize("code", ["LSTM", "SVDF"])
def test_reset_gives_the_state_of_a_new_interpreter(code, kind):
    m = ModelWriter()
    recurrent.lstm(m, code, kind, ()) if code == "LSTM" else recurrent.svdf(m, kind)
    with load_on("reference", m.to_bytes()) as model:
        for _ in range(2):
            oracle = litert_runner(m.to_bytes(), xnnpack=False)
            for turn in range(5):  # More than an SVDF remembers.
                feeds = {name: np.roll(array, turn) for name, array in m.feeds.items()}
                assert_close(model.run(feeds), oracle(feeds))
            model.reset_state()


def test_spare_rows_of_a_detector_are_zeros():
    m = ModelWriter()
    detection.detector(m, max_detections=50, nms_score_threshold=1.9)
    expected = run_litert(m.to_bytes(), m.feeds, xnnpack=False)
    *rows, (count,) = expected.values()
    assert 0 < count < 50
    for array in rows:
        array[:, int(count) :] = 0
    with load_on("reference", m.to_bytes()) as model:
        assert_close(model.run(m.feeds), expected)


@pytest.mark.parametrize("sigma", [None, 0.4])
def test_box_of_no_area_is_chosen_once(sigma):
    """LiteRT fills all its rows with it."""
    boxes = [[0, 0, 0, 0], [1, 1, 1, 3], [0, 0, 2, 2]]
    detection.suppression(m := ModelWriter(), most=4, sigma=sigma, boxes=boxes)
    with load_on("reference", m.to_bytes()) as model:
        indices, *_, count = model.run({**m.feeds, "t1": np.float32([0.8, 0.9, 0.7])}).values()
    assert (indices.tolist(), count) == ([1, 0, 2, 0], 3)


FAULTS = {
    "GATHER": (lambda m: [m.input(3, 2), m.fed([0, 3])], "out of range"),
    "GATHER_ND": (lambda m: [m.input(3, 2), m.fed([[0, -1]])], "out of range"),
    "EMBEDDING_LOOKUP": (lambda m: [m.fed([-1]), m.weights(3, 2)], "out of range"),
    "SCATTER_ND": (lambda m: [m.fed([[4]]), m.input(1), m.constant([4])], "out of range"),
    "SLICE": (lambda m: [m.input(4), m.fed([3]), m.constant([2])], "out of range"),
    "DIV": (lambda m: [m.fed([4, 4]), m.fed([2, 0])], "by zero"),
    "FLOOR_MOD": (lambda m: [m.fed([4, 4]), m.fed([2, 0])], "by zero"),
    "POW": (lambda m: [m.fed([4, 4]), m.fed([2, -1])], "negative power"),
}


@pytest.mark.parametrize("code", FAULTS)
def test_values_that_litert_rejects_fail_the_run(code):
    (operands, message), m = FAULTS[code], ModelWriter()
    m.add(code, operands(m), dtype="float32" if "range" in message else "int32")
    with pytest.raises(RuntimeError):
        run_litert(m.to_bytes(), m.feeds, xnnpack=False)
    with load_on("reference", m.to_bytes()) as model, pytest.raises(ArmliteError, match=message):
        model.run(m.feeds)


def with_weights(source, stored):
    def build(m):
        operands = [m.input(2, 4, dtype=source), m.weights(4, 4, dtype=stored)]
        m.add("FULLY_CONNECTED", operands, "FullyConnected", dtype=source)

    return build


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (with_weights("float32", INT8), "weights that have a zero point"),
        (with_weights("float32", "int8"), "no scale"),
        (with_weights(INT8, Encoding("int8", [0.1] * 4, 0, 1)), "each output channel"),
        (with_weights(Encoding("int8", [0.1, 0.2]), INT8), "other than its weights"),
        (with_weights(Encoding("int8", -0.1), INT8), "scales and zero points are not valid"),
        (lambda m: recurrent.lstm(m, "LSTM", "integer", ["norm"]), "layer normalization"),
        (lambda m: recurrent.svdf(m, "integer", activation=3), "other than RELU"),
        (lambda m: recurrent.svdf(m, "float", rank=0), "rank 0 does not divide"),
        (lambda m: m.add("NEG", [m.variable(3)]), "tensors that keep state"),
        (lambda m: detection.detector(m, num_classes=9), "9 classes"),
        (
            lambda m: m.add(detection.CODE, [m.input(1)], count=4, custom=b"x"),
            "options are damaged",
        ),
    ],
)
def test_what_cannot_be_done_right_is_refused(build, message):
    m = ModelWriter()
    build(m)
    with pytest.raises(ArmliteError, match=message):
        armlite.load(m.to_bytes(), backends=["reference"])
