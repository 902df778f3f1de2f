"""Whole models whose branches, sizes or state a run decides, against ONNX Runtime."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import armlite
from support.models import model_path
from support.onnx_files import assert_close, from_text, oracle
from support.onnx_models import picture


@pytest.fixture(scope="module")
def silero(tmp_path_factory):
    """From its makers' wheel. Installing that would bring PyTorch."""
    folder = tmp_path_factory.mktemp("silero")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "silero-vad==6.3"]
    if subprocess.run(command, cwd=folder, capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no silero-vad wheel")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return wheel.extract("silero_vad/data/silero_vad.onnx", folder)


def vowels(rate):
    """A quarter of a second of silence, and then a voice that glides from "a" to "i"."""
    time = np.arange(rate * 3 // 4) / rate
    pitch = 130 + 30 * np.sin(2 * np.pi * 2 * time)
    phase, voice = 2 * np.pi * np.cumsum(pitch) / rate, 0
    formants = [
        np.interp(time, [0, 0.75], ends) for ends in ([750, 300], [1200, 2200], [2600, 3000])
    ]
    for k in range(1, 24):
        voice += (
            np.sin(k * phase) / k * sum(1 / (1 + ((k * pitch - f) / 90) ** 2) for f in formants)
        )
    return np.concatenate([np.zeros(rate // 4), 0.5 * voice]).astype(np.float32)[None]


@pytest.mark.slow
def test_silero_voice_detector_streams_at_both_rates(silero, backend):
    expected = oracle(silero)
    with armlite.load(silero, backends=[backend], state={"state": "stateN"}) as model:
        assert (list(model.inputs), list(model.outputs)) == (["input", "sr"], ["output"])
        for rate in (16000, 8000):
            model.reset_state()
            sound, state, heard = vowels(rate), np.zeros((2, 1, 128), np.float32), []
            step, context = rate * 32 // 1000, rate * 4 // 1000
            for start in range(context, rate - step, step):
                feeds = {"input": sound[:, start - context : start + step], "sr": np.array(rate)}
                speech, state = expected({**feeds, "state": state})
                assert_close(model.run(feeds).values(), [speech])
                heard.append(speech.item())
            assert heard[0] < 0.5 < max(heard)
        assert {record.backend for record in model.placement} == {backend}


# What YOLO's exporters append: the best class, a threshold, NMS, and the rows that it keeps.
TAIL = """tail (float[1, 85, 22, 22] maps, float least) => (float[?, 6] found) <
    int64[2] flat = {85, -1}, int64[4] parts = {1, 2, 2, 80}, int64[1] zero = {0},
    int64[1] one = {1}, int64[2] both = {0, 1}, int64 last = {2}, int64[1] most = {300},
    float[1] overlap = {0.45}, float cells = {22}, float half = {0.5}> {
    rows = Reshape (maps, flat)
    all = Transpose (rows)
    object, shifts, spans, classes = Split <axis = 1> (all, parts)
    best = ReduceMax <axes = [1]> (classes)
    score = Mul (object, best)
    index = ArgMax <axis = 1> (classes)
    label = Cast <to = 1> (index)
    offset = Tanh (shifts)
    cell = Add (offset, grid)
    centre = Div (cell, cells)
    size = Sigmoid (spans)
    reach = Mul (size, half)
    low = Sub (centre, reach)
    high = Add (centre, reach)
    table = Concat <axis = 1> (low, high, score, label)
    scores = Squeeze (score, one)
    good = Greater (scores, least)
    places = NonZero (good)
    at = Transpose (places)
    likely = GatherND (table, at)
    columns = Constant <value_ints = [4, 1, 1]> ()
    box, sureness, kind = Split <axis = 1> (likely, columns)
    apart = Add (box, kind)
    boxes = Unsqueeze (apart, zero)
    ranks = Squeeze (sureness, one)
    ranked = Unsqueeze (ranks, both)
    chosen = NonMaxSuppression (boxes, ranked, most, overlap)
    kept = Gather <axis = 1> (chosen, last)
    found = Gather (likely, kept)
}"""


def detector():
    """FastestDet, with its post-processing in the graph."""
    body = onnx.version_converter.convert_version(onnx.load(model_path("fastestdet_coco_352")), 13)
    tail = from_text(TAIL, 13)
    grid = np.stack(np.meshgrid(*[np.arange(22, dtype=np.float32)] * 2), -1).reshape(-1, 2)
    tail.graph.initializer.append(numpy_helper.from_array(grid, "grid"))
    body.ir_version = tail.ir_version
    del tail.opset_import[1:]
    return onnx.compose.merge_models(body, tail, [(body.graph.output[0].name, "maps")])


@pytest.mark.parametrize(
    "backend", ["reference", pytest.param("opencl", marks=[pytest.mark.opencl, pytest.mark.slow])]
)
def test_detector_with_nms_in_the_graph_finds_no_box_one_and_many(backend):
    model, image = detector(), (picture("chelsea.png", 352, 352) + 1) / 2
    expected, counts = oracle(model), []
    with armlite.load(model, backends=list(dict.fromkeys([backend, "reference"]))) as loaded:
        assert loaded.outputs["found"].shape == (None, 6)
        for least in (0.2, 2, 0.01, 0.2):
            feeds = {"input.1": image, "least": np.array(least, np.float32)}
            (found,) = expected(feeds)
            assert_close(loaded.run(feeds).values(), [found])
            counts.append(len(found))
        elsewhere = {record.op for record in loaded.placement if record.backend != backend}
    assert elsewhere <= {"NonMaxSuppression"}
    assert counts[:2] == [1, 0]
    assert counts[2] > 10
