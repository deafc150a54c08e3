"""The outcome of a lookup in the background."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

from .ticket import entered

V = TypeVar("V")


class Future(concurrent.futures.Future[V]):
    """A value that is there or on its way. Ask `done()`, wait for `result()`, or `await` it.

    Others may share the build, so it cannot be cancelled. A task that awaits it can.
    """

    def __await__(self) -> Generator[Any, None, V]:
        import asyncio  # Slow to import, and in use by whoever awaits.

        return self.result() if self.done() else (yield from asyncio.wrap_future(self).__await__())


class Job(Generic[V]):
    """The callbacks of a `kiln_job`. The extension calls these by name."""

    def __init__(self, fn: Callable[[], V] | None) -> None:
        self.fn = fn
        self.future = Future[V]()
        self.future.set_running_or_notify_cancel()
        self._raised: BaseException | None = None

    def create(self) -> V:
        assert self.fn is not None
        outer = entered.set(())  # The library has this build's ticket.
        try:
            return self.fn()
        except BaseException as error:
            self._raised = error
            raise
        finally:
            entered.reset(outer)

    def succeed(self, value: V) -> None:
        self.future.set_result(value)

    def fail(self, error: BaseException) -> None:
        self.future.set_exception(self._raised or error)
