"""Sentence embeddings from MiniLM. An Embedder can be pickled, so Ray takes it to its workers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import whimbrel

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self) -> None:
        # A session from bytes takes them along, so the workers need no shared disk. Each worker has one core.
        model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")).read_bytes()
        self.session = whimbrel.InferenceSession(model, whimbrel.SessionOptions(intra_op_num_threads=1))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each text."""
        encoded = self.tokenizer.encode_batch(list(texts))
        ids, mask = np.array([each.ids for each in encoded]), np.array([each.attention_mask for each in encoded])
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self.session.run(None, feeds)[0] * mask[..., None]).sum(axis=1)
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)
