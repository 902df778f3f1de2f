"""A backend that breaks the contract is named, with the layer and the rule."""

import dataclasses

import numpy as np
import pytest

import armlite
from armlite import ArmliteError, ops
from armlite.backend import (
    Failure,
    OptimizationViews,
    SubgraphView,
    Substitution,
    Tensor,
    TensorInfo,
    match_chains,
)
from support.backends import variant
from support.networks import ADD, NEG, RELU, SUB, X, chain


def diamond():
    network = armlite.Network()
    a = network.add(RELU, network.input("x", X.shape), name="a")
    network.output("y", network.add(ADD, a, network.add(RELU, a, name="b"), name="c"))
    return network


def replacing(*layers, **fields):
    return OptimizationViews(
        substitutions=[Substitution(layers=layers, **{"payload": 0, **fields})]
    )


STRANGER = Tensor("stranger", TensorInfo((2,)))
PACKED = Tensor.constant(np.float32([1, 2]), name="packed")
INVALID = {
    "'layer0'.*'inside the view'": lambda a, b, c: replacing(*chain(RELU).layers),
    "'b'.*'no overlap'": lambda a, b, c: OptimizationViews(
        substitutions=replacing(b).substitutions, failures=[Failure(layers=[b], reason="why")]
    ),
    "'a'.*'no cycle'": lambda a, b, c: replacing(a, c),
    "'a'.*'no hidden tensor'": lambda a, b, c: replacing(a, b, outputs=b.outputs),
    r"'c'.*'same boundary'.*float32\[2\]": lambda a, b, c: replacing(c, outputs=[STRANGER]),
    "'c'.*'same boundary'.*left out": lambda a, b, c: replacing(c, inputs=a.outputs),
    "'a'.*'has a payload'": lambda a, b, c: replacing(a, payload=None),
    "'c'.*'private storage'": lambda a, b, c: OptimizationViews(factories={c.outputs[0]: "host"}),
    "'a'.*'image' is not in": lambda a, b, c: OptimizationViews(factories={a.outputs[0]: "image"}),
    "'a'.*'tiles' is not in": lambda a, b, c: dataclasses.replace(
        replacing(a, inputs=[*a.inputs, PACKED]), factories={PACKED: "tiles"}
    ),
    "'not empty'": lambda a, b, c: replacing(),
    "must return OptimizationViews": lambda a, b, c: None,
}


@pytest.mark.parametrize("message", INVALID)
def test_invalid_views_are_refused(message):
    bad = variant(optimize_subgraph_view=lambda self, c: INVALID[message](*c.view.layers))
    with pytest.raises(ArmliteError, match=f"backend 'toy' returned invalid .*{message}"):
        armlite.load(diamond(), plugins=[bad], backends=["toy", "reference"])


def explode(*arguments):
    raise ValueError("boom")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"check_layer": explode}, "in check_layer for layer 'a'.*boom"),
        ({"check_layer": lambda self, context: True}, "in check_layer .*a reason to refuse"),
        ({"optimize_subgraph_view": explode}, "in optimize_subgraph_view for layer 'a'.*boom"),
        ({"create_workload": explode}, "in create_workload for layer 'a'.*boom"),
        ({"before_load": explode}, "in before_load.*boom"),
        ({"operators": {ADD: explode, RELU: explode}}, "running layer 'a'.*ValueError: boom"),
        ({"operators": {ADD: explode, RELU: lambda op, x: x[0]}}, "layer 'a'.*shape and type"),
        ({"operators": {ADD: explode, RELU: lambda op, x: x.astype(float)}}, "not float64"),
        ({"operators": {ADD: explode, RELU: lambda op, x: x.fill(0)}}, "layer 'a'.*read-only"),
    ],
)
def test_failing_backend_is_named_and_the_runtime_lives_on(members, message):
    with armlite.Runtime(plugins=[variant(**members)]) as runtime:
        with pytest.raises(ArmliteError, match=f"backend 'toy' failed .*{message}"):
            runtime.load(runtime.optimize(diamond(), backends=["toy"])).run(X)
        model = runtime.load(runtime.optimize(diamond(), backends=["reference"]))
        np.testing.assert_array_equal(model.run(X)["y"], 2 * np.maximum(X, 0))


def chains(network, pattern):
    graph = network._graph()
    found = match_chains(SubgraphView(graph, graph.layers), pattern)
    return ["".join(layer.name[-1] for layer in layers) for layers in found]


def test_pattern_takes_classes_operators_and_tests_and_never_overlaps():
    network = chain(RELU, RELU, RELU, NEG, RELU)
    assert chains(network, [ops.Activation, RELU]) == ["01"]
    assert chains(network, [RELU, lambda layer: layer.op == NEG, RELU]) == ["234"]


def test_pattern_stops_where_an_intermediate_is_needed_elsewhere():
    assert chains(diamond(), [RELU, RELU]) == []
    assert chains(diamond(), [RELU, ADD]) == ["bc"]
    network = chain(RELU)
    network.output("z", network.add(NEG, network.outputs["y"]))
    assert chains(network, [RELU, NEG]) == []


@pytest.mark.parametrize(("op", "expected"), [(ADD, ["0z"]), (SUB, [])])
def test_pattern_follows_a_second_input_only_where_order_does_not_matter(op, expected):
    network = armlite.Network()
    x = network.input("x", X.shape)
    network.output("y", network.add(op, x, network.add(RELU, x, name="0"), name="z"))
    assert chains(network, [RELU, op]) == expected
