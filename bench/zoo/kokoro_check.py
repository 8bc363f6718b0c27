"""Holds Kokoro to ONNX Runtime. Its graph turns rounding noise into flips of phase, so samples cannot be compared."""

import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.zoo.model import Model
from bench.zoo.row import Arrays, relative_difference


def log_mel(samples: NDArray[Any], rate: int = 24000) -> NDArray[Any]:
    """Decibels in 80 mel bands for frames of 1024 samples, 256 apart, down to 80 dB below the loudest."""
    frames = np.lib.stride_tricks.sliding_window_view(samples.ravel().astype(np.float64), 1024)[::256]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))) ** 2
    mels = np.log1p(np.fft.rfftfreq(1024, 1 / rate) / 700)
    centres, spacing = np.linspace(0, mels[-1], 82, retstep=True)
    bands = power @ np.maximum(0, 1 - np.abs(mels[:, None] - centres[1:-1]) / spacing)
    decibels: NDArray[Any] = 10 * np.log10(np.maximum(bands, bands.max() * 1e-8 + 1e-30))
    return decibels


BINS = 11
AUDIO = "waveform"
UNROUNDED_DURATIONS = "/encoder/Div_output_0"
DURATIONS = "/encoder/Clip_output_0"
PITCH = "/encoder/Reshape_output_0"
ENERGY = "/encoder/Reshape_1_output_0"
FEATURES = "/decoder/decoder/decode.3/Div_4_output_0"
SOURCE = "/decoder/decoder/generator/Reshape_3_output_0"

MARGINS = {DURATIONS: 1e-9, PITCH: 1e-4, ENERGY: 1e-4, FEATURES: 1e-4, SOURCE: 0.05, AUDIO: 0.5}
"""Shares of the peak, but decibels for the audio. The source, which goes into the STFT, is the sine of a phase of some
30,000 radians, where a few roundings of a float are a hundredth of a radian."""


def _distance(name: str, ours: Arrays, reference: Arrays) -> float:
    if name != AUDIO:
        return relative_difference(ours, {name: reference[name]})
    if ours[name].shape != reference[name].shape or not np.isfinite(ours[name]).all():
        return float("inf")
    return float(np.abs(log_mel(ours[name]) - log_mel(reference[name])).mean())


def _run(engine_name: str, proto: Any, names: list[str], feeds: Arrays, level: str = "ORT_ENABLE_ALL") -> Arrays:
    engine = importlib.import_module(engine_name)
    for name in set(names) - {output.name for output in proto.graph.output}:
        proto.graph.output.add(name=name)
    options = engine.SessionOptions()
    options.graph_optimization_level = getattr(engine.GraphOptimizationLevel, level)
    if engine_name == "onnxruntime":
        options.log_severity_level = 3
        options.add_session_config_entry("session.x64quantprecision", "1")
    return dict(zip(names, engine.InferenceSession(proto.SerializeToString(), options).run(names, feeds), strict=True))


def without_phase_noise(proto: Any) -> Any:
    """A copy for ONNX Runtime, in which the first and last bins of the STFT are real, as those of a real signal are.

    Its STFT leaves a rounding error in their imaginary parts, in double precision too, and the graph turns the sign of
    that into a phase of pi or -pi. The first bin keeps a positive trace, as it has on both engines nearly always.
    """
    import onnx

    mended = onnx.ModelProto()
    mended.CopyFrom(proto)
    nodes = mended.graph.node
    (index,) = (index for index, node in enumerate(nodes) if node.op_type == "STFT")
    spectrum, nodes[index].output[0] = nodes[index].output[0], "noisy"
    kept, trace = np.ones((BINS, 2), np.float32), np.zeros((BINS, 2), np.float32)
    kept[[0, -1], 1], trace[0, 1] = 0, 1e-20
    mended.graph.initializer.extend(
        [onnx.numpy_helper.from_array(kept, "kept"), onnx.numpy_helper.from_array(trace, "trace")]
    )
    nodes.insert(index + 1, onnx.helper.make_node("Mul", ["noisy", "kept"], ["real"]))
    nodes.insert(index + 2, onnx.helper.make_node("Add", ["real", "trace"], [spectrum]))
    return mended


@dataclass
class KokoroCheck:
    """Each tensor may be as far from ONNX Runtime's as that is from its own with the optimiser off, plus a margin.

    A call gives the largest share of an allowance that is used, so 1 is the limit.
    """

    model: Model
    feeds: Arrays

    def __call__(self, ours: Arrays, reference: Arrays) -> float:
        return max(distance / allowed for distance, allowed in self.distances(ours, reference).values())

    def distances(self, ours: Arrays, reference: Arrays) -> dict[str, tuple[float, float]]:
        """Whimbrel's distance and what is allowed, by tensor. Those that `ours` lacks come from a separate run.

        All of ONNX Runtime's do, since the audio of `reference` has the noise of its STFT.
        """
        whimbrel, optimised, plain = self._runs
        return {
            name: (_distance(name, whimbrel | ours, optimised), _distance(name, plain, optimised) + margin)
            for name, margin in MARGINS.items()
        }

    @cached_property
    def _runs(self) -> tuple[Arrays, Arrays, Arrays]:
        import onnx

        proto = onnx.load(self.model.fetch())
        ours = _run("whimbrel", proto, list(MARGINS), self.feeds)
        job = without_phase_noise(proto), list(MARGINS), self.feeds
        return ours, _run("onnxruntime", *job), _run("onnxruntime", *job, "ORT_DISABLE_ALL")


class QuantizedKokoroCheck(KokoroCheck):
    """Dynamic quantization makes the whole model chaotic: ONNX Runtime itself gives other durations once the first
    layer's weights change by 1e-5. So that change is the yardstick, and each tensor may be half as far again.

    Durations are compared before they are rounded. For the tensors after them, they are fixed at ONNX Runtime's.
    """

    def distances(self, ours: Arrays, reference: Arrays) -> dict[str, tuple[float, float]]:
        def distance(name: str, one: Arrays, other: Arrays) -> float:
            return _distance(name, one, other) if name == AUDIO else float(np.abs(one[name] - other[name]).mean())

        whimbrel, original, nudged = self._runs
        found = {n: (distance(n, whimbrel, original), 1.5 * distance(n, nudged, original)) for n in original}
        if ours:
            is_finite = np.isfinite(ours[AUDIO]).all()
            found["length"] = (abs(ours[AUDIO].size / reference[AUDIO].size - 1) if is_finite else np.inf, 0.1)
        return found

    @cached_property
    def _runs(self) -> tuple[Arrays, Arrays, Arrays]:
        import onnx

        proto = onnx.load(self.model.fetch())
        durations = _run("onnxruntime", proto, [DURATIONS], self.feeds)[DURATIONS]
        (rounding,) = (node for node in proto.graph.node if DURATIONS in node.output)
        rounding.CopyFrom(
            onnx.helper.make_node("Constant", [], [DURATIONS], value=onnx.numpy_helper.from_array(durations))
        )
        job = proto, [UNROUNDED_DURATIONS, PITCH, ENERGY, FEATURES, AUDIO], self.feeds
        ours = _run("whimbrel", *job)
        proto.CopyFrom(without_phase_noise(proto))
        original = _run("onnxruntime", *job)
        (first,) = (tensor for tensor in proto.graph.initializer if tensor.name.endswith("embeddings.LayerNorm.weight"))
        weights = onnx.numpy_helper.to_array(first)
        first.raw_data = (
            (weights * np.random.default_rng(0).normal(1, 1e-5, weights.shape)).astype(np.float32).tobytes()
        )
        return ours, original, _run("onnxruntime", *job)
