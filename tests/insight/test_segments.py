"""The reports on networks with branches, loops, state and obstacles."""

import json

import numpy as np
import pytest

import armlite
from armlite import ops
from armlite.cli.main import main
from armlite_backends.reference import ReferenceBackend
from support.backends import Toy, variant
from support.control_flow import BRANCH, CACHE, SELECTED, SUM, loop, signs
from support.onnx_files import from_text

REFERENCE = {"backends": ["reference"]}


def by_name(report):
    return {(node.layers or node.tensors)[0]: node for node in report.nodes}


def read_by(report, name):
    return {
        (node.layers or node.tensors)[0]
        for node in (report.nodes[i] for i in by_name(report)[name].reads)
    }


def test_explain_shows_both_branches_and_their_edges(backend):
    report = armlite.explain(BRANCH, backends=[backend], shapes={"x": (200,)})
    nodes = by_name(report)
    assert list(nodes) == ["x", "c", "first", "choice", "flip", "squash", "last", "y"]
    assert [nodes[name].step for name in ("first", "flip", "squash", "last")] == [1, 2, 3, 4]
    assert (nodes["choice"].kind, nodes["flip"].inside) == ("host", ("choice",))
    assert (nodes["flip"].backend, nodes["flip"].types) == (backend, ("float32[200]",))
    assert read_by(report, "choice") == {"c", "first"}
    assert read_by(report, "flip") == {"choice"}
    assert read_by(report, "last") == {"x", "choice", "flip", "squash"}
    for drawing in (str(report), report.to_html(), report.to_dot(), json.dumps(report.to_dict())):
        assert "squash" in drawing


@pytest.mark.parametrize(
    ("source", "keywords", "layers"),
    [
        (SELECTED, {}, {"positive", "where", "pick", "twice"}),
        (loop("n"), {}, {"early", "repeat", "step", "late"}),
        (loop(passes=2), {}, {"early", "step", "late"}),
        (
            loop("n"),
            {"shapes": {"x": armlite.ShapeRange((1,), (4,), (9,))}},
            {"early", "repeat", "step", "late"},
        ),
        (CACHE, {"state": {"cache": "grown"}}, {"append", "total"}),
    ],
    ids=["data-dependent", "loop", "unrolled", "range", "state"],
)
def test_every_report_names_the_layers(source, keywords, layers):
    keywords = {**keywords, **REFERENCE}
    report = armlite.explain(source, **keywords)
    assert {name for node in report.nodes for name in node.layers} == layers
    assert report.to_html()
    inputs = {"passes": 3} if "repeat" in layers else None
    kernels = armlite.profile(source, inputs, runs=2, **keywords).kernels
    assert {name for kernel in kernels for name in kernel.layers} >= layers - {"repeat", "append"}
    twin = variant(ReferenceBackend, id="twin")
    comparison = armlite.compare(
        source, inputs, **{**keywords, "backends": ["twin"]}, plugins=[twin]
    )
    assert comparison
    assert {name for d in comparison.tensors for name in d.layers} >= layers - {"repeat", "append"}
    assert armlite.bench(source, inputs, runs=2, **keywords).runs == 2


def test_profile_sums_the_passes_of_a_loop_at_the_sizes_of_the_run():
    with armlite.load(loop("n"), **REFERENCE) as model:
        for n in (3, 4):
            model.run({"x": signs(n), "passes": 1})
        report = armlite.profile(model, {"x": signs(10), "passes": 5}, runs=2)
    kernels = {kernel.layers: kernel for kernel in report.kernels}
    assert (kernels["step",].calls, kernels["step",].nbytes) == (2 * 5, 5 * 3 * 40)
    assert (kernels["late",].calls, kernels["late",].nbytes) == (2, 2 * 40)


def test_compare_finds_a_layer_that_goes_wrong_in_a_late_pass():
    def add(op, a, b):
        return np.minimum(a + b, 20)

    operators = {**ReferenceBackend.operators, ops.ElementwiseBinary: add}
    plugin = variant(ReferenceBackend, id="faulty", operators=operators)
    inputs = {"x": signs(256), "passes": 9}
    report = armlite.compare(loop(), inputs, backends=["faulty"], plugins=[plugin])
    assert report.first_divergence.layers == ("step",)
    assert [d.layers for d in report.tensors] == [("early",), ("step",), ("late",)]


