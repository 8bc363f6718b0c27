"""How long a run takes to notice that it has been cancelled."""

import contextlib
import threading
import time
from pathlib import Path

import numpy as np

from bench.engines import OURS
from bench.service.harness import BOTH, engine_module, isolated, open_session, percentile, print_table
from bench.zoo import text


def _latencies_ms(engine: str, path: Path, count: int) -> list[float]:
    session, feeds = open_session(engine, path), text.tokens(8, 512)
    session.run(None, feeds)

    def cancelled_after(delay: float) -> float:
        options, asked = engine_module(engine).RunOptions(), []

        def cancel() -> None:
            asked.append(time.perf_counter())
            options.terminate = True

        threading.Timer(delay, cancel).start()
        with contextlib.suppress(Exception):
            session.run(None, feeds, options)
            raise SystemExit("the run ended before it was cancelled")
        return (time.perf_counter() - asked[0]) * 1e3

    # All layers are alike, so the first one has every kernel.
    return [cancelled_after(delay) for delay in np.random.default_rng(0).uniform(0.005, 0.45, count)]


def cancel() -> None:
    """From setting `terminate` to the return of a BERT-base run at 8x512."""

    def row(engine: str) -> list[str | float]:
        samples = isolated(_latencies_ms, engine, text.BERT.fetch(), 200 if engine == OURS else 50)
        return [engine, str(len(samples)), percentile(samples, 0.5), percentile(samples, 0.99)]

    print_table("Cancel to return", ["engine", "samples", "median ms", "p99 ms"], map(row, BOTH))
