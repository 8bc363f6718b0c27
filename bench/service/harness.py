"""Fresh processes, their memory, and sessions of either engine."""

import importlib
import multiprocessing
import os
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from bench.engines import OURS, REFERENCE
from bench.process import memory_mib

BOTH = (OURS, REFERENCE)
T = TypeVar("T")


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def interleaved(function: Callable[..., float], cases: Sequence[Sequence[Any]], rounds: int) -> list[float]:
    """The median for each list of arguments. They take turns, each time in a fresh process.

    The order is shuffled, so that no case always follows the same other one.
    """
    samples: list[list[float]] = [[] for _ in cases]
    for seed in range(rounds):
        for index in random.Random(seed).sample(range(len(cases)), len(cases)):
            samples[index].append(isolated(function, *cases[index]))
    return list(map(statistics.median, samples))


def engine_module(engine: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module(engine)


def open_session(engine: str, source: Path | bytes, threads: int = 0, **our_settings: Any) -> Any:
    module = engine_module(engine)
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    for name, value in our_settings.items() if engine == OURS else ():
        setattr(options, name, value)
    return module.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def resident_mib() -> float:
    return memory_mib("VmRSS")


def peak_mib() -> float:
    return memory_mib("VmHWM")


def percentile(samples: Sequence[float], share: float) -> float:
    return sorted(samples)[min(len(samples) - 1, int(share * len(samples)))]


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'|'.join(' --- ' for _ in columns)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:.2f}' for cell in row)} |", flush=True)
