"""The models and inputs that the benchmark runs. To add one, declare its rows in a module here and list them below."""

from fnmatch import fnmatchcase

from bench.zoo import decoders, encoders, held_out, packaged, quantized, speech, text, vision
from bench.zoo.row import Row

ROWS: list[Row] = [
    *text.ROWS,
    *vision.ROWS,
    *packaged.ROWS,
    *encoders.ROWS,
    *decoders.ROWS,
    *quantized.ROWS,
    *speech.ROWS,
    *held_out.ROWS,
]

FAMILIES = {
    "all": "*",
    "FP32 transformer encoders": (
        "minilm bert-base vit-b16 reranker e5-* t5-small deberta-v3 gemma modernbert whisper-encoder"
    ),
    "FP32 convolutional vision": "resnet-50 mobilenet-v2 ocr-* detr",
    "INT8 transformers and vision": "minilm-int8 resnet-50-int8",
}
"""The rows of each mean, as patterns for `select`."""


def select(patterns: list[str], rows: list[Row] = ROWS) -> list[Row]:
    """The rows that match any pattern: a row's name, a glob, or the part of a name before its slash. None means all."""

    def matches(row: Row, pattern: str) -> bool:
        return fnmatchcase(row.name, pattern) or row.name.startswith(f"{pattern}/")

    for pattern in patterns:
        if not any(matches(row, pattern) for row in rows):
            raise SystemExit(f"no row matches {pattern!r}; the rows are {', '.join(row.name for row in rows)}")
    return [row for row in rows if not patterns or any(matches(row, pattern) for pattern in patterns)]
