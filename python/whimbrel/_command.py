"""The `whimbrel` command of the installed package. It hands over to the native program, except for `check`."""

import argparse
import os
import sys
from pathlib import Path

from whimbrel import _hub
from whimbrel._errors import Error


def with_hub_model(words: list[str]) -> list[str]:
    """Puts a folder in place of a hub name that follows `serve` or `embed`. The model is served under that name."""
    if len(words) < 2 or words[0] not in ("serve", "embed") or not _hub.is_hub_name(words[1]):
        return words
    parser = argparse.ArgumentParser("whimbrel", add_help=False, allow_abbrev=False)
    parser.add_argument("--onnx-file", default="")
    parser.add_argument("--name")
    given, _ = parser.parse_known_args(words[2:])
    naming = [f"--name={words[1]}"] if words[0] == "serve" and given.name is None else []
    return [words[0], str(_hub.download(words[1], given.onnx_file)), *naming, *words[2:]]


def main() -> None:
    if sys.argv[1:2] == ["check"]:
        from whimbrel._check.command import check

        sys.exit(check(sys.argv[2:]))
    try:
        words = with_hub_model(sys.argv[1:])
    except Error as error:
        sys.exit(f"whimbrel: {type(error).__name__}: {error}")
    os.execv(Path(__file__).with_name("bin") / "whimbrel", ["whimbrel", *words])
