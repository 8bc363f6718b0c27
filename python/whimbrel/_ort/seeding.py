"""One seed for the process, where the engine takes one for a run."""

import copy
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from whimbrel._options import RunOptions

NativeRun = Callable[..., Any]
"""A running method of the native session. Its last argument is the `RunOptions`, or None."""

_seed: int | None = None


def set_seed(seed: int, /) -> None:
    """Each session that is made from now on draws the same random numbers, run by run."""
    global _seed
    _seed = seed


def seeded(runs: Sequence[NativeRun]) -> list[NativeRun]:
    """A session's methods. After `set_seed`, they give a seed to each run that has none of its own."""
    if _seed is None:
        return list(runs)
    seeds = random.Random(_seed)

    def run_with_seed(run: NativeRun, *arguments: Any) -> Any:
        options = copy.copy(arguments[-1]) or RunOptions()
        if options.seed is None:
            options.seed = seeds.getrandbits(64)
        return run(*arguments[:-1], options)

    return [partial(run_with_seed, run) for run in runs]
