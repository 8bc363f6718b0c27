"""Checks Whimbrel's outputs against ONNX Runtime's on the zoo, and times both and OpenVINO.

Each engine runs in its own process, and they take turns. A ratio above 1 means that Whimbrel is faster.
The exit status is 1 if Whimbrel or the reference fails, or if an output is out of tolerance.
"""

import argparse
import os
import sys
from pathlib import Path

from bench import chart, zoo
from bench.engines import ENGINES, OURS, REFERENCE
from bench.measure import measure
from bench.report import Table


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("rows", nargs="*", help="rows by name, model or glob, such as minilm/1x128 (default: all)")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    parser.add_argument("--engines", nargs="+", choices=list(ENGINES), default=[OURS, REFERENCE, "openvino"])
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument(
        "--seconds", type=float, default=6, help="time for a row at one thread count; 0 runs it once (default: 6)"
    )
    parser.add_argument(
        "--levels", nargs="+", choices=["portable", "avx2", "avx512"], default=[], help="also check at these CPU levels"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results as JSON")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="write the results as Markdown")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups, as PNG or SVG")
    return parser.parse_args()


def main() -> int:
    arguments = _parse_arguments()
    rows = zoo.select(arguments.rows)
    if arguments.list:
        print(*(row.name for row in rows), sep="\n")
        return 0
    for row in rows:
        for model in row.models:
            model.fetch()

    # The workers inherit this. NumPy's own idle threads would count towards every engine's memory and time.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    table, results = Table(arguments.engines), []
    print(table.header(), flush=True)
    for threads in arguments.threads:
        for row in rows:
            results.append(measure(row, threads, arguments.engines, arguments.levels, arguments.seconds))
            print(table.line(results[-1]), flush=True)
    print(f"\n{table.summary(results)}")
    if arguments.json:
        arguments.json.write_text(table.json(results))
    if arguments.markdown:
        arguments.markdown.write_text(table.markdown(results))
    if arguments.chart:
        chart.draw(results, arguments.chart)
    return 0 if all(result.passed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
