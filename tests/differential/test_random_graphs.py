"""Passes on, passes off and ONNX Runtime agree on random graphs. WHIMBREL_GRAPHS=FIRST:END chooses the seeds."""

import os
from functools import partial

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from differential.hard_graphs import EncoderGraph, ExactGraph, with_extremes, with_ties
from differential.random_graph import RandomGraph
from graphs import run, run_ort, session
from whimbrel._check.difference import scales

FIRST, END = map(int, os.environ.get("WHIMBREL_GRAPHS", "0:2000").split(":"))
BATCH = 500
TOLERANCE = 1e-4


def is_close(actual, expected):
    """By element. The graphs' values are of order 1, and a sum of them that cancels keeps their rounding errors."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        return actual == expected
    with np.errstate(invalid="ignore"):
        is_near = np.abs(actual.astype(np.float64) - expected) <= TOLERANCE * scales(expected, smallest=1)
    return np.where(np.isfinite(expected), is_near, (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def agree(actual, expected):
    return all(
        (a.dtype, a.shape) == (e.dtype, e.shape) and is_close(a, e).all() for a, e in zip(actual, expected, strict=True)
    )


def references(proto, feeds):
    """ONNX Runtime has faults too, so where it refuses a graph or differs, the standard's own evaluator decides."""
    for evaluate in (run_ort, lambda *_: ReferenceEvaluator(proto).run(None, feeds)):
        try:
            yield [np.asarray(output) for output in evaluate(proto, feeds)]
        except Exception:
            continue


def case_for(seed):
    return [RandomGraph, RandomGraph, RandomGraph, ExactGraph, EncoderGraph][seed % 5](seed)


def check(seed):
    case = case_for(seed)
    proto = case.model()
    optimised, plain = (partial(session(proto, optimize).run, None) for optimize in (True, False))
    usual = plain(case.feeds)
    assert agree(optimised(case.feeds), usual), "the passes change the result"
    assert any(agree(usual, expected) for expected in references(proto, case.feeds)), "no reference agrees"
    if isinstance(case, ExactGraph):
        return
    tied = with_ties(case)
    assert agree(optimised(tied), plain(tied)), "the passes change the result for zeros and ties"
    extreme, marked = with_extremes(case)
    for actual, expected, mark, unspoilt in zip(optimised(extreme), plain(extreme), plain(marked), usual, strict=True):
        is_independent = (expected == unspoilt) & (mark == unspoilt)
        assert is_close(actual, expected)[is_independent].all(), "the passes spread an extreme value"
    if isinstance(case, EncoderGraph):
        length = case.feeds["mask"].shape[1]
        for actual, expected in zip(run(proto, case.feeds, skip_padding=True), usual, strict=True):
            assert length in expected.shape[1:] or is_close(actual, expected).all(), "skipped padding is read"


@pytest.mark.parametrize("first", range(FIRST, END, BATCH))
def test_random_graphs_agree(first):
    failures = []
    for seed in range(first, min(first + BATCH, END)):
        try:
            check(seed)
        except Exception as error:
            failures.append((seed, str(error).splitlines()[0]))
    assert not failures, f"{failures}\n{onnx.printer.to_text(case_for(failures[0][0]).model())[-3000:]}"
