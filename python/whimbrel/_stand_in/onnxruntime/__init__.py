"""Whimbrel, standing in for ONNX Runtime. `whimbrel.install_as_onnxruntime()` puts this on the import path."""

import importlib
import importlib.util
import sys
from pathlib import Path

if importlib.util.find_spec("whimbrel") is None:
    # A child process of another environment has inherited the path. It gets that environment's own package.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parents[1]]
    del sys.modules[__name__]
    sys.modules[__name__] = importlib.import_module(__name__)
else:
    import whimbrel
    from whimbrel import *  # noqa: F403
    from whimbrel._ort.runtime import INTERFACE_VERSION

    from . import capi as capi
    from ._tools import ToolRefusal

    __version__ = INTERFACE_VERSION
    __whimbrel_version__ = whimbrel.__version__

    sys.meta_path.append(ToolRefusal())
