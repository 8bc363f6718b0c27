"""The batcher and the pool under load."""

import contextlib
import itertools
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.engines import OURS, REFERENCE
from bench.service.harness import (
    BOTH,
    engine_module,
    interleaved,
    isolated,
    open_session,
    percentile,
    print_table,
    resident_mib,
)
from bench.zoo import speech, text
from bench.zoo.row import Arrays, relative_difference

CALLERS = 32
Send = Callable[[Arrays], Any]


def scheduling() -> None:
    """What a request that does nothing costs, in C++."""
    build = Path(__file__).resolve().parents[2] / "build/release"
    subprocess.run(["cmake", "--build", build, "--target", "scheduling_bench"], check=True, capture_output=True)
    subprocess.run([build / "bench/native/scheduling_bench"], check=True)


def _run(session: Any, feeds: Arrays, run_options: Any) -> Any:
    return session.run(None, feeds, run_options)


@contextlib.contextmanager
def _batcher_and_pool(path: Path) -> Iterator[Send]:
    whimbrel = engine_module(OURS)
    described = open_session(OURS, path, load_mode="metadata_only")

    with (
        whimbrel.InstancePool(path, _run) as pool,
        whimbrel.TensorBatcher(described, execute=pool.run, max_padding=None) as batcher,
    ):
        yield batcher.run


@contextlib.contextmanager
def _plain(path: Path, threads: int, at_once: int) -> Iterator[Send]:
    session, gate = open_session(REFERENCE, path, threads), threading.Semaphore(at_once)

    def send(feeds: Arrays) -> Any:
        with gate:
            return session.run(None, feeds)

    yield send


def _per_second(host: Callable[..., contextlib.AbstractContextManager[Send]], *arguments: Any) -> float:
    requests = text.sentences(300, 4, 64)
    with host(*arguments) as send, ThreadPoolExecutor(CALLERS) as callers:
        list(callers.map(send, requests[:64]))
        start = time.perf_counter()
        for _ in callers.map(send, requests):
            pass
        return len(requests) / (time.perf_counter() - start)


def _batching_error(path: Path) -> float:
    requests, session = text.sentences(200, 4, 64), open_session(OURS, path)
    with _batcher_and_pool(path) as send, ThreadPoolExecutor(CALLERS) as callers:
        pairs = zip(callers.map(send, requests), requests, strict=True)
        return max(relative_difference({"y": got[0]}, {"y": session.run(None, feeds)[0]}) for got, feeds in pairs)


def throughput() -> None:
    """32 callers send MiniLM sentences of 4 to 64 tokens."""
    path, cores = text.MINILM.fetch(), open_session(OURS, text.MINILM.path).intra_op_threads
    plain = [(1, CALLERS), (1, cores), (cores, CALLERS), (cores, 1)]
    ours, *theirs = interleaved(_per_second, [(_batcher_and_pool, path), *((_plain, path, *use) for use in plain)], 5)
    threads, at_once = plain[theirs.index(max(theirs))]
    best = f"{threads} threads a run, {at_once} runs at once"
    row: list[str | float] = [ours, best, max(theirs), ours / max(theirs), f"{isolated(_batching_error, path):.1e}"]
    print_table("Batcher and pool", ["a second", "best use of ORT", "its rate", "ratio", "from unbatched"], [row])


def _latencies_ms(engine: str) -> list[float]:
    speaker, embedder = open_session(engine, speech.KOKORO.path), open_session(engine, text.MINILM.path)
    sentence, done, samples = speech.kokoro_inputs(speech.SENTENCE), threading.Event(), []

    def speak() -> None:
        while not done.is_set():
            speaker.run(None, sentence)

    job = threading.Thread(target=speak)
    job.start()
    for feeds in itertools.islice(itertools.cycle(text.sentences(100, 4, 64)), 420):
        time.sleep(0.02)
        start = time.perf_counter()
        embedder.run(None, feeds)
        samples.append((time.perf_counter() - start) * 1e3)
    done.set()
    job.join()
    return samples[20:]


def neighbour() -> None:
    """MiniLM's latency while Kokoro speaks in the same process, both with default threads."""
    speech.KOKORO.fetch()
    text.MINILM.fetch()
    samples = {engine: isolated(_latencies_ms, engine) for engine in BOTH}
    rows = ((engine, percentile(each, 0.5), percentile(each, 0.99)) for engine, each in samples.items())
    print_table("MiniLM beside Kokoro", ["engine", "median ms", "p99 ms"], rows)


def _pool_mib(path: Path, count: int) -> float:
    whimbrel, requests = engine_module(OURS), text.sentences(40, 4, 128)
    before = resident_mib()
    with whimbrel.InstancePool(path, _run, instances=count) as pool, ThreadPoolExecutor(count) as callers:
        for _ in callers.map(pool.run, requests):
            pass
        return resident_mib() - before


def instances() -> None:
    """The memory that a pool of MiniLM adds, with every instance in use."""
    one, four = (isolated(_pool_mib, text.MINILM.fetch(), count) for count in (1, 4))
    print_table("Instances of one model", ["one, MiB", "four, MiB", "ratio"], [[one, four, four / one]])
