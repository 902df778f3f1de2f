"""Blockwise int4 weights in TFLite files."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import armlite
from support.litert import ModelWriter, run_litert
from support.networks import load_on
from support.onnx_files import assert_close, noise

SIDE = 512
STORED, SCALES = noise(SIDE, SIDE, dtype=np.int8) >> 4, noise(SIDE, SIDE // 32, dtype=np.float16)
FLOATS = STORED * SCALES.astype(np.float32).repeat(32, axis=1)


def in_blocks(m, scales=SCALES, **changes):
    index = m.constant(STORED[:, ::2] & 15 | STORED[:, 1::2] << 4, "int8")
    tensor, details = m.graph.tensors[index], schema.BlockwiseQuantizationT()
    tensor.shape, tensor.type = STORED.shape, schema.TensorType.INT4
    fields = {"scales": m.constant(scales, "float16"), "zeroPoints": -1, "blockSize": 32}
    vars(details).update(fields | changes)
    label = tensor.quantization = schema.QuantizationParametersT()
    label.detailsType, label.details = schema.QuantizationDetails.BlockwiseQuantization, details
    return index


def run_packed(m, backend):
    data = m.to_bytes()
    with load_on(backend, data) as model:
        assert model.memory.constant_bytes <= 1.15 * len(data)
        return list(model.run(m.feeds).values())


def test_fully_connected(backend):
    m, x, bias = ModelWriter(), noise(2, 3, SIDE), noise(SIDE)
    operands = [m.fed(x, "float32"), in_blocks(m), m.constant(bias, "float32")]
    m.add("FULLY_CONNECTED", operands, "FullyConnected", fusedActivationFunction=1)
    assert_close(run_packed(m, backend), [np.maximum(x.reshape(6, -1) @ FLOATS.T + bias, 0)])


def test_embedding_lookup(backend):
    m = ModelWriter()
    m.add("EMBEDDING_LOOKUP", [m.fed([3, 511, 0]), in_blocks(m)])
    assert_close(run_packed(m, backend), run_litert(m.to_bytes(), m.feeds).values())


@pytest.mark.parametrize(
    ("code", "changes", "message"),
    [
        ("ADD", {}, "ADD on tensors with blockwise"),
        ("FULLY_CONNECTED", {"zeroPoints": 0}, "on tensors with blockwise"),
        ("FULLY_CONNECTED", {"blockSize": 48}, "on tensors with blockwise"),
        ("FULLY_CONNECTED", {"blockShape": [2, 16]}, "on tensors with blockwise"),
        ("FULLY_CONNECTED", {"scales": SCALES[:3]}, "scales of its blocks must be"),
    ],
)
def test_refusals(code, changes, message):
    m = ModelWriter()
    m.add(code, [m.input(1, SIDE), in_blocks(m, **changes)])
    with pytest.raises(armlite.ArmliteError, match=message):
        armlite.load(m.to_bytes(), backends=["reference"])
