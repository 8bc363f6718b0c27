import re
import subprocess

import pytest

from onnxruntime_api.programs import PROGRAMS, REAL, STAND_IN, needs_stand_in, write_files

pytestmark = needs_stand_in


@pytest.mark.parametrize(("library", "name"), [(STAND_IN, "Whimbrel"), (REAL, "ONNX Runtime")], ids=["ours", "real"])
def test_the_conformance_program_passes(library, name, tmp_path):
    write_files(tmp_path)
    done = subprocess.run(
        [PROGRAMS / "conformance", library], cwd=tmp_path, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.fullmatch(rf"{name}: \d+ checks, 0 failed\n", done.stdout)
