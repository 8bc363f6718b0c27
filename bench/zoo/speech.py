"""Text to speech."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bench.zoo.kokoro_check import KokoroCheck, QuantizedKokoroCheck
from bench.zoo.model import Model, published
from bench.zoo.row import Arrays, Row, calls

KOKORO_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER_REPOSITORY = "rhasspy/piper-voices"
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# "The quick brown fox jumps over the lazy dog." in each model's phonemes, and "hello" in Kokoro's.
# fmt: off
PIPER_SENTENCE = [
    41, 59, 3, 23, 35, 120, 74, 23, 3, 15, 88, 120, 14, 100, 26, 3, 19, 120, 51, 122, 23, 31, 3, 17, 108, 120, 102, 25,
    28, 31, 3, 121, 27, 100, 34, 60, 3, 41, 59, 3, 24, 120, 18, 74, 38, 21, 3, 17, 120, 51, 122, 66, 10,
]
SENTENCE = [
    81, 83, 16, 53, 65, 156, 102, 53, 16, 44, 123, 156, 43, 135, 56, 16, 48, 156, 69, 158, 53, 61, 16, 46, 147, 156,
    138, 55, 58, 61, 16, 157, 57, 135, 64, 85, 16, 81, 83, 16, 54, 156, 47, 102, 68, 51, 16, 46, 156, 69, 158, 92, 4,
]
# fmt: on
WORD = [50, 83, 54, 156, 57, 135]


def piper_inputs(phonemes: Sequence[int]) -> Arrays:
    """Both noise scales are 0, so the samples depend on the phonemes alone."""
    ids = [1, 0, *(each for phoneme in phonemes for each in (phoneme, 0)), 2]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro_inputs(phonemes: Sequence[int]) -> Arrays:
    """The style is made up. Most seeds give a roar far beyond full scale; this one is as loud as a real voice."""
    style = np.random.default_rng(8).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": np.array([[0, *phonemes, 0]]), "style": style, "speed": np.ones(1, np.float32)}


PIPER = Model("piper", published(PIPER_REPOSITORY, PIPER_FILE))
KOKORO = Model("kokoro", published(KOKORO_REPOSITORY, "onnx/model.onnx"))
KOKORO_INT8 = Model("kokoro-int8", published(KOKORO_REPOSITORY, "onnx/model_quantized.onnx"))


def _kokoro_row(model: Model, check: type[KokoroCheck]) -> Row:
    row = calls(model, "sentence", lambda: [kokoro_inputs(SENTENCE)])
    return replace(row, error=check(model, kokoro_inputs(SENTENCE)), tolerance=1)


ROWS = [
    replace(calls(PIPER, "sentence", lambda: [piper_inputs(PIPER_SENTENCE)]), tolerance=1e-3),
    _kokoro_row(KOKORO, KokoroCheck),
    _kokoro_row(KOKORO_INT8, QuantizedKokoroCheck),
]
