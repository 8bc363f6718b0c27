"""Generating tokens, beside ONNX Runtime, llama.cpp and CTranslate2."""
