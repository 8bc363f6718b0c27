"""Measures `whimbrel serve` under load, beside FastAPI with ONNX Runtime."""
