"""Sizes that depend on the data, in the middle of a graph, against ONNX Runtime."""

import numpy as np
import pytest

import armlite
from support.onnx_files import check_runs, from_text, noise

CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1},
    int64 start = {0}, int64 step = {2}, float half = {0.5}, float[2] same = {1, 1}"""
# `keep` marks the rows of x whose flag is set, and `k` counts them.
PRELUDE = "keep = Greater (flags, half) ones = Cast <to = 7> (keep) k = ReduceSum (ones)"
CASES = {
    "NonZero": "at = NonZero (keep) rows = Transpose (at) z = GatherND (x, rows)",
    "Compress": "z = Compress <axis = 0> (x, keep)",
    "flat Compress": "z = Compress (x, keep)",
    "Unique": "u, first, back, times = Unique (flags) z = Gather (x, first)",
    "unsorted Unique": """u, first, back, times = Unique <sorted = 0> (flags)
        n = Gather (times, back) z = Cast <to = 1> (n)""",
    "TopK": "z, at = TopK <axis = 0> (x, k)",
    "Range": "end = Squeeze (k) at = Range (start, end, step) z = Gather (x, at)",
    "float Range": "end = ReduceSum <keepdims = 0> (flags) z = Range (half, end, half)",
    "Slice": "z = Slice (x, one, k, zero)",
    "Reshape": """s = Slice (x, zero, k, zero) shape = Concat <axis = 0> (two, k, two)
        z = Reshape <allowzero = 1> (s, shape)""",
    "Expand": "shape = Concat <axis = 0> (k, one, one) z = Expand (x, shape)",
    "Tile": "times = Concat <axis = 0> (one, k) z = Tile (x, times)",
    "Pad": "widths = Concat <axis = 0> (k, zero, one, k) z = Pad (x, widths)",
    "edge Pad": 'w = Concat <axis = 0> (k, zero, one, k) z = Pad <mode = "edge"> (x, w)',
    "ConstantOfShape": """shape = Concat <axis = 0> (k, one)
        c = ConstantOfShape <value = float[1] {3}> (shape) z = Mul (c, flags)""",
    "Resize to sizes": """n = Add (k, one) sizes = Concat <axis = 0> (n, two)
        z = Resize <mode = "linear"> (x, "", "", sizes)""",
    "Resize by scales": """sum = ReduceSum (flags) scales = Add (same, sum)
        z = Resize (x, "", scales)""",
    "OneHot": "n = Add (k, two) v = Concat <axis = 0> (same) z = OneHot (ones, n, v)",
    "Split": """all = Shape <end = 1> (x) others = Sub (all, k)
        sizes = Concat <axis = 0> (k, others) z, unused = Split (x, sizes)""",
}
FLAGS = ([1, 0, 1, 0, 0], [0, 0, 0, 0, 0], [0, 0, 1, 0, 0], [1, 1, 1, 1, 1], [0, 1, 1, 1, 0, 1, 0])
FEEDS = [{"flags": np.float32(flags), "x": noise(len(flags), 4)} for flags in FLAGS]


def model_of(nodes):
    head = f"g (float[n] flags, float[n, 4] x) => (y) <{CONSTANTS}>"
    return from_text(f"{head} {{ {PRELUDE} {nodes} y = Add (z, z) }}")


@pytest.mark.parametrize("name", CASES)
def test_what_follows_a_computed_size(name):
    check_runs(model_of(CASES[name]), FEEDS)


@pytest.mark.opencl
@pytest.mark.parametrize(
    "name",
    [
        name if name == "NonZero" else pytest.param(name, marks=pytest.mark.slow)
        for name in CASES
        if "Unique" not in name
    ],
)
def test_what_follows_a_computed_size_runs_on_opencl(name):
    check_runs(model_of(CASES[name]), FEEDS, "opencl")


def test_limits_apply_when_the_size_is_known():
    model = from_text("g (int64[1] n) => (y) { z = ConstantOfShape (n) y = ReduceSum (z) }")
    limits = armlite.Limits(tensor_bytes=4000)
    with armlite.load(model, backends=["reference"], limits=limits) as loaded:
        for size, message in ((1001, "tensor_bytes"), (10**15, "tensor_bytes"), (-3, "'z'")):
            with pytest.raises(armlite.ArmliteError, match=message):
                loaded.run(np.int64([size]))
            assert loaded.run(np.int64([1000]))["y"] == 0
