"""The speech examples, on stand-ins for the real models."""

import os
import subprocess
import sys
import wave

import numpy as np
import pytest

from small_models import BUILD, ROOT
from stand_in_voices import write_voices

EXAMPLE = ROOT / "examples/speak"
HI = [7, 8, 9]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    write_voices(folder)
    np.full(510 * 256, np.nan, "<f4").tofile(folder / "nan.bin")
    (folder / "huggingface_hub.py").write_text("def hf_hub_download(*names): raise ConnectionError")
    return folder


PIPER = ["--model", "piper.onnx"]
KOKORO = ["--model", "kokoro.onnx", "--config", "tokenizer.json", "--voice", "voice.bin"]


def speak(files, output, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": f"{files}:{BUILD / 'python'}"} | variables
    command = [sys.executable, EXAMPLE / "speak.py", *arguments, "-o", output]
    return subprocess.run(command, capture_output=True, text=True, cwd=files, env=environment)


def recording(result, path):
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("first audio after") == 1
    with wave.open(str(path)) as file:
        return file.getframerate(), np.frombuffer(file.readframes(file.getnframes()), np.int16).tolist()


def test_kokoro_gets_each_sentence_with_the_style_of_its_length(files, tmp_path):
    result = speak(files, tmp_path / "out.wav", "kokoro", "Hi! Hi, hi.", "--speed", "1.5", *KOKORO)
    first, second = [0, *HI, 6, 0, 4, 1500], [0, *HI, 5, 3, *HI, 4, 0, 9, 1500]
    assert recording(result, tmp_path / "out.wav") == (24000, first + second)


def test_a_sentence_too_long_for_kokoro_is_cut_between_words(files, tmp_path):
    _, samples = recording(speak(files, tmp_path / "out.wav", "kokoro", "hi " * 200, *KOKORO), tmp_path / "out.wav")
    assert samples == [0, *([*HI, 3] * 127)[:-1], 0, 507, 1000, 0, *([*HI, 3] * 73)[:-1], 0, 291, 1000]


def test_piper_gets_padded_phonemes_and_its_configured_scales(files, tmp_path):
    result = speak(files, tmp_path / "out.wav", "piper", "Hi.", "--speed", "2", *PIPER)
    assert recording(result, tmp_path / "out.wav") == (22050, [1, 0, 7, 0, 8, 0, 9, 0, 4, 0, 2, 11, 500, 500, 250])


@pytest.mark.parametrize(
    ("arguments", "variables", "words"),
    [
        (["piper", " ... ", *PIPER], {}, "no words"),
        (["piper", "hi", "--speed", "nan", *PIPER], {}, "--speed is nan"),
        (["piper", "hi", "--model", "absent.onnx"], {}, "absent.onnx"),
        (["piper", "hi", "--config", "tokenizer.json", *PIPER], {}, "tokenizer.json has no field 'audio.sample_rate'"),
        (["piper", "hi", "--language", "zzz", *PIPER], {}, "language 'zzz'"),
        (["piper", "hi", *PIPER], {"PATH": ""}, "espeak-ng is missing"),
        (["kokoro", "hi", *KOKORO[:4]], {}, "name a file with --voice"),
        (["kokoro", "hi", *KOKORO, "--voice", "tokenizer.json"], {}, "510 rows of 256 floats"),
        (["kokoro", "hi", *KOKORO, "--voice", "nan.bin"], {}, "not finite"),
        (["kokoro", "hi", *KOKORO, "--model", "piper.onnx"], {}, "input"),
    ],
)
def test_a_failure_is_explained_and_leaves_the_old_file(files, tmp_path, arguments, variables, words):
    (tmp_path / "out.wav").write_text("old")
    result = speak(files, tmp_path / "out.wav", *arguments, **variables)
    assert result.returncode != 0
    assert words in result.stderr
    assert "Traceback" not in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_cpp_example_speaks_from_token_ids(files, prefix, tmp_path):
    build, output = tmp_path / "build", tmp_path / "out.wav"
    for step in (
        ["-G", "Ninja", "-S", EXAMPLE, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", build],
    ):
        subprocess.run(["cmake", *step], check=True)

    def call(kind, setting, *sentences):
        command = [build / "speak", kind, f"{kind}.onnx", setting, output, *sentences]
        return subprocess.run(command, capture_output=True, text=True, cwd=files)

    assert "at most 509" in call("kokoro", "voice.bin", ",".join("7" * 510)).stderr
    assert "'x' is not a whole number" in call("kokoro", "voice.bin", "7,x").stderr
    assert "not a voice file" in call("kokoro", "tokenizer.json", "7").stderr
    assert not output.exists()
    expected = [0, *HI, 0, 3, 1000, 0, 4, 0, 1, 1000]
    assert recording(call("kokoro", "voice.bin", "7,8,9", "4"), output) == (24000, expected)
    assert recording(call("piper", "16000", "7,8"), output) == (16000, [1, 0, 7, 0, 8, 0, 2, 7, 667, 1000, 800])
