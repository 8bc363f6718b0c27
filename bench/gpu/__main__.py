"""Counts what real models do on a Vulkan device, and races ncnn and ONNX Runtime's CUDA provider."""

import argparse

from bench.gpu.race import race
from bench.gpu.zoo import counts


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.gpu", description=__doc__)
    parser.add_argument("--only", choices=["counts", "race"], help="take one measurement (default: both)")
    parser.add_argument("--device", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=10, help="of timed runs for each entry (default: 10)")
    arguments = parser.parse_args()
    if arguments.only != "race":
        counts(arguments.device)
    if arguments.only != "counts" and not race(arguments.device, arguments.seconds):
        raise SystemExit("a result was wrong")


if __name__ == "__main__":
    main()
