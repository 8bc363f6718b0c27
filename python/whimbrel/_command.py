"""The `whimbrel` command of the installed package: it hands over to the native program."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("bin") / "whimbrel", ["whimbrel", *sys.argv[1:]])
