"""Claims, refusals, partitions that are turned down, rewrites, and the normal form."""

import numpy as np
import pytest

import armlite
from armlite import ArmliteError, ops
from armlite.backend import (
    Backend,
    Capabilities,
    Claim,
    Failure,
    OptimizationViews,
    Refusal,
    Rewrite,
    Substitution,
    Tensor,
    TooLarge,
    match_chains,
)
from support.backends import Toy, taking, variant
from support.networks import ADD, DENSE_OF_X, NEG, RELU, SIGMOID, X, chain, dense, placed

NEW = {"api_version": (1, 1)}
ABS = ops.ElementwiseUnary(kind="abs")
EVERYTHING = variant(taking("toy", lambda layer: True), **NEW)


def load(network, backend, **keywords):
    """Any warning is a failure, and `runtime.check` must foresee the placement."""
    records, keywords = [], {"backends": [backend.id, "reference"], **keywords}
    with armlite.Runtime(plugins=[backend]) as runtime:
        foreseen = runtime.check(network, **keywords).placement
    model = armlite.load(network, plugins=[backend], error_recorder=records.append, **keywords)
    assert [record for record in records if record.severity == "warning"] == []
    assert placed(model) == {record.layer: record.backend for record in foreseen}
    return model


def refusals(model):
    return {r.layer: r.refusals["toy"] for r in model.placement if "toy" in r.refusals}


class Pairs(Backend):
    """It has one instruction, relu(-x), and neither half of it."""

    id = "toy"
    api_version = (1, 1)

    def claim_layers(self, context):
        return [Claim(layers=pair, data="mine") for pair in match_chains(context.view, (NEG, RELU))]

    def optimize_subgraph_view(self, context):
        parts = [Substitution(layers=c.layers, payload=c.data) for c in context.claims]
        return OptimizationViews(substitutions=parts)

    def create_workload(self, context):
        assert context.payload == "mine"
        (x,), (y,) = context.inputs, context.outputs

        def run():
            with x.mapped("read") as values:
                y.write(np.maximum(-values, 0).astype(y.info.dtype))

        return run


def test_claimed_pattern_is_taken_and_its_pieces_alone_are_not():
    with load(chain(RELU, NEG, NEG, RELU, NEG), Pairs) as model:
        assert list(placed(model).values()) == ["reference"] * 2 + ["toy"] * 2 + ["reference"]
        assert refusals(model)["layer0"] == "it does not run Activation"
        np.testing.assert_array_equal(model.run(X)["y"], -np.maximum(X, 0))


def test_refusal_gives_its_own_reason():
    def claim_layers(self, context):
        return [Refusal(layers=context.view.layers[:1], reason="it comes first")]

    with load(chain(RELU, RELU), variant(Toy, claim_layers=claim_layers, **NEW)) as model:
        assert placed(model) == {"layer0": "reference", "layer1": "toy"}
        assert refusals(model) == {"layer0": "it comes first"}


def test_only_the_boundary_of_a_claim_needs_declared_types():
    def claim_layers(self, context):
        return [Claim(layers=context.view.layers[self.first :])]

    network = chain(*(ops.Cast(dtype=name) for name in ("int8", "int32", "int8")))
    int8 = {"capabilities": Capabilities(dtypes=("int8",)), "claim_layers": claim_layers}
    with load(network, variant(EVERYTHING, first=1, **int8)) as model:
        assert list(placed(model).values()) == ["reference", "toy", "toy"]
    with load(network, variant(EVERYTHING, first=0, **int8)) as model:
        assert set(refusals(model).values()) == {"it does not take float32 tensors"}


def test_partition_does_not_cut_through_a_claim():
    """The NEG is ready long before the add, which waits for another backend."""
    network = armlite.Network()
    x = network.input("x", X.shape)
    early = network.add(NEG, x, name="early")
    late = network.add(SIGMOID, network.add(RELU, x, name="first"), name="other")
    network.output("y", network.add(ADD, early, late, name="add"))
    views = []

    class Sums(taking("toy", lambda layer: layer.op == RELU)):
        api_version = (1, 1)

        def claim_layers(self, context):
            return [Claim(layers=[x for x in context.view.layers if x.op in (NEG, ADD)])]

        def optimize_subgraph_view(self, context):
            views.append([layer.name for layer in context.view.layers])
            return OptimizationViews()

    with load(network, Sums) as model:
        np.testing.assert_allclose(model.run(X)["y"], 1 / (1 + np.exp(-np.maximum(X, 0))) - X, 1e-6)
    assert views == [["first"], ["early", "add"]]


