"""Where programs that were written for ONNX Runtime look for its exception classes."""

from whimbrel.capi import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
