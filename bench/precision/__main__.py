"""Runs FP32 files at a lower precision, beside ONNX Runtime in FP32 and OpenVINO at its own default.

A ratio above 1 means that the engine is faster than ONNX Runtime. Cosines and labels are against ONNX Runtime's too.
"""

import argparse
import os
from collections.abc import Iterator

import numpy as np

from bench.engines import ENGINES, OURS, REFERENCE
from bench.measure import measure
from bench.precision.cases import CASES, Case


def agreement(case: Case, engine: str) -> Iterator[str]:
    batches = case.batches()
    runs = [ENGINES[name]().load(case.model.path, 0, case.row) for name in (engine, REFERENCE)]
    outputs = [[next(iter(run(feeds).values())) for feeds in batches] for run in runs]
    for answers in (case.vectors, case.labels):
        if answers is None:
            yield "-"
            continue
        a, b = (np.concatenate(list(map(answers, each, batches))).astype(np.float64) for each in outputs)
        if answers is case.labels:
            yield f"{(a == b).sum()} of {len(b)}"
        else:
            yield f"{((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min():.5f}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.precision", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(case.model.name for case in CASES)}")
    parser.add_argument("--precision", choices=["int8", "bf16"], default="int8")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--seconds", type=float, default=4, help="time for a model (default: 4; 0 only compares outputs)"
    )
    arguments = parser.parse_args()
    lowered = f"{OURS}-{arguments.precision}"
    engines = [lowered, OURS, "openvino-default"]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    print(
        "| model | least cosine | same label", *engines, "ms | load ms: ours / ORT | peak MiB: ours / ORT |", sep=" | "
    )
    print(f"|---|{'--:|' * 8}")
    for case in CASES:
        if arguments.models and case.model.name not in arguments.models:
            continue
        case.model.fetch()
        cells = [case.model.name, *agreement(case, lowered)]
        if arguments.seconds > 0:
            result = measure(case.row, arguments.threads, [*engines, REFERENCE], [], arguments.seconds)
            times = result.timings
            if lowered not in times or REFERENCE not in times:
                raise SystemExit(f"{case.model.name}: {result.failures}")
            ours, theirs = times[lowered], times[REFERENCE]
            cells += [f"{theirs.median_ms / times[name].median_ms:.2f}" if name in times else "-" for name in engines]
            cells += [f"{ours.median_ms:.1f}", f"{ours.load_ms:.0f} / {theirs.load_ms:.0f}"]
            cells += [f"{ours.peak_mib:.0f} / {theirs.peak_mib:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
