"""Runs ONNX models, with the interface of ONNX Runtime's `InferenceSession`."""

from whimbrel import _native
from whimbrel import capi as capi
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
from whimbrel._native import (
    Limits,
    PreparedGraph,
    cpu_level,
    onnxruntime_library,
    pass_names,
    set_heap_trimming,
    to_chrome_trace,
)
from whimbrel._native import available_providers as get_available_providers
from whimbrel._options import Allocator, GraphOptimizationLevel, RunOptions, SessionOptions
from whimbrel._ort.binding import IOBinding
from whimbrel._ort.runtime import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
)
from whimbrel._ort.seeding import set_seed
from whimbrel._ort.settings import ExecutionMode, ExecutionOrder
from whimbrel._ort.value import OrtValue
from whimbrel._pool import FailureKind, InstanceContext, InstancePool, classify_failure
from whimbrel._quantization import dequantize, quantize
from whimbrel._session import InferenceSession, inspect_model, run_model
from whimbrel._stand_in import install_as_onnxruntime
from whimbrel._text import Embedder, Encoding, Reranker, Tokenizer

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
    "Embedder",
    "Encoding",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "FailureKind",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InstanceContext",
    "InstancePool",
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
    "MicroBatcher",
    "ModelInfo",
    "ModelMetadata",
    "NodeArg",
    "NodeEvent",
    "OrtValue",
    "OutOfMemory",
    "PreparedGraph",
    "ProviderUnavailable",
    "QueueFull",
    "Reranker",
    "RunOptions",
    "RuntimeUnavailable",
    "SessionOptions",
    "TensorBatcher",
    "Tokenizer",
    "UnsupportedOperator",
    "classify_failure",
    "cpu_level",
    "dequantize",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "inspect_model",
    "install_as_onnxruntime",
    "onnxruntime_library",
    "pass_names",
    "preload_dlls",
    "probe_storage",
    "quantize",
    "resolve_io_policy",
    "run_model",
    "save_model",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_heap_trimming",
    "set_seed",
    "to_chrome_trace",
]
