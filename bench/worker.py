"""One engine working on one row, in a process of its own."""

import multiprocessing
import os
import pickle
import signal
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench import wide, zoo
from bench.engines import ENGINES
from bench.precision import cases
from bench.process import memory_mib
from bench.zoo.row import Arrays


class WorkerError(Exception):
    """The engine failed or its process died."""


def _serve(parent: Connection, engine_name: str, row_name: str, threads: int, folder: Path, level: str | None) -> None:
    """Answers each count from the parent with that many steps of the workload, which starts over when it ends."""
    # Should the parent die, the kernel hangs up a stopped process only if it has a group of its own.
    os.setpgrp()
    if level:
        os.environ["WHIMBREL_CPU"] = level
    try:
        row = next(row for row in (*zoo.ROWS, *wide.ROWS, *cases.ROWS) if row.name == row_name)
        engine, workload = ENGINES[engine_name](), row.prepare()
        start = time.perf_counter()
        sessions = [engine.load(model.path, threads, row) for model in row.models]
        parent.send((engine.version, time.perf_counter() - start))

        def steps() -> Iterator[tuple[int, float]]:
            first_pass = True
            while True:
                index, start = 0, time.perf_counter()
                for outputs in workload(sessions):
                    seconds = time.perf_counter() - start
                    if first_pass:
                        with (folder / f"{index:06}").open("wb") as file:
                            pickle.dump(outputs, file, protocol=5)
                    del outputs
                    yield index, seconds
                    index, start = index + 1, time.perf_counter()
                first_pass = False

        stream = steps()
        while True:
            parent.send([next(stream) for _ in range(parent.recv())])
    except Exception as error:
        parent.send(WorkerError(f"{type(error).__name__}: {error}"))


class Worker:
    """The parent's handle. The process is stopped between requests, so an idle engine's threads cannot spin."""

    def __init__(self, engine: str, row: str, threads: int, folder: Path, level: str | None = None) -> None:
        folder.mkdir()
        self._folder = folder
        self._samples: dict[int, list[float]] = defaultdict(list)
        context = multiprocessing.get_context("spawn")
        self._pipe, child = context.Pipe()
        self._process = context.Process(target=_serve, args=(child, engine, row, threads, folder, level), daemon=True)
        self._process.start()
        child.close()
        assert self._process.pid is not None
        self._pid = self._process.pid
        try:
            self.version, self.load_seconds = self._receive()
            self._request(1)  # The first call warms the engine up, and is not counted.
        except BaseException:
            self.close()
            raise

    def advance(self, count: int) -> float:
        """Times the next steps, and returns their mean."""
        timings = self._request(count)
        for index, seconds in timings:
            self._samples[index].append(seconds)
        return statistics.fmean(seconds for _, seconds in timings)

    @property
    def complete(self) -> bool:
        """Whether every step has been timed. Step 0 is timed only once the workload has started over."""
        return 0 in self._samples

    def median_seconds(self) -> float:
        """The time of the whole workload: the sum of each step's median."""
        return sum(map(statistics.median, self._samples.values()))

    def peak_mib(self) -> float:
        return memory_mib("VmHWM", self._pid)

    def outputs(self) -> Iterator[Arrays]:
        """What each step of the first pass gave."""
        return (pickle.loads(file.read_bytes()) for file in sorted(self._folder.iterdir()))

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _request(self, count: int) -> list[tuple[int, float]]:
        os.kill(self._pid, signal.SIGCONT)
        self._pipe.send(count)
        timings: list[tuple[int, float]] = self._receive()
        os.kill(self._pid, signal.SIGSTOP)
        return timings

    def _receive(self) -> Any:
        try:
            reply = self._pipe.recv()
        except EOFError:
            self._process.join()
            raise WorkerError(f"the process ended with status {self._process.exitcode}") from None
        if isinstance(reply, WorkerError):
            raise reply
        return reply
