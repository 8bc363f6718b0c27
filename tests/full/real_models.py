"""The real speech and quantized models. `make test-full` names this file; plain `pytest` does not collect it."""

import json
import os
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

import whimbrel
from bench.zoo import decoders, quantized, speech
from bench.zoo.kokoro_check import AUDIO, KokoroCheck
from bench.zoo.model import Model
from graphs import assert_close, free_shapes, model, normal, run, run_ort
from small_models import ROOT

TEXT = "The quick brown fox jumps over the lazy dog. We will meet at the station in the morning."


def kokoro_file(name, advice=""):
    try:
        return hf_hub_download(speech.KOKORO_REPOSITORY, name)
    except (EntryNotFoundError, HfHubHTTPError):
        pytest.skip(f"the hub does not serve {name}{advice}")


def to_half(target):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(speech.KOKORO.fetch()), keep_io_types=True), target)


# The last two are converted here, so that those formats are checked where the hub's files are out of reach.
KOKORO_FILES = {
    "fp32": speech.KOKORO.fetch,
    "int8": speech.KOKORO_INT8.fetch,
    "fp16": lambda: kokoro_file("onnx/model_fp16.onnx"),
    "q4": lambda: kokoro_file("onnx/model_q4.onnx"),
    "q4f16": lambda: kokoro_file("onnx/model_q4f16.onnx"),
    "converted-fp16": Model("kokoro-converted-fp16", to_half).fetch,
    "converted-q4": Model("kokoro-converted-q4", quantized.four_bit(speech.KOKORO, 0)).fetch,
}


@pytest.fixture(scope="module")
def transcribe():
    from transformers import WhisperProcessor

    processor = WhisperProcessor.from_pretrained("openai/whisper-tiny")
    encoder, decoder = (
        whimbrel.InferenceSession(m.fetch()) for m in (decoders.WHISPER_ENCODER, decoders.WHISPER_DECODER)
    )
    names = [output.name for output in decoder.get_outputs()]
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]

    def text_of(path):
        with wave.open(str(path)) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
            count = len(samples) * 16000 // file.getframerate()
        resampled = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
        features = processor(resampled, sampling_rate=16000, return_tensors="np").input_features
        fixed = {"encoder_hidden_states": encoder.run(None, {"input_features": features})[0]}
        fixed |= decoders.empty_cache(decoders.WHISPER_CACHE, 6) | {"use_cache_branch": np.array([False])}
        ids = processor.tokenizer.convert_tokens_to_ids(prompt)
        while ids[-1] != processor.tokenizer.eos_token_id and len(ids) < 50:
            (logits,) = decoder.run(names[:1], fixed | {"input_ids": np.array([ids])})
            ids.append(int(logits[0, -1].argmax()))
        return processor.tokenizer.decode(ids, skip_special_tokens=True)

    return text_of


def spoken(path, *arguments):
    subprocess.run([sys.executable, ROOT / "examples/speak/speak.py", *arguments, "-o", path], check=True)
    return path


def words(text):
    return re.findall(r"[a-z']+", text.lower())


def test_whisper_hears_what_piper_says(transcribe, tmp_path):
    # Without noise, the speech is the same in every run.
    config = json.loads(Path(hf_hub_download(speech.PIPER_REPOSITORY, f"{speech.PIPER_FILE}.json")).read_bytes())
    config["inference"] |= {"noise_scale": 0, "noise_w": 0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    path = spoken(tmp_path / "out.wav", "piper", TEXT, "--config", tmp_path / "config.json")
    assert words(transcribe(path)) == words(TEXT)


@pytest.mark.parametrize("name", KOKORO_FILES)
def test_whisper_hears_what_kokoro_says(name, transcribe, tmp_path):
    voice = os.environ.get("KOKORO_VOICE") or kokoro_file("voices/af_heart.bin", "; set KOKORO_VOICE to a voice file")
    path = spoken(tmp_path / "out.wav", "kokoro", TEXT, "--voice", voice, "--model", KOKORO_FILES[name]())
    assert words(transcribe(path)) == words(TEXT)


@pytest.mark.parametrize("name", KOKORO_FILES)
def test_each_of_kokoros_files_makes_sound_with_a_made_up_style(name):
    (samples,) = whimbrel.InferenceSession(KOKORO_FILES[name]()).run(None, speech.kokoro_inputs(speech.WORD))
    assert 12000 < samples.size < 72000
    assert np.isfinite(samples).all()
    assert samples.std() > 1e-3


def test_each_quantized_lstm_of_kokoro_matches_onnx_runtime():
    graph = onnx.load(speech.KOKORO_INT8.fetch()).graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    layers = [node for node in graph.node if node.op_type == "DynamicQuantizeLSTM"]
    assert len(layers) == 6
    for layer in layers:
        layer.input[1:] = [name if name in weights else "" for name in layer.input[1:]]
        constants = {name: onnx.numpy_helper.to_array(weights[name]) for name in layer.input[1:] if name}
        # The state is quantized anew at each step, so over a long sequence one other code would lead the two apart.
        for steps, tolerance in ((2, 1e-5), (40, 1e-2)):
            feeds = {layer.input[0]: normal(steps, 1, constants[layer.input[1]].shape[1])}
            proto = model([layer], free_shapes(feeds), layer.output[0], constants)
            assert_close(run(proto, feeds), run_ort(proto, feeds), tolerance)


def test_the_quantized_classifier_gives_onnx_runtime_s_labels():
    proto, feeds = onnx.load(quantized.RESNET.fetch()), quantized.photographs(200)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)
    disagreement = quantized.label_disagreement({"logits": run(proto, feeds)[0]}, {"logits": expected})
    print(f"{disagreement:.1%} of the labels differ")
    assert disagreement <= 0.01


def test_the_check_of_kokoro_s_audio_sees_a_planted_fault():
    """One late activation gets the slope of its neighbours, which is a fault that an engine could have."""
    feeds, proto = speech.kokoro_inputs(speech.SENTENCE), onnx.load(speech.KOKORO.fetch())
    check = KokoroCheck(speech.KOKORO, feeds)
    assert check({AUDIO: run(proto, feeds)[0]}, {}) <= 1
    (slope,) = [item for item in proto.graph.node if item.op_type == "LeakyRelu"][-1].attribute
    assert slope.f == pytest.approx(0.01)
    slope.f = 0.1
    assert check({AUDIO: run(proto, feeds)[0]}, {}) > 1
