"""A real embedder, exported whole, gives ONNX Runtime's vectors to many callers at once. `make test-full` runs it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

import whimbrel
from bench.zoo.model import Model, exported
from graphs import assert_close
from server.harness import Server, tensor
from small_models import ROOT

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
CALLERS = 32


def whole_model():
    import torch
    from sentence_transformers import SentenceTransformer

    class Embedder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.modules_in_order = SentenceTransformer(REPOSITORY, device="cpu")

        def forward(self, **features):
            return self.modules_in_order(features)["sentence_embedding"]

    return Embedder()


def feeds_of(rows):
    ids = np.array(rows)
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64)}


EMBEDDER = Model(
    "minilm-whole",
    exported(
        whole_model,
        lambda: feeds_of([[101, 2000, 2001, 102], [101, 2002, 102, 0]]),
        outputs=["vector"],
        dynamic={0: "batch", 1: "length"},
        exporter="dynamo",
    ),
)


@pytest.fixture(scope="module")
def requests():
    """1,000 passages of the licence, of 1 to 60 words."""
    from transformers import AutoTokenizer

    words, rng = (ROOT / "LICENSE").read_text().split(), np.random.default_rng(0)
    spans = zip(rng.integers(0, len(words) - 60, 1000), rng.integers(1, 61, 1000), strict=True)
    texts = [" ".join(words[start : start + count]) for start, count in spans]
    return [feeds_of([ids]) for ids in AutoTokenizer.from_pretrained(REPOSITORY)(texts).input_ids]


@pytest.fixture(scope="module")
def expected(requests):
    reference = onnxruntime.InferenceSession(EMBEDDER.fetch())
    return [reference.run(None, feeds)[0] for feeds in requests]


def from_many_callers(embed, requests):
    with ThreadPoolExecutor(CALLERS) as callers:
        return list(callers.map(embed, requests))


def test_through_the_batcher(requests, expected):
    session = whimbrel.InferenceSession(EMBEDDER.fetch())
    with whimbrel.TensorBatcher(session) as batcher:
        assert_close(from_many_callers(lambda feeds: batcher.run(feeds)[0], requests), expected, 1e-4)
        report = batcher.diagnostics()
    assert (report["mode"], report["proven"]) == ("pad", True)
    assert report["padded_runs"] > 20


def test_a_padded_batch_runs_on_the_fused_kernels_and_skips_its_padding():
    options = whimbrel.RunOptions(events=[])
    whimbrel.InferenceSession(EMBEDDER.fetch()).run(None, feeds_of([[101, 2000, 102], [101, 102, 0]]), options)
    ran = [event.op_type.rpartition(".")[2] for event in options.events]
    assert sum("Attention" in op for op in ran) == 6
    assert "PackRows" in ran
    assert not {"Softmax", "Erf"} & set(ran)


@pytest.mark.parametrize("flags", [[], ["--pad=input_ids=0", "--max-padding=16"]])
def test_through_the_server(requests, expected, flags):
    def embed(feeds):
        inputs = [tensor(value.tolist(), "INT64", name) for name, value in feeds.items()]
        return np.float32([server.infer("m", {"inputs": inputs}).data])

    with Server(EMBEDDER.fetch(), "--name=m", "--max-batch-rows=32", "--no-grpc", *flags) as server:
        assert_close(from_many_callers(embed, requests), expected, 1e-4)
        assert server.events("batching")[0]["mode"] == "pad"
        assert server.statistics("m")["execution_count"] < len(requests) / 2
