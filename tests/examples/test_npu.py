"""The example NPU takes its layers of real models, and gives their results."""

import functools
import os
import sys

import numpy as np
import pytest
from armlite_npu import NpuBackend

import armlite
from support.models import check_tflite_model, model_path, tflite_oracle
from support.onnx_files import oracle
from support.onnx_models import INPUTS, check_qdq
from support.processes import python

ITS_OWN = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "AVERAGE_POOL_2D", "MEAN"),
    *("Conv", "Add", "MaxPool", "AveragePool"),
}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def load(name, **options):
    """With no warning, and just as `runtime.check` foresees."""
    records, network = [], armlite.read(model_path(name))
    keywords = {"plugins": [NpuBackend], "backend_options": {"npu": options}}
    with armlite.Runtime(**keywords) as runtime:
        foreseen = runtime.check(network, backends=["npu", "reference"]).placement
    model = armlite.load(
        network, backends=["npu", "reference"], error_recorder=records.append, **keywords
    )
    assert [record for record in records if record.severity == "warning"] == []
    assert set(map(str, foreseen)) == set(map(str, model.placement))
    return model


def assert_it_has_its_layers(name, model):
    own = {x.name for x in armlite.read(model_path(name)).layers if x.op.name in ITS_OWN}
    assert {r.layer for r in model.placement if r.backend == "npu"} >= own
    assert not {r.layer for r in model.placement if r.backend != "npu"} & own


@pytest.mark.parametrize(
    "name",
    [
        *("dscnn_kws_int8", "micro_speech_int8", "resnet8_cifar10_int8"),
        *map(slow, ("mobilenet_v2_224_int8", "movenet_lightning_int8")),
    ],
)
def test_tflite_model(name):
    with load(name) as model:
        assert_it_has_its_layers(name, model)
        check_tflite_model(name, model)


def test_qdq_model():
    name, feeds = "fastestdet_coco_352_qdq", INPUTS["fastestdet_coco_352"]()
    expected, original = (oracle(model_path(n))(feeds)[0] for n in (name, "fastestdet_coco_352"))
    with load(name) as model:
        assert_it_has_its_layers(name, model)
        check_qdq(*model.run(feeds).values(), expected, original)


def programs(model):
    return len({edge.consumer for edge in model.edges if edge.factory == "npu.dram"})


def test_small_sram_cuts_the_model_into_more_programs():
    name = "resnet8_cifar10_int8"
    with load(name) as roomy, load(name, sram=20_000) as tight:
        assert programs(tight) > programs(roomy) + 1
        assert_it_has_its_layers(name, tight)
        check_tflite_model(name, tight)


def test_partition_with_too_little_work_is_turned_down():
    with load("micro_speech_int8", least=3) as model:
        (dense,) = (record for record in model.placement if record.op == "FullyConnected")
        assert dense.refusals == {"npu": "too little work to pay for the copies"}
        check_tflite_model("micro_speech_int8", model)


def test_engine_opens_in_another_process(tmp_path):
    name = "dscnn_kws_int8"
    inputs, _ = tflite_oracle(name)[0]
    with load(name) as model:
        (expected,) = model.run(inputs).values()
        model.save(tmp_path / "kws.engine")
    np.save(tmp_path / "x.npy", *inputs.values())
    script = """if True:
        import sys, numpy, armlite, armlite_npu
        del armlite_npu.compiler.compile_view
        model = armlite.load(sys.argv[1] + "/kws.engine", plugins=[armlite_npu.NpuBackend])
        (y,) = model.run(numpy.load(sys.argv[1] + "/x.npy")).values()
        print(model.placement[0].backend, y.tolist())"""
    printed = python(script, tmp_path, PYTHONPATH=os.pathsep.join(sys.path))
    assert printed.strip() == f"npu {expected.tolist()}"
