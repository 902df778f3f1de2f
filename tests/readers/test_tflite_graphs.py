"""Files of several graphs: composites, and signatures."""

import io
import json
import logging

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import armlite
from armlite import ArmliteError, Limits
from armlite.cli.main import main
from armlite.testing.comparison import assert_close
from support.litert import Encoding, ModelWriter, run_litert
from support.networks import load_on, placed
from support.onnx_files import noise, one_node
from support.tflite_cases import recurrent


def nested():
    """A composite with two results, which calls another twice."""
    m = ModelWriter()
    middle, inner = m.subgraph(), m.subgraph()
    inner.add("TANH", [inner.add("MUL", [inner.input(2, 3), inner.weights(3)], "Mul")])
    a, b = middle.input(2, 3), middle.input(3)
    twice = middle.composite(inner, [middle.composite(inner, [a])])
    middle.graph.outputs = [middle.add("SUB", [twice, b], "Sub"), twice]
    first = m.composite(middle, [m.input(2, 3, signature=[-1, 3]), m.weights(3)], count=2)
    m.add("MUL", [first, first + 1], "Mul")
    return m


def test_nested_composites_match_litert_at_each_shape_and_from_an_engine(backend):
    data = nested().to_bytes()
    with load_on(backend, data) as model:
        model.save(engine := io.BytesIO())
    with armlite.load(engine.getvalue()) as model:
        assert set(placed(model).values()) == {backend}
        for rows in (2, 5):
            feeds = {"t0": noise(rows, 3)}
            assert_close(model.run(feeds), run_litert(data, feeds, xnnpack=False))


def test_layers_of_a_composite_are_named_after_it_and_share_its_weights():
    layers = armlite.read(nested().to_bytes()).layers
    names = ["t2/t2/t2", "t2/t2/t3", "t2/t3/t2", "t2/t3/t3", "t2/t4", "t4"]
    assert [layer.name for layer in layers] == names
    assert layers[0].inputs[1] is layers[2].inputs[1]


@pytest.mark.opencl
def test_layer_of_a_composite_can_be_pinned():
    keywords = {"backends": ["opencl", "reference"], "pin": {"t2/t4": "reference"}}
    with armlite.load(nested().to_bytes(), **keywords) as model:
        assert [name for name, on in placed(model).items() if on == "reference"] == ["t2/t4"]


def quantized(m, body):
    source, result = Encoding("int8", 0.05, -3), Encoding("int8", 0.08, 5)
    body.add("ADD", [body.input(40, dtype=source), body.weights(40, dtype=source)], dtype=result)
    m.add("DEQUANTIZE", [m.composite(body, [m.input(40, dtype=source)], dtype=result)])


def passing_through(m, body):
    body.graph.outputs = [body.input(4)]
    m.add("NEG", [m.composite(body, [m.input(4)])])


@pytest.mark.parametrize("build", [quantized, passing_through])
def test_composite_matches_litert(build):
    build(m := ModelWriter(), m.subgraph())
    with load_on("reference", m.to_bytes()) as model:
        assert_close(model.run(m.feeds), run_litert(m.to_bytes(), m.feeds, xnnpack=False))


def tower(depth, calls):
    """Each graph calls the next one `calls` times."""
    top = m = ModelWriter()
    for _ in range(depth):
        x, below = m.input(1), m.subgraph()
        for _ in range(calls):
            x = m.composite(below, [x])
        m = below
    m.add("NEG", [m.input(1)])
    return top.to_bytes()


@pytest.mark.parametrize(("name", "needed"), [("nesting", 3), ("layers", 2 + 4 + 8 + 8)])
def test_limits_count_every_call(name, needed):
    assert len(armlite.read(tower(3, 2), limits=Limits(**{name: needed})).layers) == 8
    with pytest.raises(ArmliteError, match=rf"Limits\({name}="):
        armlite.read(tower(3, 2), limits=Limits(**{name: needed - 1}))


def test_layers_are_counted_before_any_is_made(monkeypatch):
    monkeypatch.delattr(armlite.Network, "add")
    with pytest.raises(ArmliteError, match="at least 3,221,225,470 layers"):
        armlite.read(tower(30, 2))


def stateful(m, body):
    recurrent.svdf(body, "float")
    m.composite(body, [m.input(recurrent.BATCH, recurrent.DEPTH)])