@pytest.mark.parametrize("passes", [None, 3])
def test_debug_shows_each_pass(passes):
    shown, x = [], np.float32([1, -1])
    inputs = {"x": x} if passes else {"x": x, "passes": 3}

    def debug(**keywords):
        shown.clear()
        armlite.debug(
            loop(2, passes),
            inputs,
            callback=lambda *call: shown.append(call),
            **keywords,
            **REFERENCE,
        )
        return [(name, value[0]) for name, value in shown if value.ndim]

    steps = [("step", 2), ("step", 3), ("step", 4)]
    assert debug() == [("early", 1), *steps, ("repeat", 4), ("late", -4)]
    assert debug(layers=["step"]) == steps


BLOCKED = from_text("""
    g (float[2, 2] x, bool c) => (y, z) {
        [fine] a = Relu(x)
        [refused] z = Sigmoid(a)
        [unread] b = StringNormalizer(a)
        [behind] d = Relu(b)
        [choice] y = If(c) <
            then_branch = t () => (float[2, 2] p) { [nested] p = TfIdfVectorizer(d) },
            else_branch = e () => (float[2, 2] q) { q = Relu(d) }>
    }""").SerializeToString()


def test_one_error_has_all_obstacles():
    with pytest.raises(armlite.ArmliteError) as caught:
        armlite.load(BLOCKED, backends=["toy"], plugins=[Toy])
    assert caught.value.code == "unsupported"
    assert all(f"'{name}'" in str(caught.value) for name in ("refused", "unread", "nested"))


def test_obstacles_in_both_branches_and_behind_them_are_listed():
    with pytest.raises(armlite.ArmliteError) as caught:
        armlite.load(BRANCH, backends=["toy"], plugins=[variant(Toy, operators={}, fusions=())])
    assert all(f"'{name}'" in str(caught.value) for name in ("first", "squash", "flip", "last"))


def test_layers_beside_a_loop_with_an_obstacle_are_checked():
    source = from_text("""
        g (float[2] x, int64 n) => (y, z) {
            s = Loop(n, , x) <body = b (int64 i, bool go, float[2] v)
                => (bool on, float[2] w) { on = Identity(go)  [inner] w = StringNormalizer(v) }>
            [behind] y = Relu(s)
            [beside] z = Sigmoid(x)
        }""")
    report = armlite.explain(source, backends=["toy"], plugins=[Toy])
    assert {record.layer for record in report.unsupported} >= {"inner", "beside"}
    assert [node.kind for node in report.nodes if node.layers == ("behind",)] == ["unchecked"]


def test_explain_draws_a_model_that_cannot_run():
    report = armlite.explain(BLOCKED, backends=["toy"], plugins=[Toy])
    assert {record.layer for record in report.unsupported} == {"refused", "unread", "nested"}
    kinds = {name: node.kind for name, node in by_name(report).items() if node.layers}
    assert kinds == {
        "fine": "layers",
        **dict.fromkeys(["refused", "unread"], "unsupported"),
        **dict.fromkeys(["behind", "choice"], "unchecked"),
    }
    assert (read_by(report, "unread"), read_by(report, "choice")) == ({"fine"}, {"c", "behind"})
    assert "nested" in report.to_html()
    assert "behind" in report.to_dot()


def test_the_command_draws_a_model_that_cannot_run_and_fails(tmp_path, capsys):
    (model := tmp_path / "model.onnx").write_bytes(BLOCKED)
    assert main(["explain", str(model), "--backends=reference", f"--html={tmp_path}/a.html"]) == 1
    printed = capsys.readouterr()
    assert "behind" in printed.out
    assert "'nested'" in printed.err
    assert "unread" in (tmp_path / "a.html").read_text()


def test_the_commands_take_state_and_constants(tmp_path, capsys):
    (model := tmp_path / "model.onnx").write_bytes(SUM)
    np.save(x := tmp_path / "x.npy", signs(256))
    engine, common = tmp_path / "model.engine", [str(model), "--backends=reference"]
    assert main(["build", *common, "--state", "before=after", "-o", str(engine)]) == 0
    for arguments, factor in (([str(engine)], -1), ([*common, f"--constant=before={x}"], -2)):
        assert main(["run", *arguments, f"--input={x}", "-o", f"{tmp_path}/y.npz"]) == 0
        with np.load(tmp_path / "y.npz") as saved:
            np.testing.assert_equal(saved["y"], factor * signs(256))
    model.write_bytes(BRANCH)
    capsys.readouterr()
    assert main(["explain", *common, "--constant=c=true", "--shape=7"]) == 0
    assert "flip" not in capsys.readouterr().out
    assert main(["explain", *common, "--constant=c=yes"]) == 1
    assert "give a number, true, false" in capsys.readouterr().err
