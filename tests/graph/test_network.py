import numpy as np
import pytest

import armlite
from armlite import ArmliteError, ops
from support.networks import ADD, RELU, X, chain, load_on


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        (ops.Conv2d(), [(1, 8, 8, 3), (4, 3, 3, 2)], "has 3 channels but OHWI weights"),
        (ops.Conv2d(), [(1, 2, 2, 3), (4, 3, 3, 3)], "does not fit"),
        (ops.Conv2d(), [(1, 8, 8, 3), (4, 3, 3, 3), (5,)], r"bias must have shape \(4,\)"),
        (ops.Conv2d(stride=0), [(1, 8, 8, 3), (4, 3, 3, 3)], "stride must be positive"),
        (ops.Conv2d(), [(1, 8, 8, 3)], r"takes the inputs \(x, weights, bias\) but got 1"),
        (ops.TransposeConv2d(output_size=(9, 9)), [(1, 2, 2, 1)] * 2, "cannot come from"),
        (ops.Pooling2d(kind="max", size=2, padding=2), [(1, 4, 4, 1)], "smaller than the window"),
        (ADD, [(2, 3), (4,)], "do not broadcast"),
        (RELU, [(2,), (2,)], "no other activation"),
        (ops.BatchMatMul(), [(2, 3), (4, 5)], "2x3 matrix cannot multiply a 4x5"),
        (ops.Reshape(shape=(5, -1)), [(2, 3)], "cannot take the shape"),
        (ops.Softmax(axis=2), [(2, 3)], "axis 2 does not exist"),
        (ops.Concat(axis=0), [(2, 3), (2, 4)], "differ outside axis 0"),
        (ops.Transpose(permutation=(0, 0)), [(2, 3)], "not a permutation"),
        (ops.Pad(widths=((3, 0),), mode="reflect"), [(3,)], "cannot add 3"),
        (ops.Resize(size=(2, 2), rounding="ceil"), [(1, 2, 2, 1)], "'nearest' only"),
        (ops.StridedView(shape=(4,), strides=(2,)), [(6,)], "elements 0 to 6"),
    ],
)
def test_layer_that_cannot_work_is_refused_when_added(op, shapes, message):
    network = armlite.Network()
    inputs = [network.input(f"x{i}", shape) for i, shape in enumerate(shapes)]
    with pytest.raises(ArmliteError, match=f"layer 'bad' \\({op.name}\\): .*{message}"):
        network.add(op, *inputs, name="bad")
    assert not network.layers


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ops.Conv2d(padding="SAME"), "padding must be 'valid' or 'same'"),
        (lambda: ops.Conv2d(stride=(1, 2, 3)), r"stride must be int or \(int, int\)"),
        (lambda: ops.Activation(kind="swish"), "kind must be 'relu' or"),
        (lambda: ops.Activation(kind="relu", alpha=0.1), "takes no alpha"),
        (lambda: ops.Cast(dtype="complex64"), "booleans, integers or floats"),
        (lambda: armlite.Network().input("x", (1, -1)), "a shape is a tuple of sizes"),
        (lambda: chain(RELU).input("x", (1,)), "'x' is taken"),
        (lambda: chain(RELU).add(RELU, X), r"network.constant\(\)"),
        (lambda: chain(RELU).add(RELU, chain(RELU).outputs["y"]), "another network"),
        (lambda: armlite.load(armlite.Network(), backends=["reference"]), "no outputs"),
    ],
)
def test_mistake_in_building_is_named(make, message):
    with pytest.raises(ArmliteError, match=message):
        make()


def test_attributes_given_as_lists_compare_equal():
    assert ops.Reshape(shape=[np.int64(2), 3]) == ops.Reshape(shape=(2, 3))


def test_constant_is_a_copy():
    network, value = armlite.Network(), np.ones(3, np.float32)
    network.output("y", network.constant(value))
    value[:] = 5
    with load_on("reference", network) as model:
        assert model.run({})["y"].tolist() == [1, 1, 1]


def test_open_dimensions_are_fixed_when_optimizing():
    network = armlite.Network()
    a, b = network.input("a", ("n", None)), network.input("b", ("n", 1))
    network.output("y", network.add(ADD, a, b))
    with armlite.Runtime() as runtime:
        for rows in (2, 5):
            optimized = runtime.optimize(network, backends=["reference"], shapes={"a": (rows, 3)})
            assert optimized.outputs["y"].shape == (rows, 3)
        assert runtime.optimize(network, backends=["reference"]).outputs["y"].shape == (None, None)
        with pytest.raises(ArmliteError, match="'n' cannot be both 2 and 1"):
            runtime.optimize(network, backends=["reference"], shapes={"a": (2, 3), "b": (1, 1)})
    assert network.inputs["a"].shape == ("n", None)
