"""Measures how far `precision="bf16"` moves the outputs of the zoo's rows from those of float32."""

import argparse

import numpy as np

import whimbrel
from bench.zoo import select
from bench.zoo.row import Arrays, Row, Run, relative_difference


def outputs(row: Row, options: whimbrel.SessionOptions) -> list[Arrays]:
    def runner(session: whimbrel.InferenceSession) -> Run:
        names = [output.name for output in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))

    return list(row.prepare()([runner(whimbrel.InferenceSession(model.fetch(), options)) for model in row.models]))


def least_cosine(ours: Arrays, reference: Arrays) -> float:
    """Between vectors along the last axis of the first output."""
    a, b = (next(iter(each.values())).astype(np.float64) for each in (ours, reference))
    return float(((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.precision", description=__doc__)
    parser.add_argument("rows", nargs="+", help="names of rows, as for `python -m bench`")
    print("| row | least cosine | largest difference, over the largest output |\n|---|---|---|")
    for row in select(parser.parse_args().rows):
        rounded = outputs(row, whimbrel.SessionOptions(precision="bf16"))
        pairs = list(zip(rounded, outputs(row, whimbrel.SessionOptions()), strict=True))
        cosine = min(least_cosine(*pair) for pair in pairs)
        difference = max(relative_difference(*pair) for pair in pairs)
        print(f"| `{row.name}` | {cosine:.6f} | {difference:.1e} |", flush=True)


if __name__ == "__main__":
    main()
