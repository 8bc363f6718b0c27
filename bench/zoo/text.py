"""Text encoders."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.zoo.model import Model, exported, pretrained, published
from bench.zoo.row import Arrays, calls, relative_difference

LONGEST_SENTENCE = 96


def tokens(batch: int, length: int) -> Arrays:
    """Random word pieces of BERT's vocabulary. As in a real batch, the rows after the first end in some padding."""
    random = np.random.default_rng([batch, length])
    lengths = np.append(length, random.integers(length * 3 // 4, length + 1, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = random.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def sentences(count: int, shortest: int, longest: int) -> list[Arrays]:
    lengths = np.random.default_rng(0).permutation(np.linspace(shortest, longest, count).round())
    return [tokens(1, int(length)) for length in lengths]


def padded_sentences() -> Arrays:
    """The first 32 sentences of the Apache License that are not too long, padded to the longest."""
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    text = (Path(__file__).resolve().parents[2] / "LICENSE").read_text()
    encoded = (tokenizer.encode(sentence).ids for sentence in re.split(r"(?<=[a-z)][.;:])\s", text))
    rows = [ids for ids in encoded if len(ids) <= LONGEST_SENTENCE][:32]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def _difference_without_padding(ours: Arrays, reference: Arrays) -> float:
    real = padded_sentences()["attention_mask"] == 1
    return relative_difference(*({name: array[real] for name, array in each.items()} for each in (ours, reference)))


MINILM = Model("minilm", published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
BERT = Model(
    "bert-base",
    exported(
        pretrained("AutoModel", "google-bert/bert-base-uncased"),
        lambda: tokens(2, 32),
        outputs=["last_hidden_state", "pooler_output"],
        dynamic={0: "batch", 1: "sequence"},
        exporter="torchscript",
    ),
)

ROWS = [
    calls(MINILM, "1x16", lambda: [tokens(1, 16)]),
    calls(MINILM, "1x128", lambda: [tokens(1, 128)]),
    calls(MINILM, "32x128", lambda: [tokens(32, 128)]),
    calls(MINILM, "stream", lambda: sentences(200, 4, 256)),
    replace(
        calls(MINILM, "padded", lambda: [padded_sentences()]), error=_difference_without_padding, skips_padding=True
    ),
    calls(BERT, "1x384", lambda: [tokens(1, 384)]),
]
