"""A loaded engine behaves as the model that was saved."""

import io

import numpy as np
import pytest

import armlite
from armlite import ArmliteError, ShapeRange
from armlite.backend import OptimizationViews, Option, Substitution
from armlite.cli.main import main
from support.backends import Toy, variant
from support.engines import added, codes, engine_of, open_dense
from support.models import model_path, tflite_oracle
from support.networks import ADD, NEG, RELU, X, chain, load_on, placed
from support.onnx_models import INPUTS
from support.processes import assert_same_bits_from_engine, python


@pytest.mark.parametrize(
    "name", ["lstm_mnist_f32", "ssd_mobilenet_v1_coco_uint8", "ppocr_v2_cls", "dscnn_kws_hybrid"]
)
def test_model_gives_the_same_bits_in_another_process(name, tmp_path):
    inputs = INPUTS[name]() if name in INPUTS else tflite_oracle(name)[0][0]
    with load_on("reference", model_path(name)) as model:
        assert_same_bits_from_engine(model, inputs, tmp_path)


@pytest.mark.opencl
def test_kernels_give_the_same_bits_in_another_process(tmp_path):
    with load_on("opencl", model_path("resnet8_cifar10_f32")) as model:
        assert_same_bits_from_engine(model, tflite_oracle("resnet8_cifar10_f32")[0][0], tmp_path)


def test_range_is_kept_and_its_new_shapes_share_the_weights(backend, forbid_compiling):
    shapes = {"x": ShapeRange((1, 8), (4, 8), (64, 8))}
    engine = engine_of(open_dense(), backends=[backend], shapes=shapes)
    forbid_compiling()
    with armlite.load(engine) as model:
        memory = model.memory
        for rows in (4, 3, 64, 17, 1):
            x = np.resize(X, (rows, 8))
            np.testing.assert_array_equal(model.run(x)["y"], 2 * x)
        assert model.memory == memory
        with pytest.raises(ArmliteError, match="outside its ShapeRange"):
            model.run(np.zeros((65, 8), np.float32))


def test_open_shapes_stay_open_and_an_engine_can_be_saved_again():
    engine = engine_of(engine_of(open_dense(), backends=["reference"]))
    with armlite.load(engine) as model:
        constant_bytes = model.memory.constant_bytes
        np.testing.assert_array_equal(model.run(X[:3])["y"], 2 * X[:3])
        assert model.memory.constant_bytes == constant_bytes
    with armlite.load(engine_of(chain(NEG, shape=("n", 8)), backends=["reference"])) as model:
        assert model.inputs["x"].shape == ("n", 8)
        np.testing.assert_array_equal(model.run(X)["y"], -X)


def test_option_that_comes_too_late_is_reported(recorder):
    toy = variant(options={"effort": Option(per_network=True, saved=False)})
    engine = engine_of(added(), plugins=[toy], backends=["toy"])
    options = {"toy": {"effort": 9}}
    armlite.load(engine, plugins=[toy], backend_options=options, error_recorder=recorder).close()
    assert codes(recorder) == ["unused_option"]


def test_plugin_that_does_not_save_its_payloads_works(recorder):
    class Opaque(Toy):
        def optimize_subgraph_view(self, context):
            whole = Substitution(layers=context.view.layers, payload=lambda x: np.maximum(2 * x, 0))
            return OptimizationViews(substitutions=[whole])

        def create_workload(self, context):
            def run():
                with context.inputs[0].mapped("read") as x:
                    context.outputs[0].write(context.payload(x))

            return run

    engine = engine_of(added(), plugins=[Opaque], backends=["toy"])
    with armlite.load(engine, plugins=[Opaque], error_recorder=recorder) as model:
        np.testing.assert_array_equal(model.run(X)["y"], np.maximum(2 * X, 0))
        assert set(placed(model).values()) == {"toy"}
    assert not recorder.records


def test_missing_plugin_is_named_but_one_that_was_not_used_is_not_needed():
    with pytest.raises(ArmliteError, match="needs the backend 'toy'.*--backends") as caught:
        armlite.load(engine_of(added(), plugins=[Toy], backends=["toy", "reference"]))
    assert caught.value.code == "missing_plugin"
    with armlite.load(engine_of(chain(NEG), plugins=[Toy], backends=["toy", "reference"])) as model:
        np.testing.assert_array_equal(model.run(X)["y"], -X)


