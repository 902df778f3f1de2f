import itertools
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest

import armlite
from armlite import ops
from armlite.backend import OptimizationViews, Substitution
from support.backends import Private, Toy, taking, variant
from support.networks import ADD, NEG, RELU, SIGMOID, X, chain

HOSTILE = '</title><script>alert("x")</script> &amp; \\N"];evil[ */ [red]\x1b[2J\n\u202e{{7*7}}'
SPELT_OUT = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\n").replace("\u202e", "\\u202e")


def residual(name="curve"):
    network = armlite.Network()
    x = network.input("x", X.shape)
    y = network.add(ADD, x, network.add(SIGMOID, x, name=name), name="add")
    y = network.add(RELU, y, name="relu")
    network.output("y", network.add(ops.Reshape(shape=(32,)), y, name="flat"))
    return network


def with_toy(network):
    return armlite.explain(network, plugins=[Toy], backends=["toy", "reference"])


def test_fusions_refusals_and_edges_are_under_the_models_own_names():
    report = with_toy(residual())
    assert [(n.kind, n.step, n.backend, n.layers, n.reads) for n in report.nodes[:3]] == [
        ("input", None, "", (), ()),
        ("layers", 1, "reference", ("curve",), (0,)),
        ("layers", 2, "toy", ("add", "relu"), (0, 1)),
    ]
    assert [(r.backend, r.layers) for r in report.refusals] == [
        ("toy", ("curve",)),
        ("toy", ("flat",)),
    ]
    assert "toy refused Reshape 'flat': it does not run Reshape" in str(report)
    assert "toy on host processor (CPU)" in str(report)
    assert "4 layers in 3 steps, with 1 fused group and 0 copies" in repr(report)
    assert json.loads(json.dumps(report.to_dict()))["nodes"][2]["ops"] == ["add", "relu"]


def test_copies_stand_between_the_backends():
    private = taking("private", lambda layer: layer.op == NEG, Private)
    report = armlite.explain(
        chain(RELU, NEG, RELU), plugins=[private], backends=["private", "reference"]
    )
    assert [(node.kind, node.backend, node.reads) for node in report.nodes[1:6]] == [
        ("layers", "reference", (0,)),
        ("copy", "private", (1,)),
        ("layers", "private", (2,)),
        ("copy", "reference", (3,)),
        ("layers", "reference", (4,)),
    ]
    assert {arena.backend for arena in report.arenas} == {"private", "reference"}


@pytest.mark.parametrize("planner", ["greedy", "separate"])
def test_memory_map_is_the_plan_that_was_loaded(planner):
    network = chain(*[ops.Softmax()] * 5)
    with armlite.load(network, backends=["reference"], planner=planner) as model:
        (arena,) = armlite.explain(model).arenas
        assert arena.nbytes == model.memory.activation_bytes
    assert [(r.first_step, r.last_step) for r in arena.regions] == [(t, t + 1) for t in range(6)]
    assert all(abs(a.offset - b.offset) >= X.nbytes for a, b in itertools.pairwise(arena.regions))
    assert arena.nbytes == (2 if planner == "greedy" else 6) * X.nbytes


def test_open_sizes_are_filled_with_ones_that_work():
    network = chain(ops.Pooling2d(kind="max", size=100), shape=(1, None, None, 1))
    height = armlite.explain(network, backends=["reference"]).nodes[0].types[0].split(", ")[1]
    assert int(height) >= 100
    never = chain(ops.Reshape(shape=(7,)), shape=(None, 2))
    with pytest.raises(armlite.ArmliteError, match="open input 'x', so give its shape"):
        armlite.explain(never, backends=["reference"])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.shape, self.titles, self.links = [], [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.shape.append((tag, [name for name, _ in attributes]))
        self.titles += [value.split("\n")[0] for name, value in attributes if name == "title"]
        self.links += [value for name, value in attributes if name in ("src", "href")]


def test_hostile_name_stays_text_on_the_page():
    page, tame = (Page(with_toy(residual(name)).to_html()) for name in (HOSTILE, "a" * 80))
    assert page.shape == tame.shape
    assert SPELT_OUT in page.titles
    assert all(link.startswith("#") for link in page.links)


def test_hostile_name_stays_text_in_dot():
    source = with_toy(residual(HOSTILE)).to_dot()
    strings = r'"(?:[^"\\\n]|\\.)*"'
    assert re.sub(strings, "", source) == re.sub(strings, "", with_toy(residual()).to_dot())
    if shutil.which("dot"):
        drawn = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, text=True)
        assert (drawn.returncode, drawn.stdout.count('class="node"')) == (0, 5)


def test_hostile_name_stays_text_in_every_table():
    network, keywords = residual(HOSTILE), {"plugins": [Toy], "backends": ["toy", "reference"]}
    profile = armlite.profile(network, runs=1, **keywords)
    for report in (with_toy(network), profile, armlite.compare(network, **keywords)):
        assert SPELT_OUT in str(report)
        assert str(report).replace("\n", "").isprintable()
    events = json.loads(profile.to_trace())["traceEvents"]
    assert (events[0]["name"], events[0]["args"]["layers"]) == (SPELT_OUT, [HOSTILE])


@pytest.mark.opencl
def test_kernel_source_is_that_of_the_launches_and_has_no_name_in_it():
    with armlite.load(residual(HOSTILE), backends=["opencl"]) as model:
        report, launched = armlite.explain(model), {event.name for event in model.profile(X)}
    assert set(report.kernels) == {f"{name}.cl" for name in launched}
    for file, source in report.kernels.items():
        assert file.removesuffix(".cl") + "(" in source
        assert "evil" not in source


def test_backend_cannot_name_a_kernel_file_outside_the_folder():
    def optimize(self, context):
        payload = SimpleNamespace(kernel_sources={"../up.c": ""})
        whole = Substitution(layers=context.view.layers, payload=payload)
        return OptimizationViews(substitutions=[whole])

    sly = variant(optimize_subgraph_view=optimize, create_workload=lambda self, context: print)
    with pytest.raises(armlite.ArmliteError, match="plain file names"):
        armlite.explain(residual(), plugins=[sly], backends=["toy", "reference"])


def test_network_with_no_layer_has_a_page():
    network = armlite.Network()
    network.output("y", network.constant(np.float32([1])))
    assert "y" in Page(armlite.explain(network, backends=["reference"]).to_html()).titles


def test_import_of_armlite_leaves_the_reports_for_later():
    code = "import sys, armlite; assert not {'armlite.insight', 'rich'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {"bench", "compare", "debug", "explain", "profile"} <= set(dir(armlite))


def test_reprs_say_what_an_object_holds():
    network = residual()
    ports = "'x': float32[4, 8] -> 'y'"
    assert repr(network) == f"<Network of 4 layer(s), {ports}>"
    with armlite.Runtime() as runtime:
        optimized = runtime.optimize(network, backends=["reference"])
        model = runtime.load(optimized)
        assert repr(optimized) == f"<OptimizedNetwork on reference, {ports}: float32[32]>"
        assert repr(model) == f"<LoadedNetwork on reference, {ports}: float32[32]>"
        assert "reference" in repr(runtime)
    assert "closed" in repr(model)
    assert "closed" in repr(runtime)
