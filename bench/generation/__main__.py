"""Races Whimbrel against ONNX Runtime, llama.cpp and CTranslate2 at generating tokens.

The engines take turns, on tokens that are fixed beforehand. A ratio above 1 means that Whimbrel is faster.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from bench.engines import OURS, REFERENCE
from bench.generation import whisper
from bench.generation.decoders import CHUNK, TOKENS, BoundDecoder, Decoder, FedBackDecoder, LlamaDecoder, fill
from bench.generation.memory import added_memory
from bench.generation.models import PAIRS
from bench.zoo.decoders import SMOLLM

LLAMA = "llama.cpp"
STEPS = 16
PAUSE_SECONDS = 0.05
"""Between turns, so that an engine's idle threads have stopped spinning."""


def in_turns(works: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    samples: dict[str, list[float]] = {name: [] for name in works}
    end = time.monotonic() + seconds
    while len(samples[OURS]) < 3 or time.monotonic() < end:
        for name, work in works.items():
            time.sleep(PAUSE_SECONDS)
            start = time.perf_counter()
            work()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in samples.items()}


def race(title: str, decoders: Mapping[str, Decoder], context: int, step: int, seconds: float) -> str:
    """After `context` tokens, the decoders take one at a time, or else `step` at once."""
    steps = STEPS if step == 1 else 1
    logits = {}

    def work(name: str, decoder: Decoder) -> None:
        # Cutting a cache that is fed back would copy it, so that one grows on.
        if not isinstance(decoder, FedBackDecoder):
            decoder.length = context
        for _ in range(steps):
            logits[name] = decoder.feed(TOKENS[decoder.length : decoder.length + step])

    for decoder in decoders.values():
        fill(decoder, context)
    times = in_turns({name: partial(work, name, decoder) for name, decoder in decoders.items()}, seconds)
    ratios = [f"{times[peer] / times[OURS]:.2f}" if peer in times else "-" for peer in (REFERENCE, LLAMA)]
    a, b = (logits[name].astype(np.float64) for name in (OURS, REFERENCE))
    cosine = a @ b / np.sqrt((a @ a) * (b @ b))
    return f"| {title} | {steps * step / times[OURS]:.1f} | {' | '.join(ratios)} | {cosine:.5f} |"


def four_bits(name: str, threads: int, seconds: float) -> Iterator[str]:
    onnx, gguf = (model.fetch() for model in PAIRS[name])
    # A long prompt would take the large model minutes.
    capacity = (2048 if name == "smollm2" else CHUNK) + STEPS
    bound = {engine: BoundDecoder(engine, onnx, threads, capacity) for engine in (OURS, REFERENCE)}
    decoders: dict[str, Decoder] = {**bound, LLAMA: LlamaDecoder(gguf, threads, capacity)}
    yield race(f"{name}, after 32 tokens", decoders, 32, 1, seconds)
    yield race(f"{name}, a prompt of {CHUNK}", decoders, 0, CHUNK, seconds)
    yield race(f"{name}, after {capacity - STEPS}", decoders, capacity - STEPS, 1, seconds)
    for decoder in bound.values():
        decoder.unbind_logits()
    yield race("the same, with the logits bound to no buffer", decoders, capacity - STEPS, 1, seconds)


def fed_back(threads: int, seconds: float) -> Iterator[str]:
    decoders = {engine: FedBackDecoder(engine, SMOLLM.fetch(), threads) for engine in (OURS, REFERENCE)}
    yield race("smollm2 in FP32, with Concat caches of 1,000", decoders, 1000, 1, seconds)


def transcriptions(threads: int, seconds: float) -> Iterator[str]:
    sound = whisper.features()
    for size in ("tiny", "base"):
        engines = {OURS: whisper.on_whimbrel(size, threads, "int8"), "peer": whisper.on_ctranslate2(size, threads)}
        ours, theirs = (transcribe(sound) for transcribe in engines.values())
        exact = whisper.on_whimbrel(size, threads, "fp32")(sound)
        times = in_turns({name: partial(transcribe, sound) for name, transcribe in engines.items()}, seconds)
        yield (
            f"whisper-{size} in int8: {times[OURS]:.2f} s, "
            f"{times['peer'] / times[OURS]:.2f} times CTranslate2's speed; "
            f"{len(ours)} tokens to its {len(theirs)}, which {'are' if ours == exact else 'are NOT'} those of FP32"
        )


def memory(threads: int, _: float) -> Iterator[str]:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        yield fresh.apply(added_memory, (PAIRS["smollm2"][0].fetch(), threads))


PARTS: dict[str, Callable[[int, float], Iterator[str]]] = {
    **{name: partial(four_bits, name) for name in PAIRS},
    "concat": fed_back,
    "whisper": transcriptions,
    "memory": memory,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.generation", description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--seconds", type=float, default=3, help="the least time for a row (default: 3)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    for threads in arguments.threads:
        print(f"\n| {threads} threads | tokens a second | {REFERENCE} | {LLAMA} | cosine of the logits |")
        print("|---|--:|--:|--:|--:|")
        for part in arguments.parts:
            for line in PARTS[part](threads, arguments.seconds):
                print(line, flush=True)


if __name__ == "__main__":
    main()
