import logging
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image, ImageDraw

import armlite
from armlite import ArmliteError, ShapeRange, ops
from armlite.backend import Capabilities
from armlite.graph.composite import Composite
from armlite.testing.allocators import PoisonedAllocator
from armlite.testing.comparison import assert_close
from armlite_backends.reference import ReferenceBackend
from support.backends import taking, variant
from support.models import model_path, photo_path
from support.networks import ADD, RELU, chain, load_on
from support.onnx_files import from_text

RANDOM = np.random.default_rng(0)
RANGE = {"x": ShapeRange((1, 1, 1, 3), (1, 8, 8, 3), (3, 20, 24, 3))}
SHAPES = [(1, 8, 8, 3), (1, 1, 1, 3), (2, 7, 13, 3), (3, 20, 24, 3), (1, 6, 5, 3), (1, 8, 8, 3)]


def noise(shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def small_convnet():
    """Same padding with a stride, a ragged last axis and a resize: all that follows the shape."""
    network = armlite.Network()
    x = network.input("x", ("batch", None, None, 3))
    for op, weights in (
        (ops.Conv2d(stride=2, padding="same"), (20, 3, 3, 3)),
        (ops.DepthwiseConv2d(stride=2, padding="same"), (1, 3, 3, 20)),
        (ops.Conv2d(), (6, 1, 1, 20)),
    ):
        x = network.add(RELU, network.add(op, x, network.constant(noise(weights))))
    x = network.add(ADD, x, network.add(ops.Reduce(kind="mean", axes=(1, 2), keep_dims=True), x))
    network.output("resized", network.add(ops.Resize(size=(3, 4)), x))
    x = network.add(ops.Transpose(permutation=(0, 3, 1, 2)), x)
    network.output("scores", network.add(ops.Softmax(), network.add(ops.Reshape(shape=(6, -1)), x)))
    return network


def at_one_shape(network, x):
    with load_on("reference", network, shapes={"x": x.shape}) as model:
        return model.run(x)


def test_open_model_just_runs(backend):
    with load_on(backend, chain(RELU, shape=("rows", 2))) as model:
        assert model.inputs["x"].shape == ("rows", 2)
        assert model.outputs["y"].shape == (None, 2)
        assert [record.layer for record in model.placement] == ["layer0"]
        for rows in (1, 3, 0, 1):
            x = noise((rows, 2))
            np.testing.assert_array_equal(model.run(x)["y"], np.maximum(x, 0))
        with pytest.raises(ArmliteError, match=r"input 'x'.*\(2, 3\).*expects \('rows', 2\)"):
            model.run(noise((2, 3)))


def test_plugin_is_asked_once_for_each_shape_and_the_cache_is_bounded(caplog):
    tracking = armlite.TrackingAllocator(armlite.AlignedAllocator())
    plain = variant(ReferenceBackend, id="plain", capabilities=Capabilities())
    with load_on(
        "plain", small_convnet(), plugins=[plain], allocators={"plain": tracking}
    ) as model:
        with caplog.at_level(logging.INFO, "armlite"):
            for shape in SHAPES * 2:
                model.run(noise(shape))
        assert caplog.text.count("specializing") == len(set(SHAPES))
        weights = model.memory.constant_bytes
        for size in range(1, 30):
            model.run(noise((1, size, 2, 3)))
        assert len(model._executable.variants) <= 8
        assert tracking.allocations - tracking.frees == 2
        assert model.memory.constant_bytes == weights
    assert not tracking.leaks


def test_new_shapes_are_not_compiled_once_their_sizes_are_symbols(caplog):
    network = small_convnet()
    inputs = [noise((2, size, 50 - size, 3)) for size in range(20, 36)]
    expected = [at_one_shape(network, x) for x in inputs]
    with load_on("reference", network) as model, caplog.at_level(logging.INFO, "armlite"):
        for x, right in zip(inputs, expected, strict=True):
            assert_close(model.run(x), right)
    assert caplog.text.count("specializing") == 2


def test_binding_keeps_its_shape_alive():
    with load_on("reference", chain(RELU, shape=(None,))) as model:
        model.run(noise(1))
        x = noise(2)
        with model.bind(x, zero_copy=True) as binding:
            for size in range(3, 20):
                model.run(noise(size))
            np.testing.assert_array_equal(binding.run()["y"], np.maximum(x, 0))


def test_shape_that_does_not_work_leaves_the_model_usable():
    with load_on("reference", chain(ops.Reshape(shape=(2, -1)), shape=(None,))) as model:
        with pytest.raises(ArmliteError, match=r"\(3,\).*'layer0'.*cannot take the shape"):
            model.run(noise(3))
        assert model.run(noise(4))["y"].shape == (2, 2)


def test_named_dimensions_must_agree():
    network = armlite.Network()
    network.output("y", network.add(ADD, network.input("a", ("n",)), network.input("b", ("n",))))
    for shapes in ({}, {"a": ShapeRange((1,), (2,), (4,))}):
        model = load_on("reference", network, shapes=shapes)
        with model, pytest.raises(ArmliteError, match="'n' cannot be both 3 and 1"):
            model.run({"a": noise(3), "b": noise(1)})


def test_unsupported_layer_of_an_open_model_is_an_error_at_load():
    nothing = taking("nothing", lambda layer: False)
    with pytest.raises(ArmliteError, match="no backend supports layer 'layer0'"):
        armlite.load(chain(RELU, shape=(None,)), plugins=[nothing], backends=["nothing"])


@pytest.mark.parametrize(
    ("backend", "target"),
    [
        ("reference", None),
        *(pytest.param("opencl", t, marks=pytest.mark.opencl) for t in ("cpu", "adreno")),
    ],
)
def test_range_compiles_and_allocates_only_at_load(backend, target, built):
    poisoned = PoisonedAllocator()
    tracking, network = armlite.TrackingAllocator(poisoned), small_convnet()
    options = {backend: {"target": target} if target else {}}
    keywords = {"shapes": RANGE, "allocators": {backend: tracking}, "backend_options": options}
    with load_on(backend, network, **keywords) as model:
        assert model.inputs["x"].shape == (1, 8, 8, 3)
        at_load = list(built), tracking.allocations, model.memory
        first = noise((2, 3, 3, 3))
        with model.bind(first) as binding:
            for x in map(noise, SHAPES):
                assert_close(model.run(x), at_one_shape(network, x))
            assert_close(binding.run(), at_one_shape(network, first))
        assert (built, tracking.allocations, model.memory) == at_load
        assert poisoned.guards_are_intact
        with pytest.raises(ArmliteError, match=r"\(1, 21, 8, 3\) is outside its ShapeRange"):
            model.run(noise((1, 21, 8, 3)))


def test_all_shapes_share_one_block_and_outlive_a_refusal_to_enlarge_it():
    class Pool:
        room = 1

        def allocate(self, nbytes, alignment):
            if not self.room or nbytes > 4096:
                return None
            self.room -= 1
            return bytearray(nbytes)

        def free(self, block):
            self.room += 1

    pool = Pool()
    with load_on("reference", chain(RELU, shape=(None,)), allocators={"reference": pool}) as model:
        for length in range(1, 9):
            assert model.run(np.ones(length, np.float32))["y"].sum() == length
        bindings = [model.bind(noise(length)) for length in (7, 8)]
        with pytest.raises(ArmliteError, match="no room"):
            model.run(noise(2000))
        assert bindings[0].run()["y"].shape == (7,)
        assert model.run(noise(400))["y"].shape == (400,)
    assert pool.room == 1


def test_memory_of_a_range_is_reported_in_plain_integers():
    with load_on("reference", small_convnet(), shapes=RANGE) as model:
        assert {type(count) for count in vars(model.memory).values()} == {int}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"pin": lambda layer: "npu"}, "pinned to 'npu'"),
        ({"keep_float32": lambda layer: 1 / 0}, "the keep_float32 function failed"),
        ({"keep_float32": [["y"]]}, "no such layer"),
    ],
)
def test_mistake_that_no_shape_can_mend_is_an_error_at_load(keywords, message):
    with pytest.raises(ArmliteError, match=message):
        load_on("reference", chain(RELU, shape=(None,)), **keywords)


