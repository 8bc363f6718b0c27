import os
from pathlib import Path

import pytest

from commands import output_of

BUILD = Path(__file__).resolve().parents[1] / "build/release"

# Set before any test imports the reference engine.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The programs that tests start import the package that was built here.
os.environ["PYTHONPATH"] = str(BUILD / "python")


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """The build, installed."""
    folder = tmp_path_factory.mktemp("installed")
    output_of("cmake", "--install", BUILD, "--prefix", folder)
    return folder
