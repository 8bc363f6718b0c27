"""Prints each measurement as a Markdown table, beside ONNX Runtime where that can do the same."""

import argparse
from collections.abc import Callable

from bench.service import cancelling, hosting, loading, memory, operators, overheads

MEASUREMENTS: list[Callable[[], None]] = [
    loading.load,
    loading.int8,
    loading.metadata,
    loading.io,
    memory.cycles,
    cancelling.cancel,
    operators.operators,
    overheads.nodes,
    hosting.scheduling,
    hosting.throughput,
    hosting.neighbour,
    hosting.instances,
    memory.soak,
]


def main() -> None:
    by_name = {measure.__name__: measure for measure in MEASUREMENTS}
    listing = "\n".join(f"  {name:<12}{measure.__doc__}" for name, measure in by_name.items())
    parser = argparse.ArgumentParser(
        "python -m bench.service", description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="the measurements to take (default: all)")
    names = parser.parse_args().names or list(by_name)
    if unknown := [name for name in names if name not in by_name]:
        parser.error(f"there is no measurement named {unknown[0]!r}")
    for name in names:
        by_name[name]()


if __name__ == "__main__":
    main()
