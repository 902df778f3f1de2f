"""Speak a text into a WAV file, with one of Piper's voices.

    pip install '.[onnx]' huggingface_hub piper-tts soundfile
    python examples/speak.py "Hello from a small board." hello.wav

The first run downloads the voice. The piper-tts package only turns the text into phonemes.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper.phoneme_ids import phonemes_to_ids
from piper.phonemize_espeak import EspeakPhonemizer

import armlite


def download(voice: str, suffix: str) -> Path:
    """A voice is named like en_US-ljspeech-medium, and lies in en/en_US/ljspeech/medium."""
    name = "/".join([voice.partition("_")[0], *voice.split("-"), voice + suffix])
    try:
        return Path(hf_hub_download("rhasspy/piper-voices", name))
    except Exception as error:  # The hub's errors and its HTTP client's have no common base.
        raise OSError(f"cannot download the voice {voice}: {type(error).__name__}") from error


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("text")
    parser.add_argument("sound", type=Path)
    parser.add_argument("--voice", default="en_US-ljspeech-medium")
    options = parser.parse_args()
    config = json.loads(download(options.voice, ".onnx.json").read_bytes())
    scales = [config["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    sentences = EspeakPhonemizer().phonemize(config["espeak"]["voice"], options.text)
    with (
        armlite.load(download(options.voice, ".onnx")) as model,
        options.sound.open("wb") as file,
        soundfile.SoundFile(file, "w", config["audio"]["sample_rate"], 1, format="WAV") as sound,
    ):
        for phonemes in sentences:
            ids = phonemes_to_ids(phonemes, config["phoneme_id_map"])
            feeds = {"input": [ids], "input_lengths": [len(ids)], "scales": scales, "sid": [0]}
            (samples,) = model.run({name: feeds[name] for name in model.inputs}).values()
            sound.write(np.clip(samples.ravel(), -1, 1))


if __name__ == "__main__":
    try:
        main()
    except (armlite.ArmliteError, OSError) as error:
        sys.exit(str(error))
