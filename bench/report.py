"""Results as a Markdown table and as JSON."""

import json
import math
import os
import platform
import re
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from bench import zoo
from bench.engines import OURS
from bench.measure import Result


def _cpu() -> str:
    names = re.findall(r"model name\s*:\s*(.*)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} logical CPUs"


def _speedups(results: Sequence[Result], *peers: str) -> dict[int, list[float]]:
    """Over the fastest of the peers in each row, by thread count."""
    by_threads: dict[int, list[float]] = {}
    for result in results:
        if result.in_means and (speedups := [speedup for peer in peers if (speedup := result.speedup(peer))]):
            by_threads.setdefault(result.threads, []).append(min(speedups))
    return by_threads


class Table:
    """A Markdown table whose lines can be printed as their results arrive."""

    def __init__(self, engines: Sequence[str]) -> None:
        self._engines = engines
        self._peers = [engine for engine in engines if engine != OURS and OURS in engines]
        self._titles = [
            "row".ljust(22),
            "threads",
            *(f"{engine} ms" for engine in engines),
            *(f"vs {peer}" for peer in self._peers),
            "peak MiB".rjust(7 * len(engines)),
            "difference",
        ]

    def header(self) -> str:
        rules = ["-" * len(self._titles[0]), *("-" * (len(title) - 1) + ":" for title in self._titles[1:])]
        return f"{self._join(self._titles)}\n{self._join(rules)}"

    def line(self, result: Result) -> str:
        timings = [result.timings.get(engine) for engine in self._engines]
        difference = f"{max(result.errors.values()):.1e}" if result.errors else "-"
        return self._join(
            [
                result.row.ljust(len(self._titles[0])),
                str(result.threads),
                *(f"{timing.median_ms:.2f}" if timing else "failed" for timing in timings),
                *(f"{speedup:.2f}x" if (speedup := result.speedup(peer)) else "-" for peer in self._peers),
                " / ".join(f"{timing.peak_mib:.0f}" if timing else "-" for timing in timings),
                difference if result.passed else f"{difference} FAILED",
            ]
        )

    def summary(self, results: Sequence[Result]) -> str:
        versions = {name: timing.version for result in results for name, timing in result.timings.items()}
        lines = [f"{_cpu()}; {', '.join(f'{name} {version}' for name, version in versions.items())}."]
        rivals = {peer: [peer] for peer in self._peers} | ({"the faster": self._peers} if self._peers[1:] else {})
        for family, patterns in zoo.FAMILIES.items():
            names = {row.name for row in zoo.select(patterns.split())}
            for rival, peers in rivals.items():
                for threads, speedups in _speedups([one for one in results if one.row in names], *peers).items():
                    lines.append(
                        f"Against {rival}, threads = {threads}, {len(speedups)} rows ({family}): "
                        f"geometric mean {statistics.geometric_mean(speedups):.2f}x, lowest {min(speedups):.2f}x."
                    )
        for build in dict.fromkeys(build for result in results for build in result.errors):
            worst = max(result.errors.get(build, 0.0) / result.tolerance for result in results)
            lines.append(
                f"The differences of {OURS} {build} from the reference use at most {worst:.0%} of a tolerance."
            )
        for result in results:
            lines += [
                f"{name} failed on {result.row}: {why.strip().splitlines()[-1]}"
                for name, why in result.failures.items()
            ]
        return "\n".join(f"- {line}" for line in dict.fromkeys(lines))

    def markdown(self, results: Sequence[Result]) -> str:
        return "\n".join([self.header(), *map(self.line, results), "", self.summary(results), ""])

    def json(self, results: Sequence[Result]) -> str:
        rows = [
            asdict(result)
            | {
                "errors": {build: error if math.isfinite(error) else None for build, error in result.errors.items()},
                "speedup": {peer: result.speedup(peer) for peer in self._peers},
                "passed": result.passed,
            }
            for result in results
        ]
        means = {
            peer: {threads: statistics.geometric_mean(values) for threads, values in _speedups(results, peer).items()}
            for peer in self._peers
        }
        return json.dumps({"cpu": _cpu(), "rows": rows, "geometric_mean_speedup": means}, indent=2) + "\n"

    def _join(self, cells: Sequence[str]) -> str:
        return f"| {' | '.join(cell.rjust(len(title)) for cell, title in zip(cells, self._titles, strict=True))} |"