@pytest.mark.parametrize("pin", [None, {"relu": "toy"}])
@pytest.mark.parametrize("built_for", [["toy"], ["toy", "reference"]])
def test_engine_whose_plugin_is_missing_opens_on_the_backends_named(backend, built_for, pin):
    toy = variant(options={"tiles": Option(type=int, per_network=True)})
    keywords = {"backends": built_for, "pin": pin, "backend_options": {"toy": {"tiles": 2}}}
    engine = engine_of(added(), plugins=[toy], **keywords)
    for named in ([backend], ["toy", backend]):
        recorder = armlite.ErrorRecorder()
        with armlite.load(engine, backends=named, error_recorder=recorder) as model:
            np.testing.assert_array_equal(model.run(X)["y"], np.maximum(2 * X, 0))
            assert set(placed(model).values()) == {backend}
            model.save(again := io.BytesIO())
        assert codes(recorder) == ["engine_recompiled"]
        assert ("'relu' is no longer pinned" in recorder.records[0].message) == bool(pin)
        armlite.load(again.getvalue()).close()
    with pytest.raises(ArmliteError, match="needs the backend 'toy'"):
        armlite.load(engine, backends=["toy"])


def test_engine_of_open_shapes_or_of_a_backend_that_does_not_start_opens_on_others():
    broken = variant(__init__=lambda self, context: 1 / 0)
    for shape, plugins in [((None, 8), []), ((None, 8), [broken]), (X.shape, [broken])]:
        engine = engine_of(chain(RELU, shape=shape), plugins=[Toy], backends=["toy"])
        with load_on("reference", engine, plugins=plugins) as model:
            np.testing.assert_array_equal(model.run(X)["y"], np.maximum(X, 0))


def test_command_line_opens_an_engine_whose_plugin_is_missing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "engine").write_bytes(engine_of(added(), plugins=[Toy], backends=["toy"]))
    np.save("x.npy", X)
    assert main(["run", "engine"]) == 1
    assert "--backends reference" in capsys.readouterr().err
    assert main(["run", "engine", "--backends=reference", "--input=x.npy", "-o", "y.npz"]) == 0
    np.testing.assert_array_equal(np.load("y.npz")["y"], np.maximum(2 * X, 0))


def test_keywords_must_agree_with_the_engine():
    keywords = {
        "backends": ["toy", "reference"],
        "shapes": {"x": [2, 8]},
        "precision": "float32",
        "pin": {"layer0": "reference"},
        "keep_float32": ["layer1"],
    }
    engine = engine_of(chain(RELU, RELU, shape=(None, 8)), plugins=[Toy], **keywords)
    with armlite.load(engine, plugins=[Toy], **keywords) as model:
        assert placed(model) == {"layer0": "reference", "layer1": "toy"}
    for name, value in [
        ("backends", ["reference", "toy"]),
        ("backends", ["toy"]),
        ("shapes", {"x": (3, 8)}),
        ("precision", "float16"),
        ("pin", {}),
        ("keep_float32", []),
    ]:
        with pytest.raises(ArmliteError, match=f"not built with {name}="):
            armlite.load(engine, plugins=[Toy], **{name: value})


def test_keywords_that_built_an_engine_load_it():
    def absent(self, context):
        raise OSError("no device")

    network = armlite.Network()
    a, b = (network.input(name, (None, 8)) for name in "ab")
    network.output("y", network.add(ADD, a, b))
    keywords = {
        "plugins": [variant(__init__=absent)],
        "backends": ["toy", "reference"],
        "shapes": {"a": ShapeRange((1, 8), (2, 8), (4, 8)), "b": (1, 8)},
    }
    with armlite.load(engine_of(network, **keywords), **keywords) as model:
        np.testing.assert_array_equal(model.run({"a": X, "b": X[:1]})["y"], X + X[:1])


def test_heavy_packages_are_imported_only_when_needed(tmp_path):
    with load_on("reference", model_path("ppocr_v2_cls"), shapes={"x": (1, 3, 48, 64)}) as model:
        model.save(tmp_path / "e")
    script = """
import sys, armlite
armlite.load(sys.argv[1]), armlite.load(sys.argv[2], backends=["reference"])
print(sorted({"onnx", "pyopencl", "networkx", "rich"} & set(sys.modules)))
"""
    assert python(script, tmp_path / "e", model_path("resnet8_cifar10_f32")) == "[]\n"
