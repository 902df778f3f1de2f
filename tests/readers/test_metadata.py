import io
import zipfile

import onnx
import pytest

import armlite
from support.litert import ModelWriter
from support.models import model_path
from support.onnx_files import from_text


def with_appended(files):
    m, archive = ModelWriter(), io.BytesIO()
    m.add("NEG", [m.input(2)])
    archive.write(m.to_bytes())
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as writer:
        for name, data in files.items():
            writer.writestr(name, data)
    return archive.getvalue()


def onnx_file():
    model = from_text("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.helper.set_model_props(model, {"author": "Zoë", "empty": ""})
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (onnx_file(), {"author": "Zoë", "empty": ""}),
        (with_appended({"labels.txt": b"cat\n\xff"}), {"labels.txt": b"cat\n\xff"}),
    ],
    ids=["onnx", "tflite"],
)
def test_a_network_its_model_and_its_engine_have_the_metadata(source, expected, tmp_path):
    assert armlite.read(source).metadata == expected
    with armlite.load(source, backends=["reference"]) as model:
        assert model.metadata == expected
        model.save(tmp_path / "engine")
    with armlite.load(tmp_path / "engine") as model:
        assert model.metadata == expected


def test_a_published_file_has_its_entries_and_its_labels():
    path = model_path("mobilenet_v2_224_int8")
    metadata = armlite.read(path).metadata
    assert metadata["imagenet_labels.txt"] == zipfile.ZipFile(path).read("imagenet_labels.txt")
    assert metadata["TFLITE_METADATA"][4:8] == b"M001"


def test_a_damaged_appended_file_is_a_warning(caplog):
    data = bytearray(with_appended({"labels.txt": b"cat\ndog\n" * 9}))
    data[data.index(b"labels.txt") + 12] ^= 0xFF
    assert armlite.read(bytes(data)).metadata == {}
    assert "metadata cannot be read" in caplog.text
