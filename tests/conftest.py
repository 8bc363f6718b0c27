import os

# Set before any test imports the reference engine.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
