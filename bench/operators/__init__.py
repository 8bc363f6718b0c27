"""Single operators beside ONNX Runtime's. A test holds the cases to the engine's table, so none can be left out."""

from bench.operators import classical, elementwise, layers, quantized, tensors
from bench.operators.case import Case

CASES: list[Case] = [*elementwise.CASES, *tensors.CASES, *layers.CASES, *quantized.CASES, *classical.CASES]

UNTIMED = {
    "does the same work at any size": (
        "Constant Shape Size Optional OptionalGetElement OptionalHasElement SequenceEmpty SequenceLength"
    ),
    "works on sequences, maps or subgraphs, which `make bench-service` and the models time": (
        "If Loop Scan SequenceAt SequenceErase SequenceInsert SequenceMap ConcatFromSequence ai.onnx.ml.CastMap "
        "ai.onnx.ml.DictVectorizer"
    ),
    "is only written by ONNX Runtime's own optimiser, for one CPU": "com.microsoft.nchwc.*",
    "has no kernel in ONNX Runtime": "ai.onnx.preview.* DequantizePacked GroupedMatMul Pack Unpack",
}
"""The operators that have no case, as patterns, by the reason."""
