"""How near whole models come to the machine's limits, and how they scale with threads.

A model on one thread, the same on all threads, and a loop that measures the limit take turns in one process.
"""

import argparse
import ctypes
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import whimbrel
from bench import zoo
from bench.zoo.row import Arrays, Row, Run

COMPUTE_BOUND = ["minilm/1x128", "minilm/32x128", "bert-base", "vit-b16", "resnet-50/8", "whisper-encoder"]
DECODING = "smollm2/512+32"
THREADS = len(os.sched_getaffinity(0))
Speed = Callable[[], float]
"""Does some work, and returns operations or bytes a second."""


def _speed_of(work: Callable[[], float]) -> Speed:
    def speed() -> float:
        start = time.perf_counter()
        return work() / (time.perf_counter() - start)

    return speed


def _on_all_threads(work: Callable[[int], float]) -> Speed:
    pool = ThreadPoolExecutor(THREADS)
    return _speed_of(lambda: sum(pool.map(work, range(THREADS))))


def _open(row: Row, threads: int, options: whimbrel.RunOptions) -> Run:
    session = whimbrel.InferenceSession(row.models[0].fetch(), whimbrel.SessionOptions(intra_op_num_threads=threads))
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds, options), strict=True))


def _arithmetic(row: Row, threads: int) -> Speed:
    """Convolutions count the arithmetic of the direct method."""
    options = whimbrel.RunOptions(events=[])
    workload, run = row.prepare(), _open(row, threads, options)
    list(workload([run]))
    flops, options.events = sum(event.flops for event in options.events or []), None

    def work() -> float:
        list(workload([run]))
        return flops

    return _speed_of(work)


def _streaming(row: Row, threads: int) -> Speed:
    """Bytes of weights a second, in the steps after the prompt. Each float32 weight serves two operations."""
    options = whimbrel.RunOptions()
    workload, run = row.prepare(), _open(row, threads, options)

    def speeds() -> Iterator[float]:
        while True:
            steps: Iterator[Arrays] = workload([run])
            next(steps)
            options.events = []
            next(steps)
            size, options.events = sum(2 * event.flops for event in options.events if "MatMul" in event.op_type), None
            start = time.perf_counter()
            for _ in steps:
                yield size / (time.perf_counter() - start)
                start = time.perf_counter()

    return speeds().__next__


def _report(name: str, unit: str, speeds: Sequence[Speed], seconds: float) -> None:
    """`speeds` are the model's and the limit's on one thread, and then on all."""
    rounds: list[list[float]] = []
    deadline = time.monotonic() + seconds
    while len(rounds) < 5 or time.monotonic() < deadline:
        rounds.append([speed() for speed in speeds])

    def ratio(first: int, second: int) -> float:
        return statistics.median(one[first] / one[second] for one in rounds)

    limit = statistics.median(one[1] for one in rounds) / 1e9
    cells = [
        f"{limit:.0f} {unit}",
        f"{ratio(0, 1):.0%}",
        f"{ratio(2, 3):.0%}",
        f"{ratio(2, 0):.2f}",
        f"{ratio(3, 1):.2f}",
    ]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.limits", description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="time for a row (default: 6)")
    seconds = parser.parse_args().seconds
    machine = ctypes.CDLL(str(Path(__file__).parents[1] / "build/release/bench/native/libmachine.so"))
    machine.multiply_add.restype = ctypes.c_int64
    memory = np.ones((THREADS, 1 << 25), np.uint64)

    def multiply(_thread: int = 0) -> float:
        return float(machine.multiply_add(ctypes.c_int64(10_000_000)))

    def read(thread: int = 0) -> float:
        machine.read_memory(ctypes.c_void_p(memory[thread].ctypes.data), ctypes.c_int64(memory[thread].size))
        return float(memory[thread].nbytes)

    print(f"| row | a core's limit | share, 1 thread | share, {THREADS} | {THREADS} threads over 1 | the limit's own |")
    print("|---|--:|--:|--:|--:|--:|")
    for rows, unit, model, limit in [
        (COMPUTE_BOUND, "GFLOP/s", _arithmetic, multiply),
        ([DECODING], "GB/s", _streaming, read),
    ]:
        for row in zoo.select(rows):
            speeds = [model(row, 1), _speed_of(limit), model(row, THREADS), _on_all_threads(limit)]
            _report(row.name, unit, speeds, seconds)


if __name__ == "__main__":
    main()
