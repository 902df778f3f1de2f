"""`runtime.check` and the error recorder."""

import threading

import numpy as np
import onnx
import pytest

import armlite
from armlite import ArmliteError, ErrorRecord, ErrorRecorder
from armlite.backend import Failure, OptimizationViews, warn
from support.backends import Toy, variant
from support.networks import NEG, RELU, SIGMOID, X, chain, dense


def never(self, context):
    pytest.fail("it compiled")


def summary(recorder):
    return [(record.code, record.severity, record.layer) for record in recorder.records]


@pytest.mark.parametrize("shape", [X.shape, (None, 8)])
def test_check_gives_a_reason_for_every_layer_without_a_backend(shape):
    network = chain(NEG, RELU, SIGMOID, shape=shape)
    with armlite.Runtime(plugins=[variant(optimize_subgraph_view=never)]) as runtime:
        report = runtime.check(network, backends=["toy"])
        assert runtime.check(network, backends=["toy", "reference"])
    assert not report
    assert [(r.layer, list(r.refusals)) for r in report.unsupported] == [
        ("layer0", ["toy"]),
        ("layer2", ["toy"]),
    ]
    assert [(r.layer, r.backend) for r in report.placement] == [("layer1", "toy")]
    assert all(r.refusals["toy"] in str(report) for r in report.unsupported)


def test_check_covers_the_ends_of_a_range():
    def check_layer(self, context):
        return "too long" if context.layer.inputs[0].info.shape[0] > 4 else None

    with armlite.Runtime(plugins=[variant(check_layer=check_layer)]) as runtime:
        for most, fits in ((4, True), (5, False)):
            shapes = {"x": armlite.ShapeRange((1,), (2,), (most,))}
            report = runtime.check(chain(RELU, shape=(None,)), backends=["toy"], shapes=shapes)
            assert bool(report) is fits


def test_check_goes_on_past_an_operator_that_cannot_be_expanded():
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[1, 1, 2, 2, 2, 2] x) => (y) {
            [before] a = Neg(x)  [odd] b = Conv(a, a)  [after] y = Relu(b)
        }""")
    with armlite.Runtime(plugins=[Toy]) as runtime:
        report = runtime.check(armlite.read(model.SerializeToString()), backends=["toy"])
    assert [record.layer for record in report.unsupported] == ["before", "odd"]
    assert report.unchecked == ["after"]


def test_recorder_gets_each_error_and_warning_once_and_the_logger_none(caplog):
    def fail(self, context):
        return OptimizationViews(failures=[Failure(layers=context.view.layers, reason="planted")])

    def crash(op, x):
        warn("heat", "the device is hot")
        raise OSError("planted")

    recorder = ErrorRecorder()
    plugins = [variant(optimize_subgraph_view=fail), variant(id="hot", operators={RELU: crash})]
    with armlite.Runtime(plugins=plugins, error_recorder=recorder) as runtime:
        with pytest.raises(ArmliteError) as caught:
            runtime.optimize(chain(RELU, NEG), backends=["toy"])
        assert recorder.records[0].message == str(caught.value)
        model = runtime.load(runtime.optimize(chain(RELU), backends=["toy", "hot"]))
        with pytest.raises(ArmliteError, match="planted"):
            model.run_async(X).result()
        with pytest.raises(ArmliteError, match="shape"):
            model.run(X.T)
    assert summary(recorder) == [
        ("unsupported", "error", "layer1"),
        ("compile_failed", "warning", "layer0"),
        ("heat", "warning", None),
        ("backend_failed", "error", "layer0"),
        ("run_failed", "error", None),
    ]
    assert not caplog.records


def test_load_records_a_bad_file_and_a_full_allocator_once():
    class Full:
        allocate, free = (lambda *_: None), (lambda *_: None)

    recorder = ErrorRecorder()
    for source in (b"no model", dense()):
        with pytest.raises(ArmliteError):
            armlite.load(
                source,
                backends=["reference"],
                allocators={"reference": Full()},
                error_recorder=recorder,
            )
    assert [record.code for record in recorder.records] == ["bad_model", "allocation_failed"]


@pytest.mark.parametrize("recorder", [None, lambda record: 1 / 0])
def test_without_a_working_recorder_the_logger_gets_them(recorder, caplog):
    keywords = {"backends": ["reference"], "precision": "float16", "error_recorder": recorder}
    with armlite.load(chain(NEG), **keywords) as model, pytest.raises(ArmliteError, match="shape"):
        model.run(X.T)
    levels = [record.levelname for record in caplog.records if hasattr(record, "code")]
    assert levels == ["WARNING", "ERROR"]


def test_two_runtimes_keep_their_records_apart():
    first, second = ErrorRecorder(), ErrorRecorder()
    with (
        armlite.load(dense(), backends=["reference"], error_recorder=first) as model,
        armlite.load(dense(), backends=["reference"], error_recorder=second),
        pytest.raises(ArmliteError),
    ):
        model.run(np.zeros(3))
    assert (len(first.records), len(second.records)) == (1, 0)


def test_recorder_is_bounded_and_counts_what_it_drops():
    recorder, record = ErrorRecorder(10), ErrorRecord(code="c", severity="warning", message="m")
    threads = [
        threading.Thread(target=lambda: [recorder(record) for _ in range(100)]) for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(recorder.records), recorder.dropped, recorder.overflowed) == (10, 790, True)
    recorder.clear()
    assert (recorder.records, recorder.overflowed) == ([], False)
