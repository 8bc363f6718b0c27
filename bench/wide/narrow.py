"""Some of the other rows again, as ONNX Runtime's tools write them in FP16 and INT8."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from bench.wide import audio, language, vision
from bench.zoo.model import Model
from bench.zoo.row import Arrays, Row

Converter = Callable[[Path, Path, Arrays], None]
MOST_DISTANCE = 0.02
"""Of one minus the cosine. One code that rounds the other way grows through layers with random weights."""


def cosine_distance(ours: Arrays, reference: Arrays) -> float:
    a, b = (
        np.concatenate([outputs[name].ravel() for name in reference]).astype(float) for outputs in (ours, reference)
    )
    return float(np.nan_to_num(1 - a @ b / np.sqrt((a @ a) * (b @ b)), nan=np.inf))


def to_float16(source: Path, target: Path, _: Arrays) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def dynamic(source: Path, target: Path, _: Arrays) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    quantize_dynamic(source, target, weight_type=QuantType.QInt8)


def static(form: str) -> Converter:
    def convert(source: Path, target: Path, example: Arrays) -> None:
        from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

        batches = iter([example])
        reader = SimpleNamespace(get_next=lambda: next(batches, None))
        quantize_static(source, target, reader, QuantFormat[form], per_channel=True, activation_type=QuantType.QUInt8)

    return convert


CONVERTERS = {"fp16": to_float16, "dynamic": dynamic, "qdq": static("QDQ"), "qoperator": static("QOperator")}


def converted(original: Row, form: str) -> Row:
    def write(target: Path) -> None:
        example = next(original.prepare()([lambda feeds: feeds]))
        CONVERTERS[form](original.models[0].fetch(), target, example)

    return replace(
        original,
        name=f"{original.name.partition('/')[0]}/{form}",
        models=(Model(f"{original.models[0].name}-{form}", write),),
        error=cosine_distance,
        tolerance=MOST_DISTANCE,
        sums_integers=form != "fp16",
    )


ROWS = [
    converted(vision.EFFICIENTNET, "qdq"),
    converted(vision.REGNET, "qoperator"),
    converted(vision.MOBILENET, "qdq"),
    converted(vision.MOBILENET, "fp16"),
    converted(vision.SQUEEZENET, "qdq"),
    converted(audio.LSTM, "dynamic"),
    converted(audio.VOCODER, "dynamic"),
    converted(language.BERT[0], "dynamic"),
    converted(vision.SHUFFLENET, "qdq"),
    converted(vision.SHUFFLENET, "fp16"),
    converted(language.DISTILBERT[0], "dynamic"),
]
