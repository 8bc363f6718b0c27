"""Ranks sentences with a model from the hub. Then times it beside ONNX Runtime, and compares the results."""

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


def rank_sentences(embedder: whimbrel.Embedder, model: str) -> None:
    vectors = embedder.embed([QUERY, *SENTENCES], normalize=True)
    print(f"\n{QUERY}")
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], SENTENCES, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")

    rows = [embedder.tokenizer.encode(text).ids for text in [QUERY, *SENTENCES]]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    print(f"\nIts ONNX file on those {ids.shape[0]} sentences, padded to {ids.shape[1]} tokens:")
    run_both(model, {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)})
    print("To serve it to OpenAI's clients, after `pip install .`:")
    print(f"  whimbrel serve {REPOSITORY} --name minilm --pooling mean")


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
        model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    except Exception as error:  # The client passes on the errors of whichever HTTP library it uses.
        print(f"The hub cannot be reached ({type(error).__name__}), so this runs a small digit classifier instead.")
        classify_digits()
    else:
        rank_sentences(whimbrel.Embedder(REPOSITORY, pooling="mean"), model)


if __name__ == "__main__":
    main()
