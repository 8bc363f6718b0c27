"""Runs a Python program with Whimbrel standing in for ONNX Runtime."""

import os
import sys
from pathlib import Path

from whimbrel import _command
from whimbrel._stand_in import FOLDER, export_path

USAGE = """\
usage: python -m whimbrel SCRIPT [ARGUMENTS]      runs a script, in which `import onnxruntime` gives Whimbrel
       python -m whimbrel -m MODULE [ARGUMENTS]   does the same for a module
       python -m whimbrel check MODEL [OPTIONS]   compares the two engines on a model"""
MISUSED = 2


def _launch() -> None:
    """Starts the interpreter anew, with its own options, on `launch.py`."""
    export_path()
    # What comes before the arguments ends in "-m whimbrel", where the m may be joined to either neighbour.
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    flags = (options.pop() if last == "whimbrel" else last.removesuffix("whimbrel")).removesuffix("m")
    options += [flags] if flags != "-" else []
    os.execv(sys.executable, [sys.executable, *options, str(Path(FOLDER) / "launch.py"), *sys.argv[1:]])


def main() -> int:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["check", *_]:
            _command.main()
        case ["-m", _, *_]:
            _launch()
        case [script, *_] if not script.startswith("-"):
            if not Path(script).exists():
                print(f"whimbrel: there is no script {script!r}", file=sys.stderr)
                return MISUSED
            _launch()
        case _:
            print(USAGE, file=sys.stderr)
            return MISUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
