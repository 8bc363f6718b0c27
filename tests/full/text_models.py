"""Published embedders and a reranker give what sentence-transformers gives. `make test-full` names this file."""

import numpy as np
import pytest
import sentence_transformers
from huggingface_hub import snapshot_download

import whimbrel
from bench.precision.cases import sentences
from bench.zoo.model import Model, exported, pretrained
from server.harness import Server
from text.strings import SENTENCES

TEXTS = [*sentences()[:40], *SENTENCES, " ".join(sentences()[:60]), "  spaces around  "]
EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]


def folder_of(name, auto_class, output):
    """The hub's folder, with what today's exporter makes of the model."""
    inputs = ["input_ids", "attention_mask", *([] if "mpnet" in name else ["token_type_ids"])]
    export = exported(
        pretrained(auto_class, name),
        lambda: {each: np.ones((2, 9), np.int64) for each in inputs},
        outputs=[output],
        dynamic={0: "batch", 1: "length"},
        exporter="dynamo",
    )

    def write(target):
        snapshot_download(name, allow_patterns="*.json", local_dir=target.parent)
        export(target)

    return Model(f"text-{name.partition('/')[2]}", write).fetch().parent


@pytest.mark.parametrize("name", EMBEDDERS)
def test_vectors(name):
    folder, reference = (
        folder_of(name, "AutoModel", "last_hidden_state"),
        sentence_transformers.SentenceTransformer(name),
    )
    embedder = whimbrel.Embedder(folder)
    assert embedder.max_length == reference.max_seq_length
    np.testing.assert_allclose(embedder.embed(TEXTS), reference.encode(TEXTS), atol=1e-4, rtol=0)
    with Server(folder) as server:
        vectors = [item["embedding"] for item in server.post("/v1/embeddings", {"input": TEXTS}).json["data"]]
        assert server.statistics(folder.name)["execution_count"] < len(TEXTS) / 4
    np.testing.assert_allclose(vectors, reference.encode(TEXTS, normalize_embeddings=True), atol=1e-4, rtol=0)


def test_scores():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    folder = folder_of(name, "AutoModelForSequenceClassification", "logits")
    expected = sentence_transformers.CrossEncoder(name).predict([(TEXTS[0], text) for text in TEXTS])
    np.testing.assert_allclose(whimbrel.Reranker(folder).score(TEXTS[0], TEXTS), expected, atol=1e-4, rtol=0)
    with Server(folder) as server:
        ranks = server.post("/rerank", {"query": TEXTS[0], "texts": TEXTS, "raw_scores": True}).json
    np.testing.assert_allclose(
        [rank["score"] for rank in ranks], expected[[rank["index"] for rank in ranks]], atol=1e-4
    )


@pytest.mark.parametrize(("file", "least"), [("model.onnx", 0.99999), ("model_quantized.onnx", 0.98)])
def test_a_hub_name_with_published_onnx_files(file, least):
    embedder = whimbrel.Embedder("Xenova/all-MiniLM-L6-v2", onnx_file=file, pooling="mean", max_length=256)
    vectors = embedder.embed(TEXTS, normalize=True)
    assert (vectors * sentence_transformers.SentenceTransformer(EMBEDDERS[0]).encode(TEXTS)).sum(1).min() > least
    alone = np.stack([embedder.embed(text, normalize=True) for text in TEXTS[:5]])
    assert (alone * vectors[:5]).sum(1).min() > 0.999
