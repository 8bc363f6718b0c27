"""Published tokenizers give the ids that the `tokenizers` package gives. `make test-full` names this file."""

import os

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import whimbrel
from text.strings import hard_strings

COUNT = int(os.environ.get("WHIMBREL_STRINGS", "100000"))


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "google-bert/bert-base-cased",
        "google-bert/bert-base-multilingual-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "google-t5/t5-small",
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
    ],
)
def test_ids_are_the_references(name):
    file = hf_hub_download(name, "tokenizer.json")
    ours, theirs = whimbrel.Tokenizer(file), tokenizers.Tokenizer.from_file(file)
    theirs.no_padding()
    theirs.no_truncation()
    texts = list(hard_strings(COUNT, [token.content for token in theirs.get_added_tokens_decoder().values()]))
    expected = theirs.encode_batch_fast(texts)
    wrong = [text for text, encoding in zip(texts, expected, strict=True) if ours.encode(text).ids != encoding.ids]
    assert not wrong, f"{len(wrong)} differ, such as {sorted(wrong, key=len)[:3]!a}"

    theirs.enable_truncation(31)
    pairs = list(zip(texts[:2000], texts[2000:4000], strict=False))
    for pair, encoding in zip(pairs, theirs.encode_batch(pairs), strict=True):
        assert ours.encode(*pair, max_length=31) == (encoding.ids, encoding.type_ids), pair
