"""Sentence embeddings from MiniLM. An Embedder can be pickled, so Ray takes it to its workers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

import whimbrel


class Embedder:
    def __init__(self, model: str = "Xenova/all-MiniLM-L6-v2") -> None:
        # A pickle holds the name, so each machine fetches the model from the hub once. Each worker has one core.
        self.model = whimbrel.Embedder(model, whimbrel.SessionOptions(intra_op_num_threads=1), pooling="mean")

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each text."""
        return self.model.embed(texts, normalize=True)
