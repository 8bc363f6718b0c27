"""Times each operator beside ONNX Runtime's, in every element type that it runs, and prints the worst ratios.

A ratio is Whimbrel's time over ONNX Runtime's, so below 1 Whimbrel is faster. Both run in this process, through Python,
and take turns. The exit status is 1 if Whimbrel fails on a case that ONNX Runtime runs.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

import whimbrel
from bench.operators import CASES
from bench.operators.case import Case
from bench.zoo.row import relative_difference

SHORTEST_MICROSECONDS = 20
"""Below this, the call itself is most of the time."""
TARGET = 1.5
TOLERANCES = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-3}


class Timing(NamedTuple):
    operator: str
    label: str
    dtype: str
    ours: float
    """Microseconds, as `theirs` is."""
    theirs: float
    agrees: bool

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    def __str__(self) -> str:
        name = f"{self.operator.rpartition('.')[2]}, {self.label}"
        remark = "" if self.agrees else "  results differ"
        return f"{name:52} {self.dtype:8} {self.ours:10.0f} {self.theirs:10.0f} {self.ratio:7.2f}{remark}"


def open_session(engine: Any, model: bytes, threads: int) -> Any:
    options = engine.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # ONNX Runtime's workers would otherwise go on spinning through our turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return engine.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def median_microseconds(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(times[0]) < 3:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e6 for own in times]


def agree(ours: Any, theirs: Any) -> bool:
    """Only a hint: random operators differ, and so do rounded integers and the order of ties."""
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if isinstance(theirs, np.ndarray) and theirs.dtype.kind == "f":
        return relative_difference({"": ours}, {"": theirs}) <= TOLERANCES[theirs.dtype.name]
    return bool(np.array_equal(ours, theirs))


def measure(case: Case, dtype: str, threads: int, seconds: float) -> Timing | None:
    """None if ONNX Runtime does not run the case in this type."""
    model, feeds = case.build(dtype)
    try:
        theirs = partial(open_session(onnxruntime, model, threads).run, None, feeds)
        expected = theirs()
    except Exception:
        return None
    ours = partial(open_session(whimbrel, model, threads).run, None, feeds)
    agrees = agree(ours(), expected)
    our_time, their_time = median_microseconds([ours, theirs], seconds)
    return Timing(case.operator, case.label, dtype, our_time, their_time, agrees)


def report(timings: list[Timing], worst: int) -> None:
    counted = [timing for timing in timings if max(timing.ours, timing.theirs) > SHORTEST_MICROSECONDS]
    counted.sort(key=lambda timing: -timing.ratio)
    print(f"{'case':52} {'type':8} {'ours, µs':>10} {'ORT, µs':>10} {'ratio':>7}")
    print(*counted[:worst], sep="\n")
    if counted:
        mean = statistics.geometric_mean(timing.ratio for timing in counted)
        over = [sum(timing.ratio > limit for timing in counted) for limit in (TARGET, 2 * TARGET)]
        print(f"\n{len(counted)} cases over {SHORTEST_MICROSECONDS} µs, on {whimbrel.cpu_level()} kernels: ", end="")
        print(f"geometric mean {mean:.2f}; {over[0]} over {TARGET}, and {over[1]} over {2 * TARGET}.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.operators", description=__doc__)
    parser.add_argument("operators", nargs="*", default=["*"], help="names without their domain, or globs")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.02, help="for each case (default: 0.02)")
    parser.add_argument("--worst", type=int, default=40, help="how many cases to print (default: 40)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every case as JSON")
    arguments = parser.parse_args()

    onnxruntime.set_default_logger_severity(4)
    timings: list[Timing] = []
    failures, without_peer = [], []
    for case in CASES:
        if not any(fnmatchcase(case.operator.rpartition(".")[2], pattern) for pattern in arguments.operators):
            continue
        before = len(timings)
        for dtype in case.types:
            try:
                if timing := measure(case, dtype, arguments.threads, arguments.seconds):
                    timings.append(timing)
            except whimbrel.Error as error:
                failures.append(f"{case.operator}, {case.label}, {dtype}: {error}")
        if len(timings) == before:
            without_peer.append(f"{case.operator} ({case.label})")

    report(timings, arguments.worst)
    if without_peer:
        print(f"Timed in no type: {', '.join(without_peer)}.")
    for failure in failures:
        print(f"FAILED {failure}")
    if arguments.json:
        arguments.json.write_text(json.dumps([timing._asdict() for timing in timings], indent=1) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
