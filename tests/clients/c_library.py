"""Programs that use ONNX Runtime's C library give, unmodified, the same under `whimbrel exec`. `make test-clients`."""

import os
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest

from clients import client_files
from commands import output_of
from graphs import assert_close
from onnxruntime_api.programs import REAL
from small_models import BUILD, DIGITS

PROGRAMS = Path(__file__).with_name("native_programs.py")
SECONDS = os.environ.get("CLIENT_SECONDS", "2")
EXEC = [BUILD / "bin/whimbrel", "exec", "--"]


def run_on_both(*command):
    """The output on Whimbrel and on ONNX Runtime. {} in an argument stands for the engine's name."""
    outputs = []
    for launcher, engine in ((EXEC, "whimbrel"), ([], "onnxruntime")):
        words = [*launcher, *(str(word).replace("{}", engine) for word in command)]
        environment = os.environ | {"CLIENT_FILES": str(client_files.FOLDER)}
        done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, f"on {engine}:\n{done.stdout}{done.stderr}"
        assert "never called Whimbrel" not in done.stderr
        outputs.append(done.stdout)
    return outputs


@pytest.fixture
def on_both(tmp_path, record_property):
    def run(name, *files):
        for file in files:
            client_files.prepare(file)
        folders = [tmp_path / "whimbrel", tmp_path / "onnxruntime"]
        for folder in folders:
            folder.mkdir()
        run_on_both(sys.executable, PROGRAMS, name, tmp_path / "{}", SECONDS)
        ours, theirs = (dict(np.load(folder / "results.npz")) for folder in folders)
        record_property("timing", (name, float(theirs.pop("seconds")), float(ours.pop("seconds"))))
        return ours, theirs

    return run


def test_sherpa_finds_the_same_speech(on_both):
    ours, theirs = on_both("sherpa_voice_activity", "speech")
    assert len(theirs["spans"]) == 2
    assert ours["spans"].tolist() == theirs["spans"].tolist()


def test_sherpa_speaks_the_same(on_both):
    ours, theirs = on_both("sherpa_speech", "sherpa-voice")
    assert len(theirs["sound"]) > 22_050
    assert ours["sound"].shape == theirs["sound"].shape
    # The zoo's limit for Piper.
    assert np.abs(ours["sound"] - theirs["sound"]).max() < 1e-3 * np.abs(theirs["sound"]).max()


def test_sherpa_hears_the_same(on_both):
    ours, theirs = on_both("sherpa_recognition", "speech", "sherpa-whisper")
    assert "brown fox jumps" in str(theirs["text"])
    assert ours["text"] == theirs["text"]


def test_so_does_sherpas_own_command(tmp_path):
    folder = client_files.prepare("sherpa-whisper")
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(np.int16(np.load(client_files.prepare("speech") / "speech.npy") * 30_000).tobytes())
    flags = [f"--whisper-{half}={folder}/{half}.onnx" for half in ("encoder", "decoder")]
    command = [Path(sys.executable).with_name("sherpa-onnx-offline"), *flags, f"--tokens={folder}/tokens.txt"]
    ours, theirs = run_on_both(*command, tmp_path / "speech.wav")
    assert "brown fox jumps" in theirs
    assert ours == theirs


def test_genai_gives_the_same_answer(on_both):
    ours, theirs = on_both("genai_chat", "genai-smollm2")
    a, b = ours["logits"].ravel(), theirs["logits"].ravel()
    assert a @ b / np.linalg.norm(a) / np.linalg.norm(b) > 0.999
    # The file has both engines round activations to 8 bits, so the two part where two tokens are nearly level.
    assert "Paris" in str(theirs["text"]).split(".")[0]
    assert str(ours["text"]).split(".")[0] == str(theirs["text"]).split(".")[0]
    assert len(ours["tokens"]) == len(theirs["tokens"])


def test_a_program_on_the_cxx_header_gives_the_same(tmp_path):
    (compiled,) = (BUILD / "tests/onnxruntime_api").rglob("classify.cpp.o")
    (tmp_path / "libonnxruntime.so.1").symlink_to(REAL)
    output_of("c++", compiled, REAL, "-Wl,-rpath,$ORIGIN", "-o", tmp_path / "classify")
    ours, theirs = (output.split() for output in run_on_both(tmp_path / "classify", DIGITS))
    assert (ours[0], theirs[0]) == ("Whimbrel", "ORT")
    assert_close([np.float32(ours[1:])], [np.float32(theirs[1:])])
