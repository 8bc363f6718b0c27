"""Joining concurrent requests into batches."""

import inspect
import itertools
import json
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

from whimbrel import _native
from whimbrel._errors import InvalidArgument
from whimbrel._hosting import Done, Host, Request, Response, options_for
from whimbrel._options import RunOptions
from whimbrel._session import InferenceSession
from whimbrel._values import from_engine, to_engine

BatchFunction = (
    Callable[[list[Request]], Iterable[Response]] | Callable[[list[Request], RunOptions], Iterable[Response]]
)
_MODES = ("apart", "stack", "pad")


def _takes_options(function: Callable[..., Any]) -> bool:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions do not tell.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(positional) > 1 and (
        positional[1].default is inspect.Parameter.empty or positional[1].name == "run_options"
    )


@dataclass(frozen=True)
class _Group:
    """A name for one group key, which lasts as long as any item has that key."""

    name: str


class MicroBatcher(Host[Request, Response]):
    """Joins items from concurrent callers into batches for one function, which runs one batch at a time.

    `function(items)` returns a result for each item, in order. What it raises reaches each caller of that batch. If it
    takes a second argument, that is a `RunOptions` that terminates once all of the batch's callers have cancelled.

    A batch has at most `max_rows` items and `max_tokens` padded cells (rows times the largest `length(item)`), all of
    one `group(item)`. It leaves when it is full, or when its oldest item has waited `max_wait` seconds. With
    `max_padding`, that item leaves with those nearest to its length, and padding adds at most this share.
    """

    def __init__(
        self,
        function: BatchFunction[Request, Response],
        *,
        max_rows: int = 32,
        max_tokens: int | None = None,
        max_wait: float = 0.002,
        queue_capacity: int = 256,
        max_padding: float | None = None,
        length: Callable[[Request], int] | None = None,
        group: Callable[[Request], Hashable] | None = None,
    ) -> None:
        call: Callable[..., Iterable[Response]] = function
        takes_options = _takes_options(function)

        def run_batch(entries: list[tuple[Request, _Group | None]], stop: _native.StopSource) -> list[Response]:
            items = [item for item, _ in entries]
            return list(call(items, options_for(stop)) if takes_options else call(items))

        limits = {"max_rows": max_rows, "max_tokens": max_tokens, "max_wait": max_wait, "max_padding": max_padding}
        self._core = _native.Batcher.of_objects(run_batch, SimpleNamespace(queue_capacity=queue_capacity, **limits))
        self._length, self._group = length, group
        self._groups: weakref.WeakValueDictionary[Hashable, _Group] = weakref.WeakValueDictionary()
        self._numbers = itertools.count()
        super().__init__(self._core.close)

    @property
    def queued(self) -> int:
        return self._core.queued()

    def _enter(self, request: Request, options: RunOptions | None, when_full: int, done: Done | None) -> Any:
        length = int(self._length(request)) if self._length else 1
        group = self._groups.setdefault(self._group(request), _Group(str(next(self._numbers)))) if self._group else None
        return self._core.enter((request, group), length, group.name if group else "", options, when_full, done)


class TensorBatcher(Host[Mapping[str, Any], list[Any]]):
    """Joins requests for a session into batches. A request is a feed, and its result is what `run` would give for it.

    Requests are stacked along their first axis, and padded along a free second one with their entry in `pad_values` or
    else 0, as far as the model's graph proves that this changes no answer. `at_least="stack"` or `"pad"` asks for more,
    and any `pad_values` asks for padding: that is refused if the graph proves it wrong, and otherwise spot-checked.
    `execute(feeds, run_options)`, such as a pool's `run`, takes the place of the session's. The other options are
    those of `MicroBatcher`. A request that makes the model fail does not fail its neighbours.
    """

    def __init__(
        self,
        session: InferenceSession,
        *,
        max_rows: int = 32,
        max_tokens: int | None = 4096,
        max_wait: float = 0.002,
        queue_capacity: int = 256,
        max_padding: float | None = 0.1,
        pad_values: Mapping[str, float] | None = None,
        execute: Callable[[dict[str, Any], RunOptions], Iterable[Any]] | None = None,
        at_least: Literal["apart", "stack", "pad"] = "apart",
    ) -> None:
        if at_least not in _MODES:
            raise InvalidArgument(f"at_least is {at_least!r}, but must be one of {', '.join(_MODES)}")

        def run_batch(feeds: dict[str, Any], stop: _native.StopSource, row_lengths: list[int]) -> list[Any] | str:
            assert execute is not None
            try:
                arrays = {name: from_engine(plain) for name, plain in feeds.items()}
                outputs = execute(arrays, options_for(stop, row_lengths))
            except InvalidArgument as error:
                return str(error)  # The engine then finds the request that is at fault.
            return [to_engine(output, None) for output in outputs]

        limits = {"max_rows": max_rows, "max_tokens": max_tokens, "max_wait": max_wait, "max_padding": max_padding}
        options = SimpleNamespace(queue_capacity=queue_capacity, at_least=_MODES.index(at_least), **limits)
        self._session = session
        self._core = _native.TensorBatcher.open(
            session._session, options, dict(pad_values or {}), execute and run_batch
        )
        super().__init__(self._core.close)

    def _enter(self, request: Mapping[str, Any], options: RunOptions | None, when_full: int, done: Done | None) -> Any:
        return self._core.enter(self._session._convert(request), options, when_full, done)

    def diagnostics(self) -> dict[str, Any]:
        """The `mode`, whether it is `proven`, the `node` and `reason` that decided it, and counts of the runs."""
        return dict(json.loads(self._core.diagnostics()))

    def _result(self, plain: Any) -> list[Any]:
        return [from_engine(output) for output in plain]
