"""Text to speech."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.zoo.model import Model, published
from bench.zoo.row import Arrays, Row, calls, relative_difference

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


def log_mel(samples: NDArray[Any], rate: int = 24000) -> NDArray[Any]:
    """Decibels in 80 mel bands for frames of 1024 samples, 256 apart, down to 80 dB below the loudest."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.ravel().astype(np.float64), 1024)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))) ** 2
    mels = np.log1p(np.fft.rfftfreq(1024, 1 / rate) / 700)
    centres, spacing = np.linspace(0, mels[-1], 82, retstep=True)
    bands = power @ np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / spacing)
    decibels: NDArray[Any] = 10 * np.log10(np.maximum(bands, bands.max() * 1e-8 + 1e-30))
    return decibels


AUDIO = "waveform"
DURATIONS = "/encoder/Clip_output_0"
PITCH = "/encoder/Reshape_output_0"
ENERGY = "/encoder/Reshape_1_output_0"
FEATURES = "/decoder/decoder/decode.3/Div_4_output_0"
SOURCE = "/decoder/decoder/generator/Reshape_3_output_0"

KOKORO_MARGINS = {DURATIONS: 1e-9, PITCH: 1e-4, ENERGY: 1e-4, FEATURES: 1e-4, SOURCE: 0.05, AUDIO: 0.5}
"""Shares of the peak, but decibels for the audio. The source, which goes into the STFT, is the sine of a phase of some
30,000 radians, where a few roundings of a float are a hundredth of a radian."""


def _distance(name: str, ours: Arrays, reference: Arrays) -> float:
    if name != AUDIO:
        return relative_difference(ours, {name: reference[name]})
    if ours[name].shape != reference[name].shape or not np.isfinite(ours[name]).all():
        return float("inf")
    return float(np.abs(log_mel(ours[name]) - log_mel(reference[name])).mean())


@dataclass
class KokoroCheck:
    """Kokoro's graph turns rounding noise into flips of phase, so its samples cannot be compared.

    Each tensor in `margins` may be as far from ONNX Runtime's as that is from its own with the optimiser off, plus the
    margin. A call gives the largest share of an allowance that is used, so 1 is the limit.
    """

    model: Model
    feeds: Arrays
    margins: Mapping[str, float] = field(default_factory=KOKORO_MARGINS.copy)

    def __call__(self, ours: Arrays, reference: Arrays) -> float:
        return max(distance / allowed for distance, allowed in self.distances(ours, reference).values())

    def distances(self, ours: Arrays, reference: Arrays) -> dict[str, tuple[float, float]]:
        """Whimbrel's distance and what is allowed, by tensor. Those that the arguments lack come from separate runs."""
        whimbrel, optimised, plain = self._runs
        return {
            name: (_distance(name, whimbrel | ours, optimised | reference), _distance(name, plain, optimised) + margin)
            for name, margin in self.margins.items()
        }

    @cached_property
    def _runs(self) -> tuple[Arrays, Arrays, Arrays]:
        import onnx
        import onnxruntime

        import whimbrel

        names = list(self.margins)
        proto = onnx.load(self.model.fetch())
        for name in set(names) - {output.name for output in proto.graph.output}:
            proto.graph.output.add(name=name)
        exposed = proto.SerializeToString()

        def run(engine: Any, level: str) -> Arrays:
            options = engine.SessionOptions()
            options.graph_optimization_level = getattr(engine.GraphOptimizationLevel, level)
            if engine is onnxruntime:
                options.add_session_config_entry("session.x64quantprecision", "1")
            return dict(zip(names, engine.InferenceSession(exposed, options).run(names, self.feeds), strict=True))

        return run(whimbrel, "ORT_ENABLE_ALL"), run(onnxruntime, "ORT_ENABLE_ALL"), run(onnxruntime, "ORT_DISABLE_ALL")


def kokoro_row(model: Model, margins: Mapping[str, float] = KOKORO_MARGINS) -> Row:
    """For any of Kokoro's files."""
    row = calls(model, "sentence", lambda: [kokoro_inputs(SENTENCE)])
    return replace(row, error=KokoroCheck(model, kokoro_inputs(SENTENCE), margins), tolerance=1)


PIPER = Model("piper", published(PIPER_REPOSITORY, PIPER_FILE))
KOKORO = Model("kokoro", published(KOKORO_REPOSITORY, "onnx/model.onnx"))

ROWS = [
    replace(calls(PIPER, "sentence", lambda: [piper_inputs(PIPER_SENTENCE)]), tolerance=1e-3),
    kokoro_row(KOKORO),
]
