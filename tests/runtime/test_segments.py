"""Networks of several segments: with bindings, plugins that ask for nothing new, and Ctrl-C."""

import dataclasses
import gc
import sys

import numpy as np
import onnx
import pytest

import armlite
from armlite import ops
from armlite.backend import Backend
from armlite_backends.reference import ReferenceBackend
from support.backends import Private, variant
from support.control_flow import BRANCH, CACHE, SELECTED, loop, signs
from support.networks import load_on
from support.onnx_files import assert_close, from_text, noise, one_node, oracle


def looped(x, passes):
    s = x + passes * np.maximum(x, 0)
    return {"y": -s, "s": s, "r": np.maximum(x, 0)}


@pytest.mark.parametrize("size", [4, 256, "n"])
def test_a_long_loop_is_bound_with_zero_copy(backend, size):
    x = signs(4 if size == 4 else 256)
    outputs = {name: np.zeros_like(x) for name in "ysr"}
    with (
        load_on(backend, loop(size, passes=40)) as model,
        model.bind(x, outputs, zero_copy=True) as binding,
    ):
        for _ in range(2):
            x += 1
            assert binding.run()["y"] is outputs["y"]
            np.testing.assert_equal(outputs, looped(x, 40))
            np.testing.assert_equal(model.run(-x), looped(-x, 40))
        assert not binding.copies


def test_layers_of_later_segments_work_in_the_bound_memory():
    addresses = {}

    def create_workload(self, context):
        workload = ReferenceBackend.create_workload(self, context)

        def run():
            for role, handle in (("reads", context.inputs[0]), ("writes", context.outputs[0])):
                with handle.mapped("read") as array:
                    addresses.setdefault((context.layer.name, role), array.ctypes.data)
            workload()

        return run

    spy = variant(ReferenceBackend, id="spy", create_workload=create_workload)
    x, y, r = signs(256), np.zeros(256, "f4"), np.zeros(256, "f4")
    with load_on("spy", loop(passes=40), plugins=[spy]) as model:
        model.bind(x, {"y": y, "r": r}, zero_copy=True).run()
    of = {(name.split("/")[0], role): address for (name, role), address in addresses.items()}
    assert of["step", "reads"] == x.ctypes.data
    assert (of["early", "writes"], of["late", "writes"]) == (r.ctypes.data, y.ctypes.data)


def test_a_long_lstm_is_bound_with_zero_copy():
    model, feeds = one_node("LSTM", noise(70, 1, 3), noise(1, 8, 3), noise(1, 8, 2), hidden_size=2)
    y = np.zeros((70, 1, 1, 2), np.float32)
    with load_on("reference", model) as loaded:
        loaded.bind(feeds, y, zero_copy=True).run()
    assert_close([y], oracle(model)(feeds))


@pytest.mark.opencl
def test_bare_device_buffers_serve_a_loop():
    import pyopencl

    x, y = signs(256), np.zeros(256, np.float32)
    queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.COPY_HOST_PTR
    buffers = {name: pyopencl.Buffer(queue.context, flags, hostbuf=x) for name in "xys"}
    options = {"opencl": {"queue": queue}}
    with load_on("opencl", loop(passes=40), backend_options=options) as model:
        model.run(buffers.pop("x"), buffers)
    for name, buffer in buffers.items():
        pyopencl.enqueue_copy(queue, y, buffer)
        np.testing.assert_equal(y, looped(x, 40)[name])


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("name", "ysr")
def test_an_output_may_lie_over_an_input_that_a_later_segment_reads(name, bound):
    x = signs(256)
    expected = looped(x, 40)
    with load_on("reference", loop(passes=40)) as model:
        results = model.bind(x, {name: x}).run() if bound else model.run(x, {name: x})
    np.testing.assert_equal(results, expected)


def test_a_buffer_of_the_wrong_shape_is_refused_when_it_is_bound():
    with (
        load_on("reference", loop("n", passes=40)) as model,
        pytest.raises(armlite.ArmliteError, match="output 'y'"),
    ):
        model.bind(signs(5), {"y": signs(6)})


def test_a_buffer_whose_shape_the_data_decides_is_copied_and_checked():
    x, y = np.float32([1, -1, 2]), np.zeros((1, 2), np.float32)
    with load_on("reference", SELECTED) as model:
        with pytest.raises(armlite.ArmliteError, match="zero copy: its shape depends on the data"):
            model.bind(x, y, zero_copy=True)
        binding = model.bind(x, y)
        assert binding.run()["y"].tolist() == [[2, 4]]
        x[1] = 1
        with pytest.raises(armlite.ArmliteError, match="output 'y'"):
            binding.run()


