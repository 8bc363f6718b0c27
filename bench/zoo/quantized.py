"""Quantized models, in the forms that ONNX Runtime's tools write."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.zoo import decoders, text, vision
from bench.zoo.model import Model, Source, published
from bench.zoo.row import Arrays, Row, calls

COSINE_TOLERANCE = 1e-3


def _cosine_distances(actual: NDArray[Any], expected: NDArray[Any]) -> NDArray[Any]:
    """One minus the cosine, for each item of a batch."""
    if actual.shape != expected.shape or not np.isfinite(actual).all():
        return np.array([np.inf])
    a, b = (array.reshape(len(array), -1).astype(np.float64) for array in (actual, expected))
    return np.asarray(1 - (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1)))


def cosine_distance(ours: Arrays, reference: Arrays) -> float:
    return max(float(_cosine_distances(ours[name], expected).max()) for name, expected in reference.items())


def embeddings(label: str, feeds: Callable[[], Arrays]) -> Row:
    """Dynamic quantization turns a rounding error into another code, so no two engines stay close to each other.

    The embeddings keep a cosine of 0.999 with ONNX Runtime's, or else are on average as close to the FP32 model's as
    those are, within a tenth. The error is the share of the easier limit that is used.
    """

    def error(ours: Arrays, reference: Arrays) -> float:
        import onnxruntime

        (name,) = reference
        (truth,) = onnxruntime.InferenceSession(str(text.MINILM.fetch())).run([name], feeds())
        our_loss, their_loss = (_cosine_distances(outputs[name], truth).mean() for outputs in (ours, reference))
        return min(cosine_distance(ours, reference) / COSINE_TOLERANCE, float(our_loss / their_loss / 1.1))

    return replace(calls(MINILM, label, lambda: [feeds()]), error=error, tolerance=1, sums_integers=True)


def label_disagreement(ours: Arrays, reference: Arrays) -> float:
    """The share of images whose top label is not the reference's."""
    return float(np.mean(ours["logits"].argmax(-1) != reference["logits"].argmax(-1)))


def photographs(count: int, seed: int = 0) -> Arrays:
    """Crops of scikit-learn's two sample photographs, normalised for ImageNet: noise would all get one label."""
    from sklearn.datasets import load_sample_images

    random = np.random.default_rng([count, seed])
    pictures = load_sample_images().images

    def crop(picture: Any) -> Any:
        size = random.integers(128, min(picture.shape[:2]))
        rows, columns = (random.integers(side - size) + np.arange(224) * size // 224 for side in picture.shape[:2])
        return picture[rows][:, columns]

    pixels = (np.stack([crop(pictures[i % 2]) for i in range(count)]) / 255 - [0.485, 0.456, 0.406]) / [
        0.229,
        0.224,
        0.225,
    ]
    return {"pixel_values": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def calibrated(original: Model) -> Source:
    """The QDQ form, with unsigned activations and a scale for each channel of the signed weights."""

    def write(target: Path) -> None:
        from onnxruntime.quantization import QuantType, quantize_static

        batches: Iterator[Arrays] = (photographs(2, seed) for seed in range(1, 5))
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        quantize_static(original.fetch(), target, reader, per_channel=True, activation_type=QuantType.QUInt8)

    return write


def four_bit(original: Model, accuracy_level: int) -> Source:
    """MatMulNBits in blocks of 32. Accuracy level 4 lets an engine round the activations to 8 bits."""

    def write(target: Path) -> None:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(
            str(original.fetch()), block_size=32, is_symmetric=True, accuracy_level=accuracy_level
        )
        quantizer.process()
        quantizer.model.save_model_to_file(str(target))

    return write


MINILM = Model("minilm-int8", published("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
RESNET = Model("resnet-50-int8", calibrated(vision.RESNET))
SMOLLM = Model("smollm2-q4", four_bit(decoders.SMOLLM, 0))
SMOLLM_8_BIT_ACTIVATIONS = Model("smollm2-q4a8", four_bit(decoders.SMOLLM, 4))

ROWS = [
    embeddings("1x16", lambda: text.tokens(1, 16)),
    embeddings("1x128", lambda: text.tokens(1, 128)),
    embeddings("32x128", lambda: text.tokens(32, 128)),
    *(
        Row(f"{model.name}/32+64", (model,), lambda: decoders.generation(32, 64), cosine_distance, COSINE_TOLERANCE)
        for model in (SMOLLM, SMOLLM_8_BIT_ACTIVATIONS)
    ),
    *(
        replace(row, error=label_disagreement, tolerance=0.01, sums_integers=True)
        for row in (calls(RESNET, "1", lambda: [photographs(1)]), calls(RESNET, "8", lambda: [photographs(8)]))
    ),
]
