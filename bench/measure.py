"""Checks and times the engines on one row at one thread count."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

from bench.engines import EXACT_REFERENCE, OURS, REFERENCE
from bench.worker import Worker, WorkerError
from bench.zoo.row import Row

MINIMUM_ROUNDS = 3
# An engine's turn is long enough to refill the caches, and short enough that all engines meet the same machine noise.
LONGEST_TURN_SECONDS = 0.25


@dataclass(frozen=True)
class Timing:
    version: str
    median_ms: float
    load_ms: float
    peak_mib: float


@dataclass
class Result:
    row: str
    threads: int
    tolerance: float
    timings: dict[str, Timing] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    """Whimbrel's distance from the reference, by the version and CPU level that really ran."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why an engine could not run the row."""
    in_means: bool = True

    @property
    def passed(self) -> bool:
        broken = any(name.startswith((OURS, REFERENCE)) for name in self.failures)
        return not broken and all(error <= self.tolerance for error in self.errors.values())

    def speedup(self, peer: str) -> float | None:
        """The peer's time over Whimbrel's."""
        if OURS in self.timings and peer in self.timings:
            return self.timings[peer].median_ms / self.timings[OURS].median_ms
        return None


def _interleave(workers: dict[str, Worker], budget: float, minimum_rounds: int, failures: dict[str, str]) -> None:
    """Gives each worker the same steps in turn. One that fails moves from `workers` to `failures`."""
    turn = min(LONGEST_TURN_SECONDS, budget / (10 * max(len(workers), 1))) or LONGEST_TURN_SECONDS
    deadline, rounds, count = time.monotonic() + budget, 0, 1
    while workers:
        slowest = 1e-6
        for name, worker in list(workers.items()):
            try:
                slowest = max(slowest, worker.advance(count))
            except WorkerError as error:
                failures[name] = str(error)
                del workers[name]
        rounds, count = rounds + 1, max(1, round(turn / slowest))
        if rounds >= minimum_rounds and time.monotonic() >= deadline and all(w.complete for w in workers.values()):
            return


def _error(row: Row, ours: Worker, reference: Worker) -> float:
    pairs = zip_longest(ours.outputs(), reference.outputs())
    return max(float("inf") if a is None or b is None else row.error(a, b) for a, b in pairs)


def measure(row: Row, threads: int, engines: Sequence[str], levels: Sequence[str], budget: float) -> Result:
    """Times `engines` for about `budget` seconds in all, and checks Whimbrel as it stands and at each of `levels`."""
    result = Result(
        row.name, threads, row.tolerance, in_means=not (row.skips_padding or row.is_mostly_padding or row.held_out)
    )
    with tempfile.TemporaryDirectory(prefix="whimbrel-bench-") as scratch, ExitStack() as stack:

        def start(name: str, engine: str, level: str | None = None) -> dict[str, Worker]:
            try:
                worker = Worker(engine, row.name, threads, Path(scratch) / name, level)
            except WorkerError as error:
                result.failures[name] = str(error)
                return {}
            return {name: stack.enter_context(closing(worker))}

        timed = {name: worker for engine in engines for name, worker in start(engine, engine).items()}
        _interleave(timed, budget, MINIMUM_ROUNDS if budget else 1, result.failures)
        for name, worker in timed.items():
            result.timings[name] = Timing(
                worker.version, worker.median_seconds() * 1e3, worker.load_seconds * 1e3, worker.peak_mib()
            )

        reference = timed.get(REFERENCE)
        if reference and row.sums_integers:
            exact = timed if EXACT_REFERENCE in timed else start(EXACT_REFERENCE, EXACT_REFERENCE)
            _interleave(exact, 0, 1, result.failures)
            reference = exact.get(EXACT_REFERENCE)
        if reference:
            checked = {OURS: timed[OURS]} if OURS in timed else {}
            capped = {n: w for level in levels for n, w in start(f"{OURS} at {level}", OURS, level).items()}
            _interleave(capped, 0, 1, result.failures)
            for worker in (checked | capped).values():
                error = _error(row, worker, reference)
                result.errors[worker.version] = max(error, result.errors.get(worker.version, 0.0))
    return result
