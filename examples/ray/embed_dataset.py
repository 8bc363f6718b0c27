"""Embeds each line of a text file with Ray Data: python embed_dataset.py LINES.txt OUT_FOLDER"""

import sys
from typing import Any

import ray
from embedder import Embedder


class EmbedBatch:
    def __init__(self, stored: Any) -> None:
        self.embedder = ray.get(stored)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {**batch, "embedding": self.embedder(batch["text"])}


def embed(dataset: Any, embedder: Embedder, workers: int = 2) -> Any:
    """Adds the column "embedding". Ray starts a worker that dies again, and repeats its blocks."""
    return dataset.map_batches(
        EmbedBatch,
        fn_constructor_args=[ray.put(embedder)],
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
        batch_size=256,
        num_cpus=1,
    )


if __name__ == "__main__":
    source, target = sys.argv[1:]
    embed(ray.data.read_text(source), Embedder()).write_parquet(target)
