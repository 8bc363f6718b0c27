"""Whimbrel, standing in for ONNX Runtime. `whimbrel.install_as_onnxruntime()` puts this on the import path."""

import sys

import whimbrel
from whimbrel import *  # noqa: F403
from whimbrel._ort.runtime import INTERFACE_VERSION

from . import capi as capi
from ._tools import ToolRefusal

__version__ = INTERFACE_VERSION
__whimbrel_version__ = whimbrel.__version__

sys.meta_path.append(ToolRefusal())
