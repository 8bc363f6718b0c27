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


def violations_in(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return violations(root)


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("src/ops/a.cpp", "cpu/gemm/b.h", True),
        ("src/cpu/conv/a.cpp", "cpu/gemm/b.h", True),
        ("src/cpu/simd/a.cpp", "cpu/gemm/b.h", False),
        ("src/cpu/unlisted/a.cpp", "cpu/gemm/b.h", False),
        ("src/cpu/gemm/a.cpp", "ops/b.h", False),
        ("src/cpu/gemm/a.cpp", "../../ops/b.h", False),
        ("src/model/graph/a.cpp", "cpu/gemm/b.h", False),
        ("src/cli/a.cpp", "cpu/gemm/b.h", False),
        ("src/cli/a.cpp", "support/b.h", True),
        ("include/whimbrel/a.h", "support/b.h", False),
    ],
)
def test_a_folder_includes_only_those_before_it(tmp_path, file, header, allowed):
    headers = {"src/cpu/gemm/b.h": "", "src/ops/b.h": "", "src/support/b.h": ""}
    assert (not violations_in(tmp_path, headers | {file: f'#include "{header}"'})) == allowed


@pytest.mark.parametrize(
    ("files", "finding"),
    [
        ({"src/ops/a.h": '#include "ops/b.h"', "src/ops/b.h": "", "src/ops/b.cpp": '#include "ops/a.h"'}, "a circle"),
        (
            {
                "python/whimbrel/a.py": "import whimbrel.b",
                "python/whimbrel/b.py": "if TYPE_CHECKING: from whimbrel import a",
            },
            "a circle",
        ),
        ({"src/ops/math/a.h": "", "tests/ops/maths/test_a.py": ""}, "mirrors no folder"),
    ],
)
def test_circles_and_stray_test_folders_are_found(tmp_path, files, finding):
    (found,) = violations_in(tmp_path, files)
    assert finding in found
