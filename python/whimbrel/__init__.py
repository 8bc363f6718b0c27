"""Runs ONNX models, with the interface of ONNX Runtime's `InferenceSession`."""

from whimbrel import _native
from whimbrel._batching import MicroBatcher, TensorBatcher
from whimbrel._descriptions import ModelInfo, ModelMetadata, NodeArg, NodeEvent
from whimbrel._errors import (
    Cancelled,
    Closed,
    DeviceError,
    Error,
    IntegrityError,
    Internal,
    Interrupted,
    InvalidArgument,
    InvalidModel,
    LimitExceeded,
    OutOfMemory,
    ProviderUnavailable,
    QueueFull,
    RuntimeUnavailable,
    UnsupportedOperator,
)
from whimbrel._io import IoPolicy, probe_storage, resolve_io_policy, save_model
from whimbrel._kernels import CustomOperator, KernelCall, KernelNode
from whimbrel._native import Limits, PreparedGraph, cpu_level, pass_names, set_heap_trimming, to_chrome_trace
from whimbrel._native import available_providers as get_available_providers
from whimbrel._options import Allocator, ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from whimbrel._pool import FailureKind, InstanceContext, InstancePool, classify_failure
from whimbrel._quantization import dequantize, quantize
from whimbrel._session import InferenceSession, inspect_model, run_model

__version__: str = _native.version()
if _native.binding_version != __version__:
    raise RuntimeUnavailable(
        f"the Python binding was built for Whimbrel {_native.binding_version}, but the library is version {__version__}"
    )

__all__ = [
    "Allocator",
    "Cancelled",
    "Closed",
    "CustomOperator",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "IntegrityError",
    "Internal",
    "Interrupted",
    "InvalidArgument",
    "InvalidModel",
    "IoPolicy",
    "KernelCall",
    "KernelNode",
    "LimitExceeded",
    "Limits",
    "ModelInfo",
    "ModelMetadata",
    "NodeArg",
    "NodeEvent",
    "OutOfMemory",
    "PreparedGraph",
    "ProviderUnavailable",
    "QueueFull",
    "RunOptions",
    "RuntimeUnavailable",
    "SessionOptions",
    "UnsupportedOperator",
    "MicroBatcher",
    "TensorBatcher",
    "FailureKind",
    "InstanceContext",
    "InstancePool",
    "classify_failure",
    "cpu_level",
    "dequantize",
    "get_available_providers",
    "inspect_model",
    "pass_names",
    "probe_storage",
    "quantize",
    "resolve_io_policy",
    "run_model",
    "save_model",
    "set_heap_trimming",
    "to_chrome_trace",
]