def test_network_that_only_some_sizes_suit_is_known_at_load(caplog):
    with load_on("reference", chain(ops.Reshape(shape=(-1, 11)), shape=(None,))) as model:
        assert not caplog.text
        assert model.outputs["y"].shape == (None, 11)
        assert model.run(noise(22))["y"].shape == (2, 11)


def test_network_that_no_size_suits_is_warned_of(caplog):
    network = chain(ops.Reshape(shape=(-1, 2)), ops.Reshape(shape=(3,)), shape=(None,))
    with load_on("reference", network) as model:
        assert "works at none of the sizes" in caplog.text
        with pytest.raises(ArmliteError, match="'layer1'.*cannot take the shape"):
            model.run(noise(4))


def test_failed_first_run_leaves_no_state():
    @dataclass(frozen=True, kw_only=True)
    class RunningSum(Composite):
        def expand(self, emitter, inputs):
            (x,) = inputs
            negative = emitter.add(ops.Comparison(kind="less"), x, emitter.constant(0, np.float32))
            emitter.guard(emitter.add(ops.Reduce(kind="max"), negative), "a value is negative")
            total = emitter.add(ADD, x, emitter.read_state("total", x.info))
            emitter.write_state("total", total)
            return [total]

    with load_on("reference", chain(RunningSum(), shape=(None,))) as model:
        with pytest.raises(ArmliteError, match="negative"):
            model.run(np.float32([-1, 1]))
        assert [model.run(np.float32([2]))["y"].item() for _ in range(2)] == [2, 4]
        with pytest.raises(ArmliteError, match="reset_state"):
            model.run(np.float32([1, 1]))


