"""Text encoders."""

import numpy as np

from bench.zoo.model import Model, exported, pretrained, published
from bench.zoo.row import Arrays, calls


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
    calls(BERT, "1x384", lambda: [tokens(1, 384)]),
]
