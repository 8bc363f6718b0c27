"""ONNX Runtime's functions that concern the whole process."""

import ctypes
from pathlib import Path

from whimbrel import _native, _providers

INTERFACE_VERSION = "1.32.0"
"""The release of ONNX Runtime whose interface this follows. The stand-in's egg-info file must agree."""


def get_device() -> str:
    """Callers take "GPU" to mean that they may ask for the CUDA provider."""
    return "GPU" if "CUDAExecutionProvider" in _native.available_providers() else "CPU"


def get_all_providers() -> list[str]:
    """Every provider that Whimbrel has, whether or not it can be used here."""
    return list(_providers.ALL)


def get_version_string() -> str:
    """The version of ONNX Runtime whose interface this follows. `__version__` is Whimbrel's own."""
    return INTERFACE_VERSION


def get_build_info() -> str:
    return (
        f"Whimbrel {_native.version()} ({_native.cpu_level()}), with the interface of ONNX Runtime {INTERFACE_VERSION}"
    )


def set_default_logger_severity(severity: int, /) -> None:
    """Has no effect: the engine keeps no log."""


def set_default_logger_verbosity(verbosity: int, /) -> None:
    """Has no effect: the engine keeps no log."""


def disable_telemetry_events() -> None:
    """Has no effect: the engine has no telemetry."""


def enable_telemetry_events() -> None:
    """Has no effect: the engine has no telemetry."""


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """Has no effect: sessions share one pool anyway, and each session's options cap its share."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Opens the CUDA libraries in `directory`. The provider finds those that pip installed without being asked."""
    names = ["cudart", "cublasLt", "cublas", "nvrtc", "curand", "cufft"] * cuda + ["cudnn"] * cudnn
    for name in names if directory else []:
        for path in Path(str(directory)).glob(f"lib{name}.so.*"):
            ctypes.CDLL(str(path))