def test_claims_are_asked_for_again_at_each_shape():
    with load(chain(NEG, RELU, SIGMOID, shape=(None, 8)), Pairs) as model:
        for rows in (1, 2, 3, 4):
            expected = 1 / (1 + np.exp(-np.maximum(-X[:rows], 0)))
            np.testing.assert_allclose(model.run(X[:rows])["y"], expected, 1e-6)
        assert placed(model)["layer0"] == "toy"


def test_pinned_layer_is_not_on_offer():
    with load(chain(NEG, RELU), Pairs, pin={"layer1": "reference"}) as model:
        assert set(placed(model).values()) == {"reference"}


def partitions(network, check_partition, base=EVERYTHING):
    """The model, and the sizes of the views that the backend was given to compile."""
    sizes = []

    def optimize_subgraph_view(self, context):
        sizes.append(len(context.view.layers))
        return base.optimize_subgraph_view(self, context)

    members = {"check_partition": check_partition, "optimize_subgraph_view": optimize_subgraph_view}
    return load(network, variant(base, **members, **NEW)), sizes


def test_small_partition_is_turned_down():
    def check(self, context):
        layers = context.view.layers
        return Refusal(layers=layers, reason="not worth it") if len(layers) < 2 else None

    model, sizes = partitions(chain(RELU, NEG, RELU, RELU), check, Toy)
    assert (sizes, refusals(model)["layer0"]) == ([2], "not worth it")


def test_large_partition_is_cut_into_parts_that_fit():
    def check(self, context):
        layers = context.view.layers
        is_full = sum(9 if layer.op == SIGMOID else 1 for layer in layers) > 3
        return TooLarge(reason="its memory is full") if is_full else None

    model, sizes = partitions(chain(*[NEG] * 7, SIGMOID, NEG, NEG), check)
    assert (sizes, refusals(model)) == ([3, 3, 1, 2], {"layer7": "its memory is full"})
    np.testing.assert_allclose(model.run(X)["y"], 1 / (1 + np.exp(X)), 1e-6)


def test_cut_keeps_claims_whole():
    def check(self, context):
        assert len(context.view.layers) == 2 * len(context.claims)
        return TooLarge(reason="full") if len(context.view.layers) > 5 else None

    assert partitions(chain(*[NEG, RELU] * 5), check, Pairs)[1] == [4, 4, 2]


def test_what_a_refusal_leaves_is_partitioned_and_offered_again():
    def check(self, context):
        slow = [layer for layer in context.view.layers if layer.op == SIGMOID]
        slow = slow or (context.view.layers if len(context.view.layers) == 1 else [])
        return Refusal(layers=slow, reason="slow") if slow else None

    model, sizes = partitions(chain(NEG, NEG, SIGMOID, NEG), check)
    assert (sizes, set(refusals(model))) == ([2], {"layer2", "layer3"})


def as_convolution(layer):
    x, weights, *bias = layer.inputs

    def write(add):
        image = add(ops.Reshape(shape=(1, 1, *x.info.shape)), x)
        kernel = add(ops.Reshape(shape=(-1, 1, 1, x.info.shape[-1])), weights)
        y = add(ops.Conv2d(), image, kernel, *bias)
        return add(ops.Reshape(shape=layer.outputs[0].info.shape), y)

    return Rewrite(layers=[layer], write=write)


def rewriting(test):
    def rewrite_layers(self, context):
        return [as_convolution(x) for x in context.view.layers if x.op == ops.FullyConnected()]

    return variant(taking("toy", test), rewrite_layers=rewrite_layers, **NEW)


def test_rewrite_lets_a_backend_take_a_layer_in_another_form():
    def is_convolution(layer):
        return isinstance(layer.op, ops.Conv2d) and layer.inputs[1].is_constant

    records = []
    with armlite.load(dense(), plugins=[rewriting(is_convolution)], error_recorder=records.append,
                      backends=["toy", "reference"]) as model:  # fmt: skip
        assert ("dense", "toy") in {(record.layer, record.backend) for record in model.placement}
        np.testing.assert_array_equal(model.run(X)["y"], DENSE_OF_X)
    assert records == []


def test_rewrite_of_which_the_backend_takes_nothing_is_undone():
    with load(dense(), rewriting(lambda layer: False)) as model:
        assert [event.name for event in model.profile(X)] == ["FullyConnected", "Activation"]


