"""Files that ai-edge-quantizer wrote with its stock recipes. quantizer/make.py makes them."""

import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import armlite
from armlite.testing.comparison import assert_close
from support.litert import ModelWriter, run_litert
from support.networks import load_on

with zipfile.ZipFile(Path(__file__).with_name("quantizer") / "files.zip") as archive:
    FILES = {Path(name).stem: archive.read(name) for name in archive.namelist()}
IN_BLOCKS = [name for name in FILES if re.search(r"wi\db\d", name)]


def drawn(model):
    random, feeds = np.random.default_rng(1), {}
    for name, info in model.inputs.items():
        low, high = (-2, 2) if info.dtype.kind == "f" else (0, 8)
        if info.quantization:
            low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
        feeds[name] = random.uniform(low, high, info.shape).astype(info.dtype)
    return feeds


def with_bytes_for_int2(data):
    """LiteRT's convolution takes 2-bit weights for 8-bit ones, and reads past their end."""
    m = ModelWriter()
    m.model = schema.ModelT.InitFromPackedBuf(data)
    for tensor in m.model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT2:
            buffer = m.model.buffers[tensor.buffer]
            low, high = np.unpackbits(buffer.data, bitorder="little").reshape(-1, 2).T
            buffer.data, tensor.type = low - 2 * high, schema.TensorType.INT8
    return m.to_bytes()


def check(name, backend):
    data = with_bytes_for_int2(FILES[name]) if name == "image-dynamic_wi2c_afp32" else FILES[name]
    with load_on(backend, FILES[name]) as model:
        feeds = drawn(model)
        actual = model.run(feeds)
    ((output, got),) = actual.items()
    expected = run_litert(data, feeds, xnnpack=got.dtype.kind == "f")
    assert len(np.unique(got)) > got.size // 2
    if got.dtype.kind == "f":
        assert_close(actual, expected)
    else:  # On int16, LiteRT interpolates its curves in tables of 512 values.
        steps = 2 if got.dtype == np.int8 else 32
        np.testing.assert_allclose(got.astype(int), expected[output], rtol=0, atol=steps)


@pytest.mark.parametrize("name", [name for name in FILES if name not in IN_BLOCKS])
def test_stock_recipe_matches_litert(name):
    check(name, "reference")


@pytest.mark.opencl
@pytest.mark.parametrize("name", ["composite-static_wi8_ai8", "image-dynamic_wi4_afp32"])
def test_stock_recipe_matches_litert_on_opencl(name):
    check(name, "opencl")


@pytest.mark.parametrize("name", [name for name in IN_BLOCKS if "wi4" in name])
def test_recipe_with_blocks_matches_litert_which_rounds_the_input(name):
    with load_on("reference", FILES[name]) as model:
        feeds = drawn(model)
        ((output, got),) = model.run(feeds).items()
    expected = run_litert(FILES[name], feeds)[output]
    np.testing.assert_allclose(got, expected, rtol=0, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("name", [name for name in IN_BLOCKS if "wi2" in name])
def test_recipe_with_blocks_that_litert_does_not_run_is_refused_by_name(name):
    with pytest.raises(armlite.ArmliteError, match="on tensors with blockwise quantization"):
        armlite.read(FILES[name])
