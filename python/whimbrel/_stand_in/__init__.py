"""Makes `import onnxruntime` give Whimbrel.

This folder holds a package of that name, and its metadata. An entry on the import path, unlike a patch to
`sys.modules`, reaches child processes, and answers `importlib.util.find_spec` and `importlib.metadata`. The
metadata has the older form, as scikit-build-core leaves any dist-info folder out of a wheel.
"""

import importlib
import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from whimbrel._errors import RuntimeUnavailable

FOLDER = str(Path(__file__).parent)


def is_stand_in(module: object) -> bool:
    return hasattr(module, "__whimbrel_version__")


def export_path() -> None:
    """For the Python processes that this one starts."""
    inherited = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([FOLDER, *(entry for entry in inherited if entry != FOLDER)])


def install_as_onnxruntime() -> None:
    """From now on, `import onnxruntime` gives Whimbrel, in this process and in the Python processes that it starts."""
    imported = sys.modules.get("onnxruntime")
    if imported is not None and not is_stand_in(imported):
        raise RuntimeUnavailable(
            "ONNX Runtime has already been imported, and whatever imported it would keep it: "
            "call install_as_onnxruntime() before those imports, or start the program with `python -m whimbrel`"
        )
    path = [entry for entry in sys.path if entry != FOLDER]
    # Scripts take the first entry for their own folder, so it keeps its place unless it would win.
    path.insert(0 if PathFinder.find_spec("onnxruntime", path[:1]) else 1, FOLDER)
    sys.path[:] = path
    export_path()
    # Imported now, it stays in force whatever becomes of the path.
    importlib.import_module("onnxruntime")
