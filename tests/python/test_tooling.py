"""The checks that guard the project must be able to fail."""

import numpy as np
import pytest

from bench.measure import Result
from bench.zoo.row import relative_difference
from scripts.check_layers import violations

REFERENCE = np.array([-100, 1], np.float32)


@pytest.mark.parametrize(
    ("ours", "expected"),
    [
        ({"y": REFERENCE}, 0),
        ({"y": np.array([-100, 2], np.float32)}, 0.01),
        ({"y": np.array([-100, np.nan], np.float32)}, np.inf),
        ({"y": REFERENCE[None]}, np.inf),
        ({"y": REFERENCE.astype(np.float64)}, np.inf),
        ({}, np.inf),
    ],
)
def test_the_benchmark_measures_differences_against_the_largest_magnitude(ours, expected):
    assert relative_difference(ours, {"y": REFERENCE}) == expected


def test_a_benchmark_row_fails_on_a_wrong_output_or_a_failure_of_ours():
    assert Result("row", 1, 1e-4, errors={"avx2": 1e-5}, failures={"openvino": "no"}).passed
    assert not Result("row", 1, 1e-4, errors={"avx2": 1e-5, "portable": 1e-3}).passed
    assert not Result("row", 1, 1e-4, failures={"whimbrel": "no"}).passed


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("src/ops/a.cpp", "cpu/b.h", True),
        ("src/cpu/a.cpp", "ops/b.h", False),
        ("src/cpu/a.cpp", "../ops/b.h", False),
        ("src/model/a.cpp", "cpu/b.h", False),
        ("src/cli/a.cpp", "cpu/b.h", False),
        ("include/whimbrel/a.h", "cpu/b.h", False),
    ],
)
def test_a_folder_includes_only_the_layers_before_it(tmp_path, file, header, allowed):
    for name, text in [("src/cpu/b.h", ""), ("src/ops/b.h", ""), (file, f'#include "{header}"')]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (not list(violations(tmp_path))) == allowed
