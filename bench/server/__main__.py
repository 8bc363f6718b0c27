"""Prints each measurement as a Markdown table. The load generator shares the cores with the server."""

import argparse
import resource
from collections.abc import Callable

from bench.server.measurements import identity, latency, minilm, overload, swaps
from bench.server.text import embeddings, queries


def main() -> None:
    measurements: list[Callable[[argparse.Namespace], None]] = [
        embeddings,
        queries,
        minilm,
        latency,
        identity,
        overload,
        swaps,
    ]
    by_name = {measure.__name__: measure for measure in measurements}
    listing = "\n".join(f"  {name:<12}{measure.__doc__}" for name, measure in by_name.items())
    parser = argparse.ArgumentParser("python -m bench.server", description=__doc__, epilog=listing)
    parser.formatter_class = argparse.RawTextHelpFormatter
    parser.add_argument("names", nargs="*", help="the measurements to take (default: all)")
    parser.add_argument("--seconds", type=float, default=5, help="of each timing (default: 5)")
    parser.add_argument("--rounds", type=int, default=3, help="the servers take turns so often (default: 3)")
    parser.add_argument("--overload-seconds", type=float, default=120, help="(default: 120)")
    parser.add_argument("--swaps", type=int, default=20, help="(default: 20)")
    batching = "--max-batch-rows=32 --pad=input_ids=0 --max-padding=16"
    parser.add_argument("--flags", type=str.split, default=batching, help="for MiniLM (default: %(default)s)")
    parser.add_argument("--plot", default="build/server-latency.png", help="(default: %(default)s)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(by_name):
        parser.error(f"there is no measurement named {unknown.pop()!r}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for name in options.names or by_name:
        by_name[name](options)


if __name__ == "__main__":
    main()
