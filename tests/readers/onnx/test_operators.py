"""What ONNX's node tests leave out, against ONNX Runtime: old opsets, and constant operands."""

import numpy as np
import pytest

import armlite
from support.onnx_files import (
    Fed,
    assert_close,
    check_node,
    noise,
    one_node,
    run,
    skip_with_an_old_oracle,
)

X = noise(2, 3, 4)
IMAGE = noise(2, 4, 3, 5)
CHANNELS = [noise(4, seed=1), noise(4, seed=2), noise(4, seed=3), np.abs(noise(4)) + 0.1]


def case(op, *operands, **keywords):
    return pytest.param(op, operands, keywords, id=f"{op}-{keywords}")


def ints(*values):
    return np.array(values, np.int64)


CASES = [
    *(
        case(op, X, opset=opset, **axis)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for opset in (7, 11, 13)
        for axis in ({}, {"axis": 0})
    ),
    case("Clip", X, opset=7),
    case("Clip", X, opset=7, min=-0.5),
    case("Clip", X, opset=10, min=-0.5, max=0.25),
    case("Clip", X, None, np.float32(0.5), opset=11),
    case("Clip", X, np.float32(1), np.float32(0), opset=13),
    case("Pad", X, pads=[0, 1, 2, 1, 0, 1], value=1.5, opset=7),
    case("Pad", X, pads=[0, 1, 2, 1, 0, 1], mode="reflect", opset=10),
    *(
        case("Pad", X, ints(0, -1, 2, 1, 1, -1), mode=mode)
        for mode in ("constant", "edge", "reflect", "wrap")
    ),
    *(
        case(f"Reduce{kind}", np.abs(X), opset=opset, **options)
        for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum")
        for opset, options in ((7, {}), (11, {"axes": [-1, 0], "keepdims": 0}))
    ),
    case("ReduceMean", np.int32([[1, 2, 4], [-1, -2, -4]]), axes=[1], opset=13),
    case("ReduceSum", X, noop_with_empty_axes=1, opset=13),
    case("ArgMax", X, opset=7),
    case("Squeeze", noise(1, 3, 1), opset=7),
    case("Squeeze", noise(1, 3, 1), axes=[-1], opset=11),
    case("Unsqueeze", X, axes=[4, 0], opset=7),
    case("Split", X, outputs=2, opset=7),
    case("Split", X, outputs=2, split=[1, 3], axis=-1, opset=11),
    case("Slice", X, starts=[1, -3], ends=[9, -1], opset=9),
    case("Slice", X, starts=[1], ends=[3], axes=[2], opset=9),
    case("Slice", X, ints(-1), ints(-(2**63)), ints(2), ints(-2)),
    case("Slice", X, ints(-9), ints(-9), ints(2), ints(-1)),
    case("TopK", X, k=2, outputs=2, opset=9),
    case("TopK", X, ints(2), axis=1, outputs=2, opset=10),
    case("Dropout", X, opset=7),
    case("Dropout", X, ratio=0.3, opset=10),
    case("Flatten", X, opset=7),
    case("Selu", X, opset=7),
    case("HardSigmoid", X, opset=7),
    case("Shrink", X, opset=9),
    case("Celu", X, alpha=0.5, opset=12),
    case("MeanVarianceNormalization", IMAGE, opset=9),
    case("MeanVarianceNormalization", X, axes=[-1]),
    *(
        case("AffineGrid", noise(n, len(size), len(size) + 1), ints(n, 3, *size), align_corners=a)
        for n, size in ((1, (4, 5)), (2, (4, 5)), (2, (1, 5)), (1, (2, 3, 4)), (2, (1, 3, 1)))
        # With corners, ONNX Runtime puts an axis of size 1 at +1, and ONNX at -1.
        for a in ((0,) if 1 in size else (0, 1))
    ),
    case("PRelu", IMAGE, noise(4, 1, 1), opset=7),
    *(case("BatchNormalization", IMAGE, *CHANNELS, opset=opset) for opset in (7, 9, 15)),
    case("BatchNormalization", noise(3, 4), *CHANNELS),
    case("BatchNormalization", X, *[np.abs(noise(3, 4))] * 4, spatial=0, opset=7),
    case("InstanceNormalization", IMAGE, *CHANNELS[:2], opset=7),
    case("GroupNormalization", IMAGE, *CHANNELS[:2], num_groups=2),
    case("LayerNormalization", X, noise(3, 4), axis=1, outputs=3),
    *(case("Pow", np.abs(X), np.float32(power)) for power in (2, 0.5, 3, [[[[2]]]])),
    case("Gemm", noise(3, 4), noise(4, 5), noise(5), opset=7),
    case("Gemm", noise(4, 3), noise(5, 4), noise(1, 5), transA=1, transB=1, beta=0.5),
    case("Gemm", noise(3, 4), noise(4, 5), noise(3, 1), alpha=2.0),
    case("Gemm", noise(3, 4), noise(4, 5), Fed(noise(5))),
    case("MatMul", X, noise(4, 5)),
    case("MatMul", X, noise(4)),
    case("MatMul", noise(4), noise(4, 5)),
    case("MatMul", noise(2, 3, dtype=np.int8).astype("i4"), np.int32([[1], [2], [-3]])),
    case("Gather", X, np.int64(-1), axis=1),
    case("Gather", X, ints([2, 0], [-1, 1]), axis=2),
    case("GatherElements", X, Fed(ints([[1, -1], [0, 3]])), axis=2),
    case("Scatter", X, ints([[1, 2], [0, 3]]), noise(1, 2, 2), axis=2, opset=9),
    case("OneHot", ints(0, -1, 5), np.int64(3), np.float32([2, 7]), axis=0, opset=11),
    case("Tile", X, ints(2, 1, 3), opset=7),
    case("Expand", noise(3, 1), ints(2, 1, 4), opset=8),
    case("Attention", noise(1, 4, 3, 8), *[Fed(noise(1, 2, 5, 8))] * 2, is_causal=1, opset=23),
]


