"""Files that TensorFlow's converter wrote. converter/make.py makes them."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import armlite
from armlite.testing.comparison import assert_close
from support.compiles import no_compile
from support.litert import litert_runner
from support.networks import placed
from support.onnx_files import noise

with zipfile.ZipFile(Path(__file__).with_name("converter") / "files.zip") as archive:
    FILES = {Path(name).stem: archive.read(name) for name in archive.namelist()}

SHAPES = {
    "gru": lambda n: (1, n, 3),
    "lstm": lambda n: (1, n, 3),
    "lstm_of_5_steps": lambda n: (1, 5, 3),
    "stateful": lambda n: (1, 3),
    "upsampling": lambda n: (1, 2 * n + 1, n + 2, 3),
}
ON_REFERENCE = {"NonZero", "NonMaxSuppression", "Unique", "UNIQUE", "NON_MAX_SUPPRESSION_V5"}
QUICK = ("boolean_mask", "stateful")


def feeds(model, name, length):
    arrays = {
        "f": 3 * noise(*SHAPES.get(name, lambda n: (n, 3))(length), seed=length),
        "i": np.array(length - 1, np.int32),
    }
    return {port: arrays[info.dtype.kind] for port, info in model.inputs.items()}


def check(model, name, lengths, oracle):
    for length in lengths:
        given = feeds(model, name, length)
        assert_close(model.run(given), oracle(given))


@pytest.mark.parametrize("name", FILES)
def test_file_matches_litert_and_stops_compiling(name):
    oracle = litert_runner(FILES[name], xnnpack=False)
    with armlite.load(FILES[name], backends=["reference"]) as model:
        check(model, name, (1, 2, 3, 4, 5, 8, 40, 41), oracle)
        with no_compile():
            check(model, name, (33, 36, 47), oracle)


@pytest.mark.opencl
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in FILES]
)
def test_file_runs_on_opencl_but_for_the_layers_that_count(name):
    with armlite.load(FILES[name], backends=["opencl", "reference"]) as model:
        check(model, name, (7, 1, 12), litert_runner(FILES[name], xnnpack=False))
        assert {r.op for r in model.placement if r.backend != "opencl"} <= ON_REFERENCE
        assert "opencl" in placed(model).values()


@pytest.mark.parametrize("name", ["branch_in_loop", "lstm", "stateful"])
def test_engine_and_reset_start_as_a_new_interpreter(name):
    with armlite.load(FILES[name], backends=["reference"]) as model:
        model.run(feeds(model, name, 3))
        model.save(engine := io.BytesIO())
    with armlite.load(engine.getvalue()) as model:
        for _ in range(2):
            check(model, name, (4, 1, 3), litert_runner(FILES[name], xnnpack=False))
            model.reset_state()


@pytest.mark.parametrize(
    ("name", "shape"),
    [("growing_loop", (None, 3)), ("gru", (1, 4))],
)
def test_outputs_say_which_sizes_are_open(name, shape):
    with armlite.load(FILES[name], backends=["reference"]) as model:
        assert [info.shape for info in model.outputs.values()] == [shape]
