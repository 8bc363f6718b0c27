"""What limits scaling to many cores, measured on the machine at hand.

For each case it gives the serial share and the tasks of a plan for 64 threads, from `whimbrel bench --scaling`, and
what 64 real threads cost over one for each core. It then races ONNX Runtime at each thread count up to the cores, and
with as many concurrent callers as cores. The two sides of each ratio take turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import whimbrel
from bench import zoo
from bench.zoo import decoders
from bench.zoo.row import Arrays, Row

PLANNED_THREADS = 64
CONTEXT = 512
CORES = len(os.sched_getaffinity(0))
COMMAND = Path(__file__).parents[1] / "build/release/bin/whimbrel"
CASES = ["minilm/1x128", "resnet-50/1", "smollm2/32+64", "smollm2-q4/32+64"]
Work = Callable[[], object]


def feeds_of(row: Row) -> Arrays:
    """Those of the row's first run, or for a decoder those of one step after `CONTEXT` tokens."""
    if row.name.startswith("smollm2"):
        cache = decoders.empty_cache(decoders.SMOLLM_CACHE, 3, length=CONTEXT)
        step = decoders.smollm_inputs(np.array([[42]]), CONTEXT) | cache
        return {arg.name: step[arg.name] for arg in open_ours(row, 1).get_inputs()}
    return next(row.prepare()([lambda feeds: feeds]))


def open_ours(row: Row, threads: int) -> whimbrel.InferenceSession:
    options = whimbrel.SessionOptions(intra_op_num_threads=threads, private_thread_pool=True)
    return whimbrel.InferenceSession(row.models[0].fetch(), options)


def open_theirs(row: Row, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its workers would otherwise go on spinning through our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(row.models[0].fetch(), options)


def plan(row: Row, feeds: Arrays) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        arrays: dict[str, Any] = feeds
        np.savez(inputs := Path(folder) / "inputs.npz", **arrays)
        flags = f"--threads {PLANNED_THREADS} --seconds 5 --scaling --json".split()
        return json.loads(subprocess.check_output([COMMAND, "bench", row.models[0].fetch(), "--input", inputs, *flags]))


def time_ratio(first: Work, second: Work, seconds: float) -> float:
    """The first's median time over the second's."""
    times: tuple[list[float], list[float]] = ([], [])
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or not times[0]:
        for work, own in zip((first, second), times, strict=True):
            work()
            for _ in range(3):
                start = time.perf_counter()
                work()
                own.append(time.perf_counter() - start)
    return statistics.median(times[0]) / statistics.median(times[1])


def calling(session: Any, feeds: Arrays, callers: int = 1) -> Work:
    if callers == 1:
        return lambda: session.run(None, feeds)
    pool = ThreadPoolExecutor(callers)
    return lambda: list(pool.map(lambda _: session.run(None, feeds), range(2 * callers)))


def report(row: Row, seconds: float) -> None:
    feeds = feeds_of(row)
    scaling = plan(row, feeds)["scaling"]
    parallel = [node for node in scaling["nodes"] if node["tasks"]]
    by_time = np.repeat(
        [node["tasks"] / node["loops"] for node in parallel], [round(node["ms"] * 1000) for node in parallel]
    )
    many, few = (calling(open_ours(row, threads), feeds) for threads in (PLANNED_THREADS, CORES))
    print(row.models[0].name)
    print(f"  serial share at {PLANNED_THREADS} threads: {scaling['serial_share']:.2%}")
    print(f"  tasks in a loop, weighted by time: median {np.median(by_time):.0f}")
    print(f"  threads that took tasks: {scaling['threads_with_tasks']}")
    print(f"  time on {PLANNED_THREADS} threads over that on {CORES}: {time_ratio(many, few, seconds):.3f}")
    counts = sorted({2**power for power in range(CORES.bit_length())} | {CORES})
    for threads, callers in [*((count, 1) for count in counts), (CORES, CORES)]:
        theirs, ours = (calling(make(row, threads), feeds, callers) for make in (open_theirs, open_ours))
        print(f"  speed over ORT's, {threads} threads and {callers} callers: {time_ratio(theirs, ours, seconds):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=CASES, help="rows of the zoo that have one model")
    parser.add_argument("--seconds", type=float, default=3, help="for each ratio")
    arguments = parser.parse_args()
    for row in zoo.select(arguments.rows):
        if row.name in arguments.rows:
            report(row, arguments.seconds)


if __name__ == "__main__":
    main()