@pytest.mark.parametrize(("op", "operands", "keywords"), CASES)
def test_operator(op, operands, keywords):
    skip_with_an_old_oracle("noop_with_empty_axes" in keywords)
    check_node(op, *operands, **keywords)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("opset", [9, 13, 21])
def test_mean_variance_normalization_keeps_the_type(opset, dtype):
    x = (IMAGE * 400).astype(dtype)  # Its squares overflow float16.
    wide, axes = x.astype(np.float64), (0, 2, 3)
    expected = (wide - wide.mean(axes, keepdims=True)) / wide.std(axes, keepdims=True)
    (y,) = run(*one_node("MeanVarianceNormalization", x, opset=opset))
    assert y.dtype == dtype
    np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("i,j", [(3,), (4,)]),
        ("ba", [(2, 3)]),
        ("aB,Bc", [(2, 3), (3, 4)]),
        ("iij,jk->ki", [(3, 3, 2), (2, 4)]),
        ("ij,kj->", [(2, 3), (4, 1)]),
        ("i...j,j->...i", [(2, 3, 4), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    first, *rest = arrays = [noise(*shape) for shape in shapes]
    results = run(*one_node("Einsum", first, *map(Fed, rest), equation=equation))
    assert_close(results, [np.einsum(equation, *arrays)])


def test_broadcast_along_an_axis_in_opset_6():
    b = noise(3)
    assert_close(run(*one_node("Add", X, b, broadcast=1, axis=1, opset=6)), [X + b[:, None]])


def test_an_index_out_of_range_fails_the_run(backend):
    with pytest.raises(armlite.ArmliteError, match="out of range"):
        run(*one_node("Gather", X, Fed(ints(0, 2))), backend)


GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(op, direction="forward", lengths=None, **options):
    count, rows = 1 + (direction == "bidirectional"), GATES[op] * 4
    weights = [noise(count, rows, 2), noise(count, rows, 4), noise(count, 2 * rows)]
    operands = [noise(5, 3, 2), *weights, lengths, Fed(noise(count, 3, 4))]
    if op == "LSTM":
        operands += [Fed(noise(count, 3, 4, seed=1)), noise(count, 12)]
    outputs = 3 if op == "LSTM" else 2
    check_node(op, *operands, hidden_size=4, direction=direction, outputs=outputs, **options)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, np.int32([5, 5, 5]), Fed(np.int32([2, 5, 0]))])
def test_recurrent_directions_and_lengths(op, direction, lengths):
    skip_with_an_old_oracle(op == "RNN" and lengths is not None)
    recurrent(op, direction, lengths, opset=7)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        *((op, {"clip": 0.4}) for op in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Sigmoid", "Softsign"]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "ScaledTanh"],
                "activation_alpha": [0.3, 1.5],
                "activation_beta": [0.4, 0.7],
            },
        ),
    ],
    ids=str,
)
def test_recurrent_options(op, options):
    recurrent(op, **options)


@pytest.mark.opencl
@pytest.mark.parametrize("op", ["GRU", "LSTM"])
def test_recurrent_layers_run_on_opencl(op):
    recurrent(op, "bidirectional", backend="opencl")
