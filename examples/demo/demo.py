"""Runs a real model on Whimbrel and on ONNX Runtime, and prints both times and the largest difference."""

import os
import statistics
import sys
import time
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from drawing import draw_digit
from numpy.typing import NDArray

import whimbrel

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
QUERY = "Which birds migrate across the sea?"
SENTENCES = [
    "The bakery on the corner opens at six.",
    "Whimbrels fly for days over the open ocean as they migrate.",
    "A matrix product takes most of a transformer's time.",
    "A robin is singing in the garden.",
    "The night train to Vienna leaves from platform four.",
]
TOLERANCE = 1e-4


def timed(engine: ModuleType, model: str, feeds: dict[str, NDArray[Any]]) -> tuple[NDArray[np.float32], float]:
    """The model's first output, and the median milliseconds of a run. The two engines take the same code."""
    session = engine.InferenceSession(model, providers=["CPUExecutionProvider"])
    output = session.run(None, feeds)[0]
    samples = []
    for _ in range(50):
        start = time.perf_counter()
        session.run(None, feeds)
        samples.append(time.perf_counter() - start)
    return output, statistics.median(samples) * 1e3


def run_both(model: str, feeds: dict[str, NDArray[Any]]) -> NDArray[np.float32]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    ours, our_time = timed(whimbrel, model, feeds)
    theirs, their_time = timed(onnxruntime, model, feeds)
    difference = float(np.abs(ours - theirs).max() / np.abs(theirs).max())
    print(f"\n  Whimbrel      {our_time:8.3f} ms   ({whimbrel.cpu_level()} kernels)")
    print(f"  ONNX Runtime  {their_time:8.3f} ms   ({their_time / our_time:.2f} times Whimbrel's time)")
    print(f"  Largest difference: {difference:.1e} of the largest output\n")
    if not difference <= TOLERANCE:
        sys.exit(f"The outputs differ by more than {TOLERANCE}.")
    return ours


def rank_sentences(model: str, tokenizer_file: str) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_file)
    tokenizer.enable_padding()
    encodings = tokenizer.encode_batch([QUERY, *SENTENCES])
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    print(f"Embedding {ids.shape[0]} sentences of up to {ids.shape[1]} tokens")
    states = run_both(model, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})

    embeddings = (states * mask[:, :, None]).sum(axis=1)
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    print(QUERY)
    for score, sentence in sorted(zip(embeddings[1:] @ embeddings[0], SENTENCES, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")


def classify_digits() -> None:
    random = np.random.default_rng(1)
    images = np.stack([draw_digit(digit, random) for digit in (2, 0, 4, 7)])
    probabilities = run_both(str(Path(__file__).with_name("digits.onnx")), {"image": images})
    for row in np.hstack(list(images))[::2]:
        print("".join(" .+#"[round(3 * float(ink))] for ink in row))
    print("".join(f"{row.argmax()} ({row.max():.0%})".center(images.shape[2]) for row in probabilities))


def main() -> None:
    from huggingface_hub import hf_hub_download

    print(f"Fetching {REPOSITORY} (90 MB, once)", flush=True)
    try:
        files = [hf_hub_download(REPOSITORY, name) for name in ("onnx/model.onnx", "tokenizer.json")]
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        print(f"The hub cannot be reached ({type(error).__name__}), so this runs a small digit classifier instead.")
        classify_digits()
    else:
        rank_sentences(*files)


if __name__ == "__main__":
    main()
