from whimbrel import *  # noqa: F403
from whimbrel.capi.onnxruntime_pybind11_state import *  # noqa: F403
