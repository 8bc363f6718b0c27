"""What the batchers and the pool share: the ways to send a request, and closing."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from whimbrel._native import StopSource
from whimbrel._options import RunOptions

Request = TypeVar("Request")
Response = TypeVar("Response")
Self = TypeVar("Self", bound="Host[Any, Any]")
Done = Callable[[Any, BaseException | None], None]

# whimbrel::WhenFull
_BLOCK, _REFUSE, _DEFER = range(3)


def options_for(stop: StopSource, row_lengths: Sequence[int] = ()) -> RunOptions:
    """For a callback to pass to `run`. Its `terminate` tells whether the work is still wanted."""
    options = RunOptions(row_lengths=row_lengths)
    options._stop = stop
    return options


class Host(Generic[Request, Response]):
    """Any threads and event loops may use it at once.

    Of a request's `RunOptions`, `terminate` and `deadline` count: each ends it with `Cancelled`, wherever it is.
    """

    def __init__(self, close: Callable[[], None]) -> None:
        self._close = close
        # Closing at exit would wait for the work of daemon threads.
        weakref.finalize(self, close).atexit = False

    def _enter(self, request: Request, options: RunOptions | None, when_full: int, done: Done | None) -> Any:
        raise NotImplementedError

    def _result(self, plain: Any) -> Response:
        response: Response = plain
        return response

    def run(self, request: Request, run_options: RunOptions | None = None) -> Response:
        """Waits for room in the queue, and then for the result."""
        return self._result(self._enter(request, run_options, _BLOCK, None))

    def try_run(self, request: Request, run_options: RunOptions | None = None) -> Response:
        """Raises `QueueFull` instead of waiting for room."""
        return self._result(self._enter(request, run_options, _REFUSE, None))

    async def run_async(self, request: Request, run_options: RunOptions | None = None) -> Response:
        """Like `run`. Cancelling the task cancels the request."""
        return await self._await(request, run_options, _DEFER)

    async def try_run_async(self, request: Request, run_options: RunOptions | None = None) -> Response:
        return await self._await(request, run_options, _REFUSE)

    async def _await(self, request: Request, given: RunOptions | None, when_full: int) -> Response:
        import asyncio  # It takes longer to import than the rest of this package.

        loop = asyncio.get_running_loop()
        future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def settle(outcome: tuple[Any, BaseException | None]) -> None:
            if not future.done():
                future.set_result(outcome)

        def done(result: Any, error: BaseException | None) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(settle, (result, error))

        # The caller's options may serve other requests, so the task's cancellation must not reach them.
        options = options_for(given._stop.child() if given else StopSource())
        options.deadline = given.deadline if given else None
        self._enter(request, options, when_full, done)
        try:
            result, error = await future
        except asyncio.CancelledError:
            options.terminate = True
            raise
        if error is not None:
            raise error
        return self._result(result)

    def close(self) -> None:
        """Fails the queued requests with `Closed`, and waits for the work under way."""
        self._close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)
