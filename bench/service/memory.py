"""Whether resident memory stays flat."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.service.harness import BOTH, engine_module, isolated, open_session, print_table, resident_mib
from bench.zoo import text

WARM_UP_SECONDS = 60


def _growth_mib(engine: str, path: Path, count: int) -> float:
    engine_module(engine)
    feeds = text.tokens(1, 64)
    before = resident_mib()
    for _ in range(count):
        open_session(engine, path).run(None, feeds)
    return resident_mib() - before


def cycles() -> None:
    """What stays resident after MiniLM has been loaded, run and released 50 times."""
    rows = ((engine, isolated(_growth_mib, engine, text.MINILM.fetch(), 50)) for engine in BOTH)
    print_table("50 load, run and close cycles", ["engine", "MiB above the start"], rows)


def _soak(engine: str, path: Path, seconds: float) -> list[tuple[float, float]]:
    session, random = open_session(engine, path, threads=1), np.random.default_rng(0)
    samples, start = [], time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        feeds = text.tokens(int(random.integers(1, 3)), int(random.integers(4, 129)))
        caller = threading.Thread(target=session.run, args=(None, feeds))
        caller.start()
        caller.join()
        samples.append((elapsed, resident_mib()))
    return samples


def soak(seconds: float = 600, plot: Path = Path("build/soak.png")) -> None:
    """MiniLM on random shapes, each from a new thread, with both engines at once."""
    from matplotlib.figure import Figure

    path = text.MINILM.fetch()
    with ThreadPoolExecutor(len(BOTH)) as pool:
        curves = list(pool.map(lambda engine: np.array(isolated(_soak, engine, path, seconds)), BOTH))

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots()
    rows: list[list[str | float]] = []
    for engine, curve in zip(BOTH, curves, strict=True):
        axes.plot(curve[:, 0] / 60, curve[:, 1], label=engine)
        warm = curve[curve[:, 0] <= WARM_UP_SECONDS, 1].max()
        rows.append([engine, str(len(curve)), warm, curve[:, 1].max(), 100 * (curve[:, 1].max() / warm - 1)])
    axes.set(xlabel="minutes", ylabel="resident MiB", ylim=(0, 1.2 * max(curve[:, 1].max() for curve in curves)))
    axes.legend(loc="lower right")
    figure.savefig(plot)
    print_table(f"Soak, plotted in {plot}", ["engine", "runs", "most MiB in minute 1", "most MiB", "growth %"], rows)
