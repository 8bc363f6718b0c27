"""Passes on, passes off and ONNX Runtime agree on random graphs. WHIMBREL_GRAPHS=FIRST:END chooses the seeds."""

import os

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from differential.random_graph import RandomGraph
from graphs import run, run_ort

FIRST, END = map(int, os.environ.get("WHIMBREL_GRAPHS", "0:2000").split(":"))
BATCH = 500
TOLERANCE = 1e-4


def agree(actual, expected):
    """The graphs' values are of order 1, and a sum of them that cancels keeps their rounding errors."""
    return all(
        (a.dtype, a.shape) == (e.dtype, e.shape) and np.all(np.abs(a - e) <= TOLERANCE * np.abs(e).max(initial=1))
        for a, e in zip(actual, expected, strict=True)
    )


def references(proto, feeds):
    """ONNX Runtime has faults too, so where it refuses a graph or differs, the standard's own evaluator decides."""
    for evaluate in (run_ort, lambda *_: ReferenceEvaluator(proto).run(None, feeds)):
        try:
            yield [np.asarray(output) for output in evaluate(proto, feeds)]
        except Exception:
            continue


def check(seed):
    case = RandomGraph(seed)
    proto, feeds = case.model(), case.feeds
    plain = run(proto, feeds, optimize=False)
    assert agree(run(proto, feeds), plain), "the passes change the result"
    assert any(agree(plain, expected) for expected in references(proto, feeds)), "no reference agrees"


@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_random_graphs_agree(first):
    failures = []
    for seed in range(first, min(first + BATCH, END)):
        try:
            check(seed)
        except Exception as error:
            failures.append((seed, str(error).splitlines()[0]))
    assert not failures, f"{failures}\n{onnx.printer.to_text(RandomGraph(failures[0][0]).model())[-3000:]}"