def absent_graph(m, body):
    body.number = 7
    m.composite(body, [0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, body: m.composite(m, [0]), "graph 0 calls itself"),
        (lambda m, body: (m.composite(body, [0]), body.composite(m, [0])), "in a cycle"),
        (stateful, "SVDF on tensors that keep state"),
        (absent_graph, "graph 7, which it does not have"),
        (lambda m, body: m.add("STABLEHLO_COMPOSITE", [0]), "names no graph"),
        (lambda m, body: m.composite(body, [0, 0]), "its inputs are 'float32', 'float32', but"),
        (lambda m, body: m.composite(body, [-1]), "its inputs are 'absent'"),
        (lambda m, body: m.composite(body, [0], dtype="int32"), "its outputs are 'int32'"),
        (lambda m, body: (m.composite(body, [0]), body.add("RFFT2D", [0])), "RFFT2D"),
    ],
)
def test_composite_that_cannot_run_says_why(build, message):
    body = (m := ModelWriter()).subgraph()
    m.input(4)
    body.add("NEG", [body.input(4)])
    build(m, body)
    with pytest.raises(ArmliteError, match=message):
        armlite.read(m.to_bytes())


def signed():
    """The graph of "train" has an operator that is not supported."""
    m = ModelWriter()
    a, b = m.input(3), m.input(3)
    m.sign("subtract", {"right": b, "left": a}, {"gap": m.add("SUB", [a, b], "Sub")})
    scale, train = m.subgraph(), m.subgraph()
    x = scale.input(2, 2)
    scale.sign("scale", {"x": x}, {"y": scale.add("MUL", [x, scale.weights(2)], "Mul")})
    train.sign("train", {"x": train.input(4)}, {"y": train.add("RFFT2D", [0])})
    return m.to_bytes()


@pytest.mark.parametrize(
    ("signature", "feeds"),
    [
        (None, {"left": noise(3), "right": noise(3, seed=1)}),
        ("subtract", {"left": noise(3), "right": noise(3, seed=1)}),
        ("scale", {"x": noise(2, 2)}),
    ],
)
def test_signature_chooses_the_graph_and_names_its_inputs(signature, feeds, caplog):
    runner = Interpreter(model_content=signed()).get_signature_runner(signature or "subtract")
    (expected,) = runner(**feeds).values()
    with (
        caplog.at_level(logging.WARNING, "armlite"),
        load_on("reference", signed(), signature=signature) as model,
    ):
        assert_close(model.run(feeds), {"t2": expected})
    advice = "not its signatures 'scale', 'train'; choose one with signature='scale'"
    assert (advice in caplog.text) == (signature is None)


def saved_engine():
    with load_on("reference", signed(), signature="scale") as model:
        model.save(engine := io.BytesIO())
    return engine.getvalue()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (signed, "no signature 'other'; it has 'subtract', 'scale', 'train'"),
        (lambda: nested().to_bytes(), "no signature 'other'; it has none"),
        (lambda: one_node("Neg", noise(1))[0], "in an ONNX model"),
        (lambda: one_node("Neg", noise(1))[0].SerializeToString(), "in an ONNX model"),
        (lambda: armlite.read(signed()), "in a Network"),
        (saved_engine, "in an engine"),
        (lambda: io.BytesIO(saved_engine()), "in an engine"),
    ],
)
@pytest.mark.parametrize("function", [armlite.load, armlite.explain])
def test_signature_that_cannot_be_chosen_is_an_error(function, source, message):
    with pytest.raises(ArmliteError, match=message):
        function(source(), signature="other")


def test_reports_take_a_signature():
    keywords, seen = {"backends": ["reference"], "signature": "scale"}, {}
    assert [r.layer for r in armlite.explain(signed(), **keywords).placement] == ["t2"]
    armlite.debug(signed(), callback=seen.__setitem__, **keywords)
    assert {name: np.shape(array) for name, array in seen.items()} == {"t2": (2, 2)}


@pytest.mark.parametrize(
    "command",
    [
        *("run", "explain", "bench --runs=1", "profile --runs=1", "build -o engine"),
        pytest.param("compare --backends=opencl", marks=pytest.mark.opencl),
        pytest.param(
            "tune --backends=opencl --level=rapid --runs=1 -o tuned", marks=pytest.mark.opencl
        ),
    ],
)
def test_commands_take_a_signature(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").write_bytes(signed())
    name, *flags = command.split()
    arguments = [name, "model", "--backends=reference", "--json", *flags]
    assert main([*arguments, "--signature=train"]) == 1
    assert "RFFT2D" in capsys.readouterr().err
    assert main([*arguments, "--signature=scale"]) == 0
    assert json.loads(capsys.readouterr().out)
