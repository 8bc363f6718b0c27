"""Triton's load generator, unmodified."""

import csv
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

# Its own package needs glibc 2.38. This release of tritonclient is among the last to carry it, and runs on older ones.
CARRIER = "tritonclient==2.51.0"


@pytest.fixture(scope="module")
def program():
    folder = Path(sys.prefix) / "perf-analyzer"
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, CARRIER], check=True)
    return folder / "bin/perf_analyzer"


@pytest.mark.parametrize(
    "flags",
    [
        "-m FP32 --shape x:2,3",
        "-m batched --shape x:3 -b 2 --async --input-tensor-format json --output-tensor-format json",
        "-m add -x 1 --shape x:2,3 -i grpc",
        "-m batched --shape x:3 -i grpc --streaming --async",
    ],
)
def test_it_measures_a_model_and_reads_the_servers_statistics(program, server, tmp_path, flags):
    command = [
        program,
        *flags.split(),
        "-u",
        server.grpc if "grpc" in flags else server.http,
        "-f",
        tmp_path / "out.csv",
    ]
    command += ["--concurrency-range=4", "--measurement-interval=200", "--stability-percentage=999"]
    libraries = {"LD_LIBRARY_PATH": f"{sysconfig.get_path('purelib')}/nvidia/cuda_runtime/lib"}
    result = subprocess.run(command, env=os.environ | libraries, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Execution count" in result.stdout
    assert "WARNING" not in result.stdout + result.stderr
