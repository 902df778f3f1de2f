"""Programs that are not edited, each in a process of its own."""

import subprocess
import sys

import onnx
import pytest

from support.onnx_files import from_text
from support.processes import python

PROGRAM = """
import sys, importlib.metadata
import numpy as np
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf
from ai_edge_litert.interpreter import Interpreter
import tflite_runtime.interpreter as tflite

if __name__ == "__main__":
    assert tflite.Interpreter is Interpreter and importlib.metadata.version("tflite-runtime")
    session = onnxruntime.InferenceSession(sys.argv[1])
    print(session.run(None, {"x": np.float32([1, -2])})[0].tolist(), sys.argv[2:])
    print(type(session).__module__.split(".")[0], Interpreter.__module__.split(".")[0])
    sys.exit(3)
"""
ABSENT = """
import importlib.machinery as m
find = m.PathFinder.find_spec
gone = ("onnxruntime", "ai_edge_litert")
m.PathFinder.find_spec = lambda name, *rest: None if name in gone else find(name, *rest)
"""


@pytest.mark.parametrize(
    ("program", "prelude"), [(["app.py"], ""), (["-m", "app"], ABSENT)], ids=["script", "module"]
)
def test_a_program_runs_with_or_without_the_real_packages(tmp_path, program, prelude):
    (tmp_path / "app.py").write_text(PROGRAM)
    onnx.save(from_text("g (float[2] x) => (float[2] y) { y = Neg(x) }"), tmp_path / "neg.onnx")
    start = f"{prelude}\nimport runpy; runpy.run_module('armlite.compat', run_name='__main__')"
    arguments = ["--backends", "reference", *program, "neg.onnx", "-m", "--precision"]
    done = subprocess.run(
        [sys.executable, "-c", start, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "[-1.0, 2.0] ['-m', '--precision']\narmlite armlite\n", done.stderr
    assert done.returncode == 3
    assert done.stderr.count("neg.onnx runs on") == 1


def test_only_install_replaces_a_package():
    script = """
import sys, armlite.compat.onnxruntime, armlite.compat.litert
print("onnxruntime" in sys.modules, "ai_edge_litert" in sys.modules)
try:
    armlite.compat.install(backend="opencl")
except armlite.ArmliteError as error:
    print("'backend'" in str(error), "onnxruntime" in sys.modules)
armlite.compat.install()
import onnxruntime, ai_edge_litert.schema_py_generated
print(onnxruntime is armlite.compat.onnxruntime)
"""
    assert python(script).split() == ["False", "False", "True", "False", "True"]
