"""The `whimbrel` command of the installed package. It hands over to the native program, except for `check`."""

import os
import sys
from pathlib import Path


def main() -> None:
    if sys.argv[1:2] == ["check"]:
        from whimbrel._check.command import check

        sys.exit(check(sys.argv[2:]))
    os.execv(Path(__file__).with_name("bin") / "whimbrel", ["whimbrel", *sys.argv[1:]])
