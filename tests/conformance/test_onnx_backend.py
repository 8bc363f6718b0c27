"""The standard's own cases through `whimbrel.backend`. Pick some with, for example, `-k "softmax and not expanded"`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.runner import Runner

from conformance.cases import load_cases
from whimbrel import RunOptions, backend

CASES = load_cases()
LINES = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
KNOWN_FAILURES = dict(line.split(maxsplit=1) for line in LINES if line.strip() and not line.startswith("#"))


def assert_matches(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for item, expected_item in zip(actual, expected, strict=True):
            assert_matches(item, expected_item, case)
    else:
        assert isinstance(actual, np.ndarray)
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], case.rtol, case.atol)


def as_parameter(case):
    reason = KNOWN_FAILURES.get(case.name)
    return pytest.param(case, id=case.name, marks=[pytest.mark.xfail(reason=reason, strict=True)] if reason else [])


@pytest.mark.parametrize("case", [as_parameter(case) for case in CASES])
def test_passes(case):
    prepared = backend.prepare(onnx.load_from_string(case.model))
    assert case.data_sets
    for inputs, expected in case.data_sets:
        # Without a seed, a Bernoulli case that is known to fail would now and then pass.
        assert_matches(list(prepared.run(inputs, RunOptions(seed=1))), expected, case)


def test_every_known_failure_names_a_case():
    assert set(KNOWN_FAILURES) <= {case.name for case in CASES}
