"""Whether requests get the same answers in a batch as alone."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from whimbrel._batching import TensorBatcher
from whimbrel._check.difference import difference
from whimbrel._check.inputs import Feeds, is_mask
from whimbrel._errors import Error
from whimbrel._session import InferenceSession

_MOST_REQUESTS = 8


@dataclass
class Batching:
    mode: str
    reason: str | None
    """What keeps the graph from proving more."""
    agrees: bool | None = None
    """None where no requests shared a run."""
    difference: float | None = None


def _requests(session: InferenceSession, feeds: Feeds) -> list[Feeds]:
    """Each row, without the padding that its mask shows. A lone row is joined by a shorter and by a reversed one."""
    is_free = {arg.name: len(arg.shape) > 1 and not isinstance(arg.shape[1], int) for arg in session.get_inputs()}
    length = max((value.shape[1] for name, value in feeds.items() if is_free.get(name)), default=0)
    masks = [value for name, value in feeds.items() if is_mask(name) and value.shape[1:] == (length,)]

    def row(index: int, kept: int) -> Feeds:
        rows = {name: value[index : index + 1] for name, value in feeds.items()}
        return {
            name: value[:, :kept] if is_free.get(name) and value.shape[1] == length else value
            for name, value in rows.items()
        }

    count = min(_MOST_REQUESTS, *map(len, feeds.values()))
    if count > 1:
        return [row(i, len(np.trim_zeros(masks[0][i], "b")) or length if masks else length) for i in range(count)]
    turned = {name: value if is_mask(name) else np.flip(value).copy() for name, value in feeds.items()}
    return [feeds, row(0, length - length // 4), turned]


def compare_batched(session: InferenceSession, feeds: Feeds, tolerance_for: Callable[[Any], float]) -> Batching:
    async def run(batcher: TensorBatcher, requests: list[Feeds]) -> list[list[Any]]:
        return await asyncio.gather(*map(batcher.run_async, requests))

    with TensorBatcher(session, max_tokens=None, max_wait=0.05, max_padding=None) as batcher:
        decision = batcher.diagnostics()
        batching = Batching(decision["mode"], decision["reason"])
        if batching.mode == "apart":
            return batching
        requests, alone = [], []
        for request in _requests(session, feeds):
            try:
                alone.append(session.run(None, request))
            except Error:
                continue  # A model need not take every length.
            requests.append(request)
        pairs = [
            pair
            for both in zip(asyncio.run(run(batcher, requests)), alone, strict=True)
            for pair in zip(*both, strict=True)
        ]
        counts = batcher.diagnostics()
    if counts["padded_runs"] or counts["stacked_runs"]:
        largest = max(difference(*pair) for pair in pairs)
        batching.agrees = all(difference(*pair) <= tolerance_for(pair[1]) for pair in pairs)
        batching.difference = largest if largest < float("inf") else None
    return batching
