"""`whimbrel check`: whether a model gives the same results here as on ONNX Runtime, and how fast."""
