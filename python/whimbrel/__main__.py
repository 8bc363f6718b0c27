"""Runs a Python program with Whimbrel standing in for ONNX Runtime."""

import runpy
import sys
from pathlib import Path

from whimbrel import _command, install_as_onnxruntime

USAGE = """\
usage: python -m whimbrel SCRIPT [ARGUMENTS]      runs a script, in which `import onnxruntime` gives Whimbrel
       python -m whimbrel -m MODULE [ARGUMENTS]   does the same for a module
       python -m whimbrel check MODEL [OPTIONS]   compares the two engines on a model"""
MISUSED = 2


def main() -> int:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["check", *_]:
            _command.main()
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            install_as_onnxruntime()
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not Path(script).exists():
                print(f"whimbrel: there is no script {script!r}", file=sys.stderr)
                return MISUSED
            sys.argv = [script, *arguments]
            # `-m` has put the current folder where Python puts a script's own.
            if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
                sys.path[0] = str(Path(script).resolve().parent)
            install_as_onnxruntime()
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")
        case _:
            print(USAGE, file=sys.stderr)
            return MISUSED
    return 0


if __name__ == "__main__":
    sys.exit(main())
