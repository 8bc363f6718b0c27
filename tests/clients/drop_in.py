"""Libraries that import onnxruntime give, unmodified, what they give on ONNX Runtime. `make test-clients` runs this."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bench.zoo.kokoro_check import AUDIO, MARGINS, log_mel
from clients import client_files
from graphs import assert_close

PROGRAMS = Path(__file__).with_name("programs.py")
SECONDS = os.environ.get("CLIENT_SECONDS", "2")


def run_program(launcher, name, folder):
    """Its results, and for each run of a model: the engine, whether ONNX Runtime was loaded, and in which process."""
    folder.mkdir()
    environment = os.environ | {"CLIENT_FILES": str(client_files.FOLDER)}
    command = [sys.executable, *launcher, PROGRAMS, name, folder, SECONDS]
    process = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, f"on {folder.name}:\n{process.stdout}{process.stderr}"
    runs = [line.split() for line in (folder / "runs.txt").read_text().splitlines()]
    return dict(np.load(folder / "results.npz")), runs


@pytest.fixture
def on_both(tmp_path, record_property):
    def run(name, *files, process="__main__"):
        for file in files:
            client_files.prepare(file)
        theirs, their_runs = run_program([], name, tmp_path / "onnxruntime")
        ours, our_runs = run_program(["-m", "whimbrel"], name, tmp_path / "whimbrel")
        assert {tuple(run) for run in their_runs} == {("onnxruntime", "True", process)}
        assert {tuple(run) for run in our_runs} == {("whimbrel", "False", process)}
        record_property("timing", (name, float(theirs.pop("seconds")), float(ours.pop("seconds"))))
        return ours, theirs

    return run


def assert_same(ours, theirs, tolerance=1e-4):
    assert_close([ours[name] for name in theirs], list(theirs.values()), tolerance)


@pytest.mark.parametrize("name", ["fastembed", "sentence_transformers", "optimum_features"])
def test_embeddings_are_the_same(on_both, name):
    assert_same(*on_both(name, "minilm"))


def test_fastembeds_worker_processes_use_whimbrel(on_both):
    assert_same(*on_both("fastembed_parallel", "minilm", process="__mp_main__"))


def test_optimum_generates_the_same_tokens_through_io_binding(on_both):
    ours, theirs = on_both("optimum_generate", "distilgpt2")
    assert len(ours["logits"]) == 16
    assert_same(ours, theirs)


def test_piper_speaks_the_same_samples(on_both):
    assert_same(*on_both("piper", "piper"), tolerance=1e-3)


def test_kokoro_is_as_close_to_onnx_runtime_as_that_is_to_itself(on_both, tmp_path):
    """Its graph turns rounding into flips of phase, so spectra are compared, by the rule of the zoo."""
    ours, theirs = on_both("kokoro", "kokoro", "voice")
    plain, _ = run_program([], "kokoro_unoptimised", tmp_path / "plain")

    def decibels_away(results):
        assert results["audio"].shape == theirs["audio"].shape
        return np.abs(log_mel(results["audio"]) - log_mel(theirs["audio"])).mean()

    assert decibels_away(ours) < decibels_away(plain) + MARGINS[AUDIO]


def test_silero_hears_the_same_speech(on_both):
    ours, theirs = on_both("silero", "speech")
    assert len(ours["spans"]) == 2
    assert_same(ours, theirs)


def test_rapidocr_reads_the_same_text(on_both):
    ours, theirs = on_both("rapidocr")
    assert "0123456789" in ours["texts"]
    assert_same(ours, theirs)


def test_magika_gives_the_same_labels(on_both):
    ours, theirs = on_both("magika")
    assert {"cpp", "python"} <= set(ours["labels"])
    assert_same(ours, theirs)


def test_pytorchs_tensors_and_types_cross_alike(on_both):
    assert_same(*on_both("torch_tensors"))


def test_operators_of_onnxruntime_extensions_give_the_same(on_both):
    ours, theirs = on_both("extensions", "minilm")
    assert theirs["ids"][[0, -1]].tolist() == [102, 101]
    assert {name: value.tolist() for name, value in ours.items()} == {n: value.tolist() for n, value in theirs.items()}
