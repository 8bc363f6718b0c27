"""The names that exist only because ONNX Runtime has them. docs/moving-from-onnxruntime.md says what each does here."""
