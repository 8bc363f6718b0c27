"""Each fuzzing target survives its seeds and seeded changes of them. WHIMBREL_PRESET names the build."""

import os
import re
import subprocess

import pytest

from fuzz.seeds import TARGETS, write
from small_models import ROOT

PROGRAMS = ROOT / "build" / os.environ.get("WHIMBREL_PRESET", "release") / "tests" / "fuzz"
ROUNDS = {"array": 10_000, "config": 10_000, "request": 10_000, "tokenizer": 10_000, "model": 5_000, "run": 30_000}


@pytest.mark.parametrize("target", TARGETS)
def test_a_changed_input_is_taken_or_refused(tmp_path, target):
    write(tmp_path / "seeds", TARGETS[target]())
    command = [PROGRAMS / f"fuzz_{target}", tmp_path / "seeds", str(ROUNDS[target]), tmp_path / "input"]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, f"on {tmp_path / 'input'}:\n{result.stderr}"
    sound, seeds, accepted, changes = map(int, re.findall(r"\d+", result.stdout))
    assert sound >= 0.95 * seeds, "the seeds are stale"
    assert 0.01 * changes < accepted < 0.9 * changes, "the changes do not probe the edge of what is valid"
