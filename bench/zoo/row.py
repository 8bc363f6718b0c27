"""A row of the benchmark: models, the work done with them, and what counts as the right answer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.zoo.model import Model

Arrays = dict[str, NDArray[Any]]
Run = Callable[[Arrays], Arrays]
"""One engine's session of one model: inputs by name to outputs by name."""
Workload = Callable[[Sequence[Run]], Iterator[Arrays]]
"""The timed unit. It gets one session for each of the row's models, and yields the outputs that are to be checked."""


def relative_difference(ours: Arrays, reference: Arrays) -> float:
    """The largest difference in any output, relative to that output's largest magnitude in the reference."""
    worst = 0.0
    for name, expected in reference.items():
        actual = ours.get(name)
        if actual is None or actual.shape != expected.shape or actual.dtype != expected.dtype:
            return float("inf")
        finite = np.isfinite(expected) & np.isfinite(actual)
        if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            return float("inf")
        wanted = expected[finite].astype(np.float64)
        difference = np.abs(actual[finite] - wanted).max(initial=0.0)
        worst = max(worst, float(difference) / max(float(np.abs(wanted).max(initial=0.0)), 1e-30))
    return worst


@dataclass(frozen=True)
class Row:
    name: str
    models: tuple[Model, ...]
    prepare: Callable[[], Workload]
    """Makes the inputs, outside the timing. It gives the same inputs in every process."""
    error: Callable[[Arrays, Arrays], float] = relative_difference
    """How far one yielded set of outputs is from ONNX Runtime's."""
    tolerance: float = 1e-4
    skips_padding: bool = False
    """Whimbrel then runs with `skip_padding`, and the row stays out of the means."""
    is_mostly_padding: bool = False
    """The row then stays out of the means too. The wide set compares it with a full batch."""
    held_out: bool = False
    sums_integers: bool = False
    """Then the outputs are held to those of ONNX Runtime with exact sums."""


def calls(model: Model, label: str, feeds: Callable[[], Sequence[Arrays]]) -> Row:
    """A row that runs one model once on each of the feeds."""

    def prepare() -> Workload:
        prepared = feeds()
        return lambda sessions: map(sessions[0], prepared)

    return Row(f"{model.name}/{label}", (model,), prepare)