def plain(base, seen):
    """A plugin of the first release, which notes each shape and field that it is asked about."""

    def check_layer(self, context):
        layer = context.layer
        shapes = [tensor.info.shape for tensor in (*layer.inputs, *layer.outputs)]
        fields = [value for value in dataclasses.astuple(layer.op) if isinstance(value, tuple)]
        assert {type(n) for sizes in (*shapes, *fields) for n in sizes} <= {int}
        seen.add(shapes[0])
        return base.check_layer(self, context)

    members = {
        "operators": ReferenceBackend.operators,
        "capabilities": ReferenceBackend.capabilities,
    }
    return variant(base, id="plain", check_layer=check_layer, **members)


@pytest.mark.parametrize("base", [Backend, ReferenceBackend])
@pytest.mark.parametrize("backends", [["plain"], ["plain", "reference"]])
@pytest.mark.parametrize(
    ("source", "others"),
    [
        (SELECTED, lambda n: {}),
        (BRANCH, lambda n: {"c": np.array(n % 2 == 0)}),
        (loop("n"), lambda n: {"passes": np.array(n)}),
    ],
    ids=["data-dependent", "branch", "loop"],
)
def test_a_plugin_that_asks_for_nothing_sees_whole_numbers_for_each_shape(
    base, backends, source, others
):
    seen, expected = set(), oracle(onnx.load_from_string(source))
    with armlite.load(source, plugins=[plain(base, seen)], backends=backends) as model:
        for n in (1, 5, 6, 200, 9, 5):
            feeds = {"x": signs(n), **others(n)}
            assert_close(list(model.run(feeds).values()), expected(feeds))
            assert (n,) in seen
        assert {record.backend for record in model.placement} == {"plain"}


def test_a_plugin_behind_a_backend_with_run_time_sizes_sees_whole_numbers():
    seen = set()
    keywords = {"backends": ["reference", "plain"], "pin": {"last": "plain"}}
    with armlite.load(BRANCH, plugins=[plain(Backend, seen)], **keywords) as model:
        for n in (3, 4, 5, 6):
            x = signs(n)
            np.testing.assert_equal(model.run({"x": x, "c": False})["y"], np.minimum(x, 0))
            assert (n,) in seen


@pytest.mark.parametrize(
    ("source", "inner", "others"),
    [(BRANCH, "flip", {"c": False}), (loop(4, 2), "step", {}), (loop(4, 40), "step", {})],
    ids=["branch", "short loop", "long loop"],
)
def test_a_layer_inside_a_branch_or_a_loop_is_pinned_by_its_name(source, inner, others):
    keywords = {"backends": ["reference", "plain"], "pin": {inner: "plain"}}
    with armlite.load(source, plugins=[plain(Backend, set())], **keywords) as model:
        model.run({"x": signs(4), **others})
        assert {r.layer for r in model.placement if r.backend == "plain"} == {inner}


@pytest.mark.parametrize("make", [lambda: plain(Backend, set()), lambda: Private])
def test_state_grows_on_a_plugin_that_asks_for_nothing(make):
    plugin, x = make(), signs(1, 1, 256)
    with load_on(plugin.id, CACHE, plugins=[plugin], state={"cache": "grown"}) as model:
        for step in range(1, 12):
            np.testing.assert_equal(model.run(x)["y"], step * x[0])


def test_a_loop_runs_no_weak_reference_callback_that_could_swallow_ctrl_c():
    files, feeds = set(), {"x": signs(256), "passes": 5}
    with load_on("reference", loop()) as model:
        model.run(feeds)
        gc.collect()
        sys.setprofile(
            lambda frame, *_: files.add((frame.f_code.co_filename, frame.f_code.co_name))
        )
        try:
            model.run(feeds)
        finally:
            sys.setprofile(None)
    assert files
    assert not [name for file, name in files if "weakref" in file and "remove" in name]


def test_ctrl_c_in_a_loop_leaves_the_model_and_its_state_as_they_were():
    calls = []

    def add(op, a, b):
        calls.append(op)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return a + b

    operators = {**ReferenceBackend.operators, ops.ElementwiseBinary: add}
    plugin = variant(ReferenceBackend, id="stopped", operators=operators)
    counter = from_text("""
        g (float[256] x, float[256] v, int64 passes) => (y, s) {
            s = Loop(passes, , v) <body = b (int64 i, bool go, float[256] a)
                => (bool on, float[256] w) { on = Identity(go)  w = Add(a, x) }>
            y = Neg(s)
        }""")
    x = signs(256)
    with load_on("stopped", counter, plugins=[plugin], state={"v": "s"}) as model:
        np.testing.assert_equal(model.run({"x": x, "passes": 3})["y"], -3 * x)
        with pytest.raises(KeyboardInterrupt):
            model.run({"x": x, "passes": 1000})
        np.testing.assert_equal(model.run({"x": x, "passes": 2})["y"], -5 * x)
