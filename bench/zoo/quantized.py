"""Quantized models, in the forms that ONNX Runtime's tools write."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.zoo import decoders, text, vision
from bench.zoo.model import Model, Source, published
from bench.zoo.row import Arrays, Row, calls


def cosine_distance(ours: Arrays, reference: Arrays) -> float:
    """One minus the smallest cosine between an item of a batch and the reference's."""
    worst = 0.0
    for name, expected in reference.items():
        actual = ours.get(name)
        if actual is None or actual.shape != expected.shape or not np.isfinite(actual).all():
            return float("inf")
        a, b = (array.reshape(len(array), -1).astype(np.float64) for array in (actual, expected))
        worst = max(worst, float(1 - ((a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))).min()))
    return worst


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

BY_COSINE = [
    calls(MINILM, "1x16", lambda: [text.tokens(1, 16)]),
    calls(MINILM, "1x128", lambda: [text.tokens(1, 128)]),
    calls(MINILM, "32x128", lambda: [text.tokens(32, 128)]),
    *(
        Row(f"{model.name}/32+64", (model,), lambda: decoders.generation(32, 64))
        for model in (SMOLLM, SMOLLM_8_BIT_ACTIVATIONS)
    ),
]
BY_LABEL = [calls(RESNET, "1", lambda: [photographs(1)]), calls(RESNET, "8", lambda: [photographs(8)])]

ROWS = [
    *(replace(row, error=cosine_distance, tolerance=1e-3) for row in BY_COSINE),
    *(replace(row, error=label_disagreement, tolerance=0.01) for row in BY_LABEL),
]
