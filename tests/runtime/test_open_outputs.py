"""`model.outputs` states a size only if ONNX Runtime gives that size for every input."""

import re

import numpy as np
import pytest
from onnx import numpy_helper

import armlite
from support.onnx_files import from_text, noise, oracle

CONSTANTS = {"zero": [0], "one": [1], "two": [2], "three": [3], "last": [-1], "many": [5000]}
CONSTANTS |= {"end": [2**62], "beyond": [5001], "start": 0, "stride": 10_000}
CONSTANTS |= {"table": noise(512, 4), "scales": np.float32([1, 1, 0.001]), "tiny": np.float32(1e-4)}
N = "shape = Shape(x) n = Slice(shape, two, three)"
K = f"{N} k = Min(n, two)"
FILL = "y = ConstantOfShape(m)"
BRANCHES = "then_branch = a () => (p) { p = Identity(table) }, "
BRANCHES += "else_branch = b () => (q) { q = Transpose(table) }"

# The nodes, and the sizes that must still be stated, by axis.
CASES = {
    "long step": ("y = Slice(x, zero, end, two, many)", {1: 1}),
    "late start": ("y = Slice(x, many, end, two)", {1: 1}),
    "one late element": ("y = Slice(x, many, beyond, two)", {1: 1}),
    "last element": ("y = Slice(x, last, end, two)", {1: 1, 2: 1}),
    "shrunk": ('y = Resize(x, "", scales)', {1: 1}),
    "resized": (f'{K} m = Concat<axis = 0>(one, one, k) y = Resize(x, "", "", m)', {1: 1}),
    "top k": (f"{K} y, i = TopK(x, k)", {1: 1}),
    "rows of a table": (f"{K} y = Slice(table, zero, k, zero)", {1: 4}),
    "min": (f"{N} m = Min(n, two) {FILL}", {}),
    "max": (f"{N} m = Max(n, many) {FILL}", {}),
    "div": (f"{N} d = Div(n, many) m = Add(d, one) {FILL}", {}),
    "mod": (f"{N} d = Mod(n, two) m = Add(d, one) {FILL}", {}),
    "size": (f"n = Size(x) m = Max(n, many) {FILL}", {}),
    "ceil": (
        f"{N} f = Cast<to = 1>(n) p = Mul(f, tiny) c = Ceil(p) m = Cast<to = 7>(c) {FILL}",
        {},
    ),
    "like a fixed one": (f"{N} a = ConstantOfShape(two) m = Min(n, two) {FILL}", {}),
    "range": (f"{N} limit = Squeeze(n) y = Range(start, limit, stride)", {}),
    "if": (f"{N} long = Greater(n, many) y = If(long) <{BRANCHES}>", {}),
    "fixed part of a shape": (f"s = Shape(x) m = Gather(s, one) {FILL}", {0: 1}),
    "reshape": (f"{N} m = Concat<axis = 0>(last, n, one) y = Reshape(x, m)", {2: 1}),
}


@pytest.mark.parametrize(("nodes", "stated"), CASES.values(), ids=CASES)
def test_a_stated_size_holds_for_every_input(nodes, stated):
    model = from_text(f"g (float[batch, 1, length] x) => (y) {{ {nodes} }}")
    for name in sorted(CONSTANTS.keys() & re.findall(r"\w+", nodes)):
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(CONSTANTS[name]), name))
    with armlite.load(model, backends=["reference"]) as loaded:
        declared = loaded.outputs["y"].shape
    assert stated.items() <= dict(enumerate(declared)).items()
    for shape in ((1, 1, 1), (3, 1, 8), (1, 1, 2000), (2, 1, 30_011)):
        (y,) = oracle(model)({"x": np.ones(shape, np.float32)})
        assert all(size in (None, real) for size, real in zip(declared, y.shape, strict=True))
