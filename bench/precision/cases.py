"""The models, their real inputs, and what counts as the same answer."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.wide import vision as wide_vision
from bench.zoo import encoders, held_out, text, vision
from bench.zoo.model import Model, exported, pretrained
from bench.zoo.quantized import photographs
from bench.zoo.row import Arrays, Row, calls

BATCHES, BATCH = 8, 16
Answers = Callable[[NDArray[Any], Arrays], NDArray[Any]]
"""From a model's first output and its inputs."""


@dataclass(frozen=True)
class Case:
    model: Model
    batches: Callable[[], Sequence[Arrays]]
    """The first is the one that is timed."""
    vectors: Answers | None = None
    labels: Answers | None = None

    @property
    def row(self) -> Row:
        return calls(self.model, "precision", lambda: self.batches()[:1])


def sentences() -> list[str]:
    """From the Apache License, and from scikit-learn's descriptions of its data sets, which name people and places."""
    from sklearn import datasets

    texts = [(Path(__file__).resolve().parents[2] / "LICENSE").read_text()]
    texts += [
        getattr(datasets, f"load_{name}")().DESCR for name in ("iris", "wine", "digits", "breast_cancer", "diabetes")
    ]
    found = (" ".join(piece.split()) for whole in texts for piece in re.split(r"(?<=[a-z)][.;:])\s|\n\n", whole))
    prose = sorted({piece for piece in found if 20 <= len(piece) <= 400 and "==" not in piece})
    return [str(piece) for piece in np.random.default_rng(0).choice(prose, BATCHES * BATCH, replace=False)]


def tokenized(repository: str, *, has_types: bool = True, ranks: bool = False) -> Callable[[], list[Arrays]]:
    """With `ranks`, a batch pairs the start of one of its sentences with each of them."""

    def batches() -> Iterator[Arrays]:
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        tokenizer, every = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")), sentences()
        tokenizer.no_truncation()
        pad_id = tokenizer.token_to_id("<pad>") or 0
        tokenizer.enable_padding(pad_id=pad_id)
        for first in range(0, len(every), BATCH):
            own = every[first : first + BATCH]
            for query in own[:13] if ranks else [""]:
                rows = tokenizer.encode_batch([(" ".join(query.split()[:4]), each) for each in own] if ranks else own)
                fields = {"input_ids": "ids", "attention_mask": "attention_mask"}
                fields |= {"token_type_ids": "type_ids"} if has_types else {}
                yield {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}

    return lambda: list(batches())


def mean_pooled(states: NDArray[Any], feeds: Arrays) -> NDArray[Any]:
    return np.asarray((states * feeds["attention_mask"][..., None]).sum(1))


def flattened(outputs: NDArray[Any], _: Arrays) -> NDArray[Any]:
    return outputs.reshape(len(outputs), -1)


def best_class(logits: NDArray[Any], feeds: Arrays) -> NDArray[Any]:
    return np.asarray((logits[feeds["attention_mask"] == 1] if logits.ndim == 3 else logits).argmax(-1))


def best_document(scores: NDArray[Any], _: Arrays) -> NDArray[Any]:
    return np.atleast_1d(scores.argmax())


def text_model(
    name: str, auto_class: str, repository: str, *, has_types: bool, tokenizer: str = ""
) -> tuple[Model, Callable[[], list[Arrays]]]:
    batches = tokenized(tokenizer or repository, has_types=has_types)
    output = "last_hidden_state" if auto_class == "AutoModel" else "logits"
    source = exported(
        pretrained(auto_class, repository),
        lambda: batches()[0],
        outputs=[output],
        dynamic={0: "batch", 1: "sequence"},
        exporter="dynamo",
    )
    return Model(name, source), batches


def pictures() -> list[Arrays]:
    return [photographs(1, seed) for seed in range(100)]


def random_weights(name: str) -> Case:
    row = next(row for row in wide_vision.ROWS if row.name.startswith(f"{name}/"))
    return Case(row.models[0], lambda: list(row.prepare()([lambda feeds: feeds])), flattened)


CASES = [
    Case(text.MINILM, tokenized("sentence-transformers/all-MiniLM-L6-v2"), mean_pooled),
    Case(held_out.MPNET, tokenized("sentence-transformers/all-mpnet-base-v2", has_types=False), mean_pooled),
    Case(encoders.E5, tokenized("intfloat/e5-small-v2"), mean_pooled),
    Case(*text_model("xlm-r", "AutoModel", "FacebookAI/xlm-roberta-base", has_types=False), mean_pooled),
    Case(text.BERT, tokenized("google-bert/bert-base-uncased"), mean_pooled),
    Case(encoders.RERANKER, tokenized("cross-encoder/ms-marco-MiniLM-L6-v2", ranks=True), labels=best_document),
    Case(
        *text_model(
            "distilbert-sentiment",
            "AutoModelForSequenceClassification",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            has_types=False,
            tokenizer="google-bert/bert-base-uncased",
        ),
        labels=best_class,
    ),
    Case(
        *text_model(
            "bert-ner",
            "AutoModelForTokenClassification",
            "dslim/bert-base-NER",
            has_types=True,
            tokenizer="google-bert/bert-base-cased",
        ),
        labels=best_class,
    ),
    Case(vision.RESNET, pictures, flattened, best_class),
    Case(vision.VIT, pictures, flattened, best_class),
    random_weights("convnext-atto"),
    random_weights("u-net"),
]
ROWS = [case.row for case in CASES]
