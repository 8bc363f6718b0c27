"""Spreading requests over instances of a model, and rebuilding those that fail."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from types import SimpleNamespace
from typing import Any

from whimbrel import _native
from whimbrel._errors import DeviceError, Internal, InvalidArgument, OutOfMemory
from whimbrel._hosting import Done, Host, Request, Response, options_for
from whimbrel._options import RunOptions, SessionOptions
from whimbrel._providers import Providers
from whimbrel._session import InferenceSession, ModelSource


class FailureKind(IntEnum):
    """What a failure does to an instance of a pool: it stays, is rebuilt, or is removed for good."""

    APPLICATION = 0
    """The caller's problem. The instance stays."""
    RECOVERABLE = 1
    """The instance is rebuilt, and the request is tried once more."""
    MEMORY_PRESSURE = 2
    """The instance is rebuilt, and the request fails."""
    FATAL = 3
    """The instance is removed for good."""


def classify_failure(error: BaseException) -> FailureKind:
    """The default classifier."""
    if isinstance(error, (DeviceError, Internal)):
        return FailureKind.RECOVERABLE
    return FailureKind.MEMORY_PRESSURE if isinstance(error, (OutOfMemory, MemoryError)) else FailureKind.APPLICATION


@dataclass(frozen=True, slots=True)
class InstanceContext:
    """The instance that is being built. Its generation starts at 0."""

    index: int
    generation: int
    threads: int


Configure = Callable[[SessionOptions, InstanceContext], None]
Factory = Callable[[InstanceContext, RunOptions], Any]


def _session_factory(model: ModelSource, configure: Configure | None, providers: Providers | None) -> Factory:
    # It never runs, so it holds weights and no workspace. The first instance is built before any other.
    weights: InferenceSession | None = None

    def build(context: InstanceContext, _: RunOptions) -> InferenceSession:
        nonlocal weights
        options = SessionOptions(intra_op_num_threads=context.threads)
        if configure:
            configure(options, context)
        weights = weights or InferenceSession(model, options, providers)
        return weights.share(options)

    return build


def _destroy(instance: Any) -> None:
    if close := getattr(instance, "close", None):
        close()


class InstancePool(Host[Request, Response]):
    """Calls `executor(session, request, run_options)` on the healthy instance with the fewest requests.

    The instances of `model` share their packed weights, and a rebuild never picks up a changed file. `configure` may
    adjust each one's options. Or else `factory(context, run_options)` makes instances of any kind; its options
    terminate when the pool closes, and an instance's `close`, if it has one, is called when it is destroyed.

    With 0, `threads_per_instance` is the usable cores divided among the instances, up to `max_auto_threads`, and
    `concurrency_per_instance` is `max(1, min(threads // 2, 8))`. A failed rebuild is tried again after `first_backoff`
    seconds, then twice as long, up to `max_backoff`.
    """

    def __init__(
        self,
        model: ModelSource | None,
        executor: Callable[[Any, Request, RunOptions], Response],
        *,
        instances: int = 1,
        threads_per_instance: int = 0,
        concurrency_per_instance: int = 0,
        max_auto_threads: int = 16,
        queue_capacity: int = 256,
        providers: Providers | None = None,
        configure: Configure | None = None,
        factory: Factory | None = None,
        classifier: Callable[[BaseException], FailureKind] = classify_failure,
        first_backoff: float = 0.1,
        max_backoff: float = 10.0,
    ) -> None:
        if model is not None and factory is None:
            make = _session_factory(model, configure, providers)
        elif factory is not None and model is None and configure is None and providers is None:
            make = factory
        else:
            raise InvalidArgument("give either a model, with or without configure and providers, or a factory")
        self._core = _native.Pool.open(
            lambda index, generation, threads, stop: make(
                InstanceContext(index, generation, threads), options_for(stop)
            ),
            _destroy,
            lambda instance, job, stop: executor(instance, job[0], options_for(stop, job[1])),
            lambda error: int(FailureKind(classifier(error))),
            SimpleNamespace(
                instances=instances,
                threads_per_instance=threads_per_instance,
                concurrency_per_instance=concurrency_per_instance,
                max_auto_threads=max_auto_threads,
                queue_capacity=queue_capacity,
                first_backoff=first_backoff,
                max_backoff=max_backoff,
            ),
        )
        super().__init__(self._core.close)

    def diagnostics(self) -> dict[str, Any]:
        """The requests that are active and queued, and each instance's health and history."""
        return dict(json.loads(self._core.diagnostics()))

    def _enter(self, request: Request, options: RunOptions | None, when_full: int, done: Done | None) -> Any:
        return self._core.enter((request, options.row_lengths if options else ()), options, when_full, done)
