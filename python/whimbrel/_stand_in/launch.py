"""Runs a program for `python -m whimbrel`, in an interpreter that has not imported Whimbrel.

The engine brings in the system's C++ library. Were that first, a package that needs its own environment's newer one
would fail. So the engine loads only when the program imports `onnxruntime`.
"""

import runpy
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

FOLDER = Path(__file__).parent


class StandInFinder:
    """Keeps the stand-in in force whatever becomes of the import path."""

    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> ModuleSpec | None:
        folders = {"onnxruntime": FOLDER, "whimbrel": FOLDER.parents[1]}
        return PathFinder.find_spec(name, [str(folders[name])]) if name in folders else None


def launch(arguments: list[str]) -> None:
    """`arguments` are a script and its own, or `-m`, a module and its own."""
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    # Python has put this file's folder where it puts a script's own.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = str(Path.cwd() if is_module else Path(sys.argv[0]).resolve().parent)
    if str(FOLDER) not in sys.path:
        sys.path.insert(1, str(FOLDER))
    sys.meta_path.insert(0, StandInFinder)
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(str(Path(sys.argv[0]).absolute()), run_name="__main__")


if __name__ == "__main__":
    launch(sys.argv[1:])
