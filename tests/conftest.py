import os
from pathlib import Path

# Set before any test imports the reference engine.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# The programs that tests start import the package that was built here.
os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parents[1] / "build/release/python")
