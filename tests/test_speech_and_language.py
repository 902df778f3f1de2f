"""Published speech and language models against ONNX Runtime, on `opencl` alone.

Those that need PyTorch to be exported are `exhaustive`, and skip until examples/export.py has run.
"""

import json
import os

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import armlite
import chat
import export
import transcribe
from armlite.testing.comparison import Tolerance, assert_close
from support import onnx_files
from support.onnx_files import from_text, noise, oracle
from support.onnx_models import minilm, tokens


def exported(name):
    if not (export.FOLDER / name).is_dir():
        pytest.skip(f"{name} is not exported")
    return export.FOLDER / name


def published(repository, file):
    try:
        return hf_hub_download(repository, file)
    except Exception as error:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no {file}: {error}")


def on_opencl(model):
    return {record.backend for record in model.placement} == {"opencl"}


def test_the_chat_example_reads_each_token_once():
    """The next token is the sum of all so far, modulo 7."""
    source = from_text("""
        g (int64[1, n] input_ids, float[1, past] "past_key_values.0") => (logits, "present.0") {
            values = Cast <to = 1> (input_ids)
            "present.0" = Concat <axis = 1> ("past_key_values.0", values)
            sum = ReduceSum("present.0")
            seven = Constant <value_float = 7.0> ()
            hot = Constant <value_floats = [0.0, 1.0]> ()
            rest = Mod <fmod = 1> (sum, seven)
            logits = OneHot(rest, seven, hot)
        }""")
    decoder = chat.Decoder(armlite.read(source), backends=["reference"])
    assert list(decoder.reply([1, 2], end=0, most=4)) == [3, 6, 5, 3]
    assert list(decoder.reply([1, 2, 3, 6, 5, 3, 1], end=0, most=4)) == []
    assert list(decoder.reply([4], end=2, most=4)) == [4, 1]


@pytest.mark.slow
@pytest.mark.opencl
@pytest.mark.parametrize("tool", ["optimizer", "quantizer"])
def test_minilm_after_the_tools_of_onnx_runtime(tool):
    source = onnx.load(minilm("model.onnx"))
    if tool == "optimizer":
        from onnxruntime.transformers.optimizer import optimize_by_fusion

        source = optimize_by_fusion(source, "bert", num_heads=12, hidden_size=384).model
        wanted = {"SkipLayerNormalization", "BiasGelu"}
    else:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        (quantizer := MatMulNBitsQuantizer(source, block_size=32)).process()
        source, wanted = quantizer.model.model, {"MatMulNBits"}
    assert wanted <= {node.op_type for node in source.graph.node}
    feeds = tokens((2, 16), np.random.default_rng(0))
    with armlite.load(source, backends=["opencl"]) as model:
        onnx_files.assert_close(model.run(feeds).values(), oracle(source)(feeds))
        assert on_opencl(model)


@pytest.mark.slow
@pytest.mark.opencl
def test_piper_without_noise_gives_the_same_waveform():
    path = published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.random.default_rng(0).integers(1, 100, (1, 30))
    feeds = {"input": phonemes, "input_lengths": np.array([30]), "scales": np.float32([0, 1, 0])}
    with armlite.load(path, backends=["opencl"]) as model:
        expected = dict(zip(model.outputs, oracle(path)(feeds), strict=True))
        assert_close(model.run(feeds), expected, Tolerance(relative=2e-3))
        assert on_opencl(model)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.opencl
def test_kokoro_gives_the_same_length():
    path = published("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    phonemes = np.random.default_rng(0).integers(1, 100, (1, 10))
    feeds = {"input_ids": phonemes, "style": noise(1, 256) / 10, "speed": np.float32([1])}
    with armlite.load(path, backends=["opencl"]) as model:
        sound, *_ = model.run(feeds).values()
        assert on_opencl(model)
    expected = oracle(path)(feeds)[0]
    assert sound.shape == expected.shape
    assert sound.std() == pytest.approx(expected.std(), rel=0.1)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.opencl
def test_smollm2_gives_the_same_32_tokens():
    path = exported("SmolLM2-135M-Instruct") / "model.onnx"
    network, expected, text = armlite.read(path), oracle(path), [1, 4093, 198, 19556, 2, 198]
    empty = dict.fromkeys(export.cache_of(list(network.inputs)), np.zeros((1, 3, 0, 64), "f4"))
    decoder = chat.Decoder(network, backends=["opencl"])
    for _ in range(32):
        ids, places = np.array([text]), np.arange(len(text))[None]
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": places}
        token = int(expected(feeds | empty)[0][0, -1].argmax())
        assert decoder.next_token(text) == token
        text = [*text, token]
    assert on_opencl(decoder.model)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.opencl
def test_whisper_with_a_cache_gives_the_same_tokens():
    folder = exported("whisper-tiny")
    config = json.loads((folder / "generation_config.json").read_bytes())
    features = noise(1, 80, 3000) / 4
    features[..., 200:] = -1
    text = [config["decoder_start_token_id"], config["lang_to_id"]["<|en|>"]]
    text += [config["task_to_id"]["transcribe"], config["no_timestamps_token_id"]]
    whisper = transcribe.Whisper(folder, backends=["opencl"])
    whisper.config["max_length"] = 20
    found = whisper.tokens(features, text)
    (heard,) = oracle(folder / "encoder_model.onnx")({"input_features": features})
    feeds = {"input_ids": np.array([text + found]), "encoder_hidden_states": heard}
    scores = oracle(folder / "decoder_model.onnx")(feeds)[0][0, len(text) - 1 : -1]
    scores[:, config["suppress_tokens"]] = scores[0, config["begin_suppress_tokens"]] = -np.inf
    assert found
    assert found == scores.argmax(-1).tolist()
    assert on_opencl(whisper.encoder)
    assert on_opencl(whisper.decoder)
