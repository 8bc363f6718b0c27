"""Fetches or exports the models of the given rows (all by default) and prints their paths."""

import sys

from bench.zoo import select

for model in dict.fromkeys(model for row in select(sys.argv[1:]) for model in row.models):
    print(model.fetch(), flush=True)