def test_rewrite_of_several_layers_keeps_their_names():
    def rewrite_layers(self, context):
        x = context.view.inputs[0]
        return [Rewrite(layers=context.view.layers, write=lambda add: add(ABS, x))]

    with load(chain(NEG, ABS), variant(EVERYTHING, rewrite_layers=rewrite_layers)) as model:
        assert [event.layers for event in model.profile(X)] == [("layer0", "layer1")]
        np.testing.assert_array_equal(model.run(X)["y"], np.abs(X))


def rewrite(first, write):
    return lambda v: [Rewrite(layers=v.layers[first:], write=lambda add: write(add, v))]


@pytest.mark.parametrize(
    ("hook", "answer", "message"),
    [
        ("claim_layers", lambda v: None, "a list of Claim and Refusal, not None"),
        ("claim_layers", lambda v: [Claim(layers=[])], "'not empty'"),
        ("claim_layers", lambda v: [Claim(layers=v.layers)] * 2, "'no overlap'"),
        ("claim_layers", lambda v: [Claim(layers=v.layers[::2])], "layer0.*'no cycle'"),
        ("claim_layers", lambda v: [Claim(layers=dense().layers)], "'inside the view'"),
        ("claim_layers", lambda v: [Refusal(layers=v.layers, reason="")], "needs a reason"),
        ("claim_layers", lambda v: 1 / 0, "ZeroDivisionError"),
        ("check_partition", lambda v: "no", "None, or a Refusal or TooLarge"),
        ("rewrite_layers", rewrite(0, lambda add, v: None), "must return 1 tensor"),
        ("rewrite_layers", rewrite(1, lambda add, v: v.inputs[0]), "'x' is not one of its inputs"),
        ("rewrite_layers", rewrite(0, lambda add, v: Tensor.constant(X[0])), r"gives float32\[8\]"),
        ("rewrite_layers", rewrite(0, lambda add, v: add(ADD, v.inputs[0])), "takes the inputs"),
        ("rewrite_layers", rewrite(0, lambda add, v: add(NEG, X)), "takes tensors"),
        ("rewrite_layers", lambda v: [Rewrite(layers=v.layers[::2], write=id)], "'no cycle'"),
    ],
)
def test_wrong_answer_names_the_backend_the_hook_and_the_rule(hook, answer, message):
    backend = variant(EVERYTHING, **{hook: lambda self, context: answer(context.view)})
    with pytest.raises(ArmliteError, match=f"'toy' failed in {hook}.*{message}") as error:
        load(chain(NEG, RELU, NEG), backend)
    assert error.value.code == "backend_failed"


def test_part_of_a_claim_cannot_be_given_up():
    def fail(self, context):
        return OptimizationViews(failures=[Failure(layers=context.view.layers[:1], reason="no")])

    with pytest.raises(ArmliteError, match="'whole claims'"):
        load(chain(NEG, RELU), variant(Pairs, optimize_subgraph_view=fail))


def test_hook_of_a_backend_of_the_first_version_is_not_called():
    records, old = [], variant(Toy, claim_layers=lambda self: 1 / 0)
    with armlite.load(chain(RELU), plugins=[old], backends=["toy"], error_recorder=records.append):
        assert ["api_version = (1, 1)" in record.message for record in records] == [True]


POOL = ops.Pooling2d(kind="max", size=2, padding="same")
NORMAL_POOL = ops.Pooling2d(kind="max", size=(2, 2), stride=(2, 2), padding=((0, 1), (0, 0)))


@pytest.mark.parametrize(
    ("version", "op", "expected"),
    [
        ((1, 0), POOL, POOL),
        ((1, 1), POOL, NORMAL_POOL),
        ((1, 1), ops.Softmax(), ops.Softmax(axis=3)),
        ((1, 1), ops.Reduce(kind="sum", axes=-1), ops.Reduce(kind="sum", axes=(3,))),
        ((1, 1), ops.Reshape(shape=(-1, 6)), ops.Reshape(shape=(4, 6))),
    ],
)
def test_fields_are_in_normal_form_from_version_1_1(version, op, expected):
    seen = []
    spy = variant(taking("toy", lambda layer: seen.append(layer.op)), api_version=version)
    after = taking("next", lambda layer: not seen.append(layer.op))
    armlite.load(chain(op, shape=(1, 3, 4, 2)), plugins=[spy, after], backends=["toy", "next"])
    assert seen == [expected, op]


def test_table_may_name_an_operator_in_any_form():
    backend = variant(Backend, id="toy", operators={ops.Softmax(): lambda op, x: x}, **NEW)
    with load(chain(ops.Softmax(axis=1), ops.Softmax(axis=0)), backend) as model:
        assert list(placed(model).values()) == ["toy", "reference"]
        assert model.run(X)["y"].shape == X.shape
