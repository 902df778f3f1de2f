import gzip
import io
import tarfile
import zipfile

import numpy as np
import onnx
import pytest

import armlite
from armlite import ArmliteError
from support.litert import ModelWriter
from support.models import model_path
from support.onnx_files import noise, one_node


def small_model():
    m = ModelWriter()
    operands = [m.input(1, 4, 4, 2), m.weights(3, 2, 2, 2), m.weights(3)]
    y = m.add("CONV_2D", operands, "Conv2D", strideH=1, strideW=1, fusedActivationFunction=1)
    m.add("RESHAPE", [y, m.constant([1, -1])])
    return m.to_bytes()


def test_path_bytes_and_stream_are_told_by_content(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(small_model())
    for source in (path, str(path), small_model(), io.BytesIO(small_model())):
        assert [layer.op.name for layer in armlite.read(source).layers] == ["CONV_2D", "RESHAPE"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("no-such-file.tflite", "'no-such-file.tflite': No such file"),
        (".", "Is a directory"),
        (b"", "empty"),
        (b"plain text, and no model", "not a TFLite model"),
        (io.StringIO("text"), "binary mode"),
        (7, "expected a path, bytes or a binary stream"),
    ],
)
def test_what_is_no_model_says_so(source, message):
    with pytest.raises(ArmliteError, match=message):
        armlite.read(source)


def test_file_cut_anywhere_is_an_error():
    data = small_model()
    for length in range(8, len(data) - 4):  # The last bytes are the padding of a name.
        with pytest.raises(ArmliteError, match="truncated or damaged"):
            armlite.read(data[:length])


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_truncated_pretrained_model_is_an_error(share):
    data = model_path("resnet8_cifar10_f32").read_bytes()
    with pytest.raises(ArmliteError, match="truncated or damaged"):
        armlite.load(data[: int(len(data) * share)])


def test_damaged_byte_gives_a_network_or_a_clear_error():
    data, random, refused = small_model(), np.random.default_rng(0), 0
    with armlite.Runtime() as runtime:
        for position in range(len(data)):
            damaged = bytearray(data)
            damaged[position] ^= int(random.integers(1, 256))
            try:
                runtime.optimize(armlite.read(damaged), backends=["reference"])
            except ArmliteError:
                refused += 1
    assert refused > len(data) // 4


def test_all_unknown_operators_and_types_are_listed_at_once():
    m = ModelWriter()
    x = m.add("RELU", [m.add("RFFT2D", [m.input(4)])])
    m.add("SKIP_GRAM", [m.add("Mystery", [x], custom=b""), m.add("CAST", [x], dtype="complex64")])
    with pytest.raises(ArmliteError) as error:
        armlite.read(m.to_bytes())
    for part in ("RFFT2D", "SKIP_GRAM", "Mystery", "CAST on complex64"):
        assert part in str(error.value)
    assert "RELU" not in str(error.value)


def test_all_unsupported_forms_are_listed_at_once():
    m = ModelWriter()
    both = {"alignCorners": True, "halfPixelCenters": True}
    a = m.add(
        "RESIZE_BILINEAR", [m.input(1, 2, 2, 1), m.constant([4, 4])], "ResizeBilinear", **both
    )
    b = m.add("FULLY_CONNECTED", [m.input(4), m.weights(4, 4)], "FullyConnected", weightsFormat=1)
    m.add("ADD", [a, b])
    with pytest.raises(ArmliteError, match=r"(?s)both align_corners.*are shuffled"):
        armlite.load(m.to_bytes(), backends=["reference"])


def test_custom_operators_that_no_plugin_maps_are_listed_at_once():
    m = ModelWriter()
    m.add("Second", [m.add("First", [m.input(4)], custom=b"")], custom=b"")
    with pytest.raises(ArmliteError, match=r"(?s)\(First\).*no plugin.*\(Second\)"):
        armlite.load(m.to_bytes(), backends=["reference"])


def zipped(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, small_model())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html lang='en'>", "an HTML page"),
        (b"\xef\xbb\xbf<!-- 404 -->\n<HTML>", "an HTML page"),
        (zipped("model.tflite"), "a zip archive; unpack it"),
        (zipped("archive/data.pkl"), "from PyTorch"),
        (gzip.compress(b"model"), "a gzip archive"),
        (tarfile.TarInfo("model.onnx").tobuf(), "a tar archive"),
    ],
    ids=range(7),
)
def test_what_is_taken_for_a_model_is_named(data, message):
    with pytest.raises(ArmliteError, match=message):
        armlite.load(data)


def test_endless_device_is_not_read():
    with pytest.raises(ArmliteError, match="a device"):
        armlite.load("/dev/zero")


def test_path_with_spaces_and_accents(tmp_path):
    folder = tmp_path / "mes modèles (été)"
    folder.mkdir()
    (folder / "réseau n°1.tflite").write_bytes(small_model())
    model, feeds = one_node("Add", noise(3), noise(3, seed=1))
    onnx.save(
        model,
        folder / "模型 ü.onnx",
        save_as_external_data=True,
        size_threshold=0,
        location="pö ids",
    )
    with armlite.load(str(folder / "réseau n°1.tflite"), backends=["reference"]) as loaded:
        assert [info.shape for info in loaded.outputs.values()] == [(1, 48)]
    with armlite.load(folder / "模型 ü.onnx", backends=["reference"]) as loaded:
        np.testing.assert_array_equal(loaded.run(feeds)["out0"], noise(3) + noise(3, seed=1))
