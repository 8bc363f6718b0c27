"""Checks and times the wide set beside ONNX Runtime and OpenVINO, and names each row's slowest operators.

A ratio above 1 means that Whimbrel is faster. The exit status is 1 if an export or a run fails, or an output is wrong.
"""

import argparse
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import whimbrel
from bench import wide, zoo
from bench.engines import ENGINES, OURS, REFERENCE
from bench.measure import Result, measure
from bench.report import Table
from bench.zoo.row import Row


def slowest_operators(row: Row) -> str:
    session = whimbrel.InferenceSession(row.models[0].path, whimbrel.SessionOptions(intra_op_num_threads=1))
    feeds = next(row.prepare()([lambda feeds: feeds]))
    session.run(None, feeds)
    events: list[whimbrel.NodeEvent] = []
    session.run(None, feeds, whimbrel.RunOptions(events=events))
    times: dict[str, int] = defaultdict(int)
    for event in events:
        if event.owner_index < 0:
            times[event.op_type.rpartition(".")[2]] += event.duration_ns
    slowest = sorted(times, key=lambda name: -times[name])[:4]
    return ", ".join(f"{name} {times[name] / sum(times.values()):.0%}" for name in slowest)


def summary(rows: list[Row], results: list[Result], peers: list[str]) -> Iterator[str]:
    by_name = {result.row: result for result in results}
    for title, is_held_out in (("tuned on", False), ("held out", True)):
        counted = [by_name[row.name] for row in rows if row.held_out == is_held_out and not row.is_mostly_padding]
        for peer in peers:
            if ratios := [ratio for result in counted if (ratio := result.speedup(peer))]:
                mean, behind = statistics.geometric_mean(ratios), sum(ratio < 0.97 for ratio in ratios)
                figures = f"mean {mean:.2f}x, lowest {min(ratios):.2f}x, {behind} behind"
                yield f"{len(ratios)} rows {title}, against {peer}: {figures}"
    for row in rows:
        pair = [by_name.get(name) for name in (row.name, row.name.replace("/padded", "/full"))]
        # The reference does the same work on both, so ratios to it cancel the drift of the machine between the rows.
        speedups = [speedup for result in pair if result and (speedup := result.speedup(REFERENCE))]
        if row.is_mostly_padding and len(speedups) == 2:
            yield f"{row.name} takes {speedups[1] / speedups[0]:.2f} of a full batch's time"
    for result in results:
        yield from (
            f"{name} failed on {result.row}: {why.strip().splitlines()[-1]}" for name, why in result.failures.items()
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.wide", description=__doc__)
    parser.add_argument("rows", nargs="*", help="rows by name, model or glob (default: all that are not held out)")
    parser.add_argument("--held-out", action="store_true", help="also run the rows that nothing may be tuned on")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=[OURS, REFERENCE, "openvino"])
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--seconds", type=float, default=2, help="time for a row at one thread count (default: 2)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results as JSON")
    arguments = parser.parse_args()
    rows = [row for row in zoo.select(arguments.rows, wide.ROWS) if arguments.held_out or not row.held_out]
    for row in rows:
        row.models[0].fetch()

    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    table, results = Table(arguments.engines), []
    for threads in arguments.threads:
        print(f"\n{table.header()}", flush=True)
        for row in rows:
            results.append(result := measure(row, threads, arguments.engines, [], arguments.seconds))
            print(table.line(result), slowest_operators(row) if OURS in result.timings else "", flush=True)
        peers = [engine for engine in arguments.engines if engine != OURS]
        print("", *(f"- {line}" for line in summary(rows, results[-len(rows) :], peers)), sep="\n")
    if arguments.json:
        arguments.json.write_text(table.json(results))
    return 0 if all(result.passed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
