"""What each precision gains in speed and memory, and loses in accuracy, against Whimbrel's own float32."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from whimbrel._check.comparison import median_seconds
from whimbrel._check.inputs import Feeds
from whimbrel._errors import ProviderUnavailable
from whimbrel._session import InferenceSession

Load = Callable[[str, Sequence[str]], InferenceSession]
"""Takes a precision, and the nodes that stay in floats."""

_SEARCHED_GROUPS = 3
_LISTED_NODES = 5


@dataclass
class Loss:
    error: float = 0
    """The norm of an output's difference over that of the output, for the worst one."""
    least_cosine: float = 1
    """Between vectors along the last axis of an output."""
    changed_labels: int = 0
    """Elements that differ in outputs that are not floats."""


@dataclass
class Trade:
    unavailable: str = ""
    """If this says why, the rest is empty."""
    run_seconds: float | None = None
    weight_bytes: int = 0
    working_bytes: int = 0
    lowered_nodes: int = 0
    loss: Loss = field(default_factory=Loss)
    worst_nodes: dict[str, float] = field(default_factory=dict)
    """The error with only that node lowered."""


def _arrays(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _arrays(item)
    elif value is not None:
        yield np.atleast_1d(list(value.values()) if isinstance(value, dict) else value)


def measure_loss(results: list[Any], exact: list[Any]) -> Loss:
    lost = Loss(math.inf, -1)
    ours, theirs = list(_arrays(results)), list(_arrays(exact))
    if [array.shape for array in ours] != [array.shape for array in theirs]:
        return lost
    loss = Loss()
    for result, wanted in zip(ours, theirs, strict=True):
        if wanted.dtype.kind in "biuOUc":
            loss.changed_labels += int((result != wanted).sum())
            continue
        is_finite = np.isfinite(wanted)
        if (np.isfinite(result) != is_finite).any():
            return lost
        a, b = (np.where(is_finite, array, 0).astype(np.float64) for array in (result, wanted))
        if (a != b).any():
            norms = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
            cosines = np.divide((a * b).sum(-1), norms, out=np.array((a == b).all(-1), np.float64), where=norms > 0)
            loss.least_cosine = min(loss.least_cosine, float(cosines.min()))
            loss.error = max(loss.error, float(np.linalg.norm(a - b) / np.linalg.norm(b)) if b.any() else math.inf)
    return loss


def _worst_nodes(nodes: list[str], error_with_only: Callable[[list[str]], float]) -> dict[str, float]:
    """Each trial loads the model again. So groups are tried first, and then the nodes of the worst groups."""
    size = max(math.isqrt(len(nodes)), 1)
    groups = [nodes[first : first + size] for first in range(0, len(nodes), size)]
    if len(groups) > _SEARCHED_GROUPS + 1:
        groups = sorted(groups, key=error_with_only, reverse=True)[:_SEARCHED_GROUPS]
    errors = {node: error_with_only([node]) for group in groups for node in group}
    return {node: errors[node] for node in sorted(errors, key=lambda node: -errors[node])[:_LISTED_NODES]}


def compare_precisions(
    load: Load, precisions: Sequence[str], float_nodes: Sequence[str], feeds: Feeds, seconds: float
) -> dict[str, Trade]:
    trades, sessions = {}, {}
    exact: list[Any] = []
    for precision in dict.fromkeys(["fp32", *precisions]):
        try:
            session = sessions[precision] = load(precision, float_nodes)
        except ProviderUnavailable as error:
            if len(precisions) == 1:
                raise
            trades[precision] = Trade(unavailable=str(error))
            continue
        results = session.run(None, feeds)
        exact = exact or results
        facts = session.diagnostics()
        nodes = [] if precision == "fp32" else list(dict.fromkeys(facts["nodes_by_precision"].get(precision, [])))

        def error_with_only(
            lowered: list[str], precision: str = precision, nodes: list[str] = nodes, exact: list[Any] = exact
        ) -> float:
            with load(precision, [*float_nodes, *(node for node in nodes if node not in lowered)]) as trial:
                return measure_loss(trial.run(None, feeds), exact).error

        trades[precision] = Trade(
            weight_bytes=facts["memory"]["weight_bytes"],
            working_bytes=facts["memory"]["arena_bytes"],
            lowered_nodes=len(nodes),
            loss=measure_loss(results, exact),
            worst_nodes=_worst_nodes(nodes, error_with_only),
        )
    if seconds > 0:
        runs = {precision: partial(session.run, None, feeds) for precision, session in sessions.items()}
        for precision, median in median_seconds(runs, seconds).items():
            trades[precision].run_seconds = median
    return trades


def describe_trades(trades: dict[str, Trade]) -> Iterator[str]:
    yield "precision    run ms  speed  weights MiB  working MiB  nodes    error  least cosine"
    for name, trade in trades.items():
        if trade.unavailable:
            yield f"{name:<10} not available: {trade.unavailable}"
            continue
        own, plain = trade.run_seconds, trades["fp32"].run_seconds
        time = f"{own * 1e3:9.3f} {plain / own:5.2f}x" if own and plain else f"{'-':>9} {'-':>6}"
        memory = f"{trade.weight_bytes / 2**20:12.1f} {trade.working_bytes / 2**20:12.1f}"
        loss = f"{trade.loss.error:8.2g} {trade.loss.least_cosine:13.6f}"
        yield f"{name:<10}{time} {memory} {trade.lowered_nodes:6} {loss}"
    for name, trade in trades.items():
        if trade.loss.changed_labels:
            yield f"In {name}, {trade.loss.changed_labels} labels or indices change."
        if trade.worst_nodes:
            yield ""
            yield f"The nodes that lose most in {name}, each lowered alone. --float-nodes keeps one in floats."
            yield from (f"{error:8.2g}  {node}" for node, error in trade.worst_nodes.items())