def test_range_moves_to_another_runtime(backend):
    network, x = chain(ops.Softmax(), shape=(2, None)), noise((2, 3))
    with armlite.Runtime() as runtime:
        shapes = {"x": ShapeRange((2, 1), (2, 4), (2, 4))}
        optimized = runtime.optimize(network, backends=[backend], shapes=shapes)
    with armlite.Runtime() as runtime:
        assert_close(runtime.load(optimized).run(x), {"y": np.exp(x) / np.exp(x).sum(1)[:, None]})


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (((2,), (1,), (3,)), "min <= opt <= max"),
        (((1,), (1, 1), (3,)), "min <= opt <= max"),
        (((1,), (None,), (3,)), "must be all integers"),
        ((1, 2, 3), "ShapeRange: min"),
    ],
)
def test_bad_range_is_refused(bounds, message):
    with pytest.raises(ArmliteError, match=message):
        ShapeRange(*bounds)


def page(height, width):
    image = Image.new("RGB", (width, height), "white")
    for top in range(4, height - 20, 32):
        ImageDraw.Draw(image).text((4, top), "armlite reads text " * 3, "black", font_size=18)
    return np.asarray(image, np.float32) / 127.5 - 1


def portrait(height, width):
    image = Image.open(photo_path("astronaut.png")).convert("RGB").resize((width, height))
    return np.asarray(image, np.float32)[..., ::-1]


@pytest.mark.parametrize(
    ("name", "port", "draw"), [("ppocr_v4_det", "x", page), ("yunet_n_dynamic", "input", portrait)]
)
def test_one_loaded_model_is_right_at_five_sizes(name, port, draw, backend, built):
    oracle = onnxruntime.InferenceSession(model_path(name))
    bounds = ShapeRange((1, 3, 32, 32), (1, 3, 192, 384), (2, 3, 320, 416))
    shapes = {port: bounds} if backend == "opencl" else {}
    with load_on(backend, model_path(name), shapes=shapes) as model:
        at_load = list(built)
        for batch, *size in ((1, 192, 384), (1, 32, 96), (2, 96, 64), (1, 320, 416), (1, 224, 160)):
            x = np.stack([draw(*size).transpose(2, 0, 1)] * batch)
            expected = dict(zip(model.outputs, oracle.run(None, {port: x}), strict=True))
            assert max(array.max() for array in expected.values()) > 0.5
            assert_close(model.run(x), expected)
        assert built == at_load


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Conv(x, wide)", (None, 1, None)),
        ("y = MaxPool<kernel_shape = [2], strides = [5000]>(x)", (None, 1, None)),
        ("y = Slice(x, zero, ten, two)", (None, 1, None)),
        ("y = Slice(x, zero, one, two)", (None, 1, 1)),
        ("y = ReduceMax(x, two)", (None, 1, 1)),
        ("s = Shape(x) z = ConstantOfShape(s) y = Slice(z, zero, ten, two)", (None, 1, None)),
        ("s = Shape<end = 1>(x) t = Concat<axis = 0>(s, rest) y = Reshape(x, t)", (None, None, 2)),
        ("y = Resize<axes = [2]>(x, , , ten)", (None, 1, 10)),
        ("y = Resize<axes = [2]>(x, , small)", (None, 1, None)),
        ("s = Shape(x) d = Div(s, many) t = Add(d, one) y = ConstantOfShape(t)", (None, 1, None)),
        ("y = Squeeze(x)", (None, None)),
    ],
)
def test_an_output_states_only_the_sizes_that_no_input_changes(nodes, expected):
    model = from_text(f"g (float[batch, 1, n] x) => (y) {{ {nodes} }}")
    constants = {
        "zero": [0],
        "one": [1],
        "two": [2],
        "ten": [10],
        "many": [40, 40, 1000],
        "rest": [-1, 2],
    }
    constants |= {"wide": np.ones((1, 1, 300), "f4"), "small": np.array([1 / 64], "f4")}
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    with armlite.load(model.SerializeToString(), backends=["reference"]) as loaded:
        assert loaded.outputs["y"].shape == expected
        shape = loaded.run(np.zeros((3, 1, 6000), np.float32))["y"].shape
    assert all(size in (None, real) for size, real in zip(expected, shape, strict=True))
