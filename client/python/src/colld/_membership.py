"""A colld_group handle, made safe against threads, signals and the garbage collector."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator
from typing import Any

from colld import _arguments, _library, _process
from colld._errors import InvalidError
from colld._request import Request

# Takes the options and the place for the handle, and returns a status.
Former = Callable[[_library.JoinOptions, ctypes.c_void_p], int]


class Membership(_process.Locked):
    """Its lock is held only over calls that wait for no other rank."""

    def __init__(self) -> None:
        super().__init__()
        self._library = _library.load()
        self._handle = ctypes.c_void_p()
        # What keeps the buffers of a call whose request the user has dropped.
        self._requests: set[Request[Any]] = set()
        self._prune_at = 0
        self._blocking: set[Request[Any]] = set()  # from run() to forget()

    def _make_locks(self) -> None:
        super()._make_locks()
        self._running = threading.RLock()  # keeps the handle for a call that may wait for a rank

    def form(self, former: Former, options: _arguments.JoinOptions) -> bool:
        """Joins, so that Ctrl-C withdraws this rank. Returns whether a group came of it."""
        request = Request(None)
        try:
            _library.check(former(_arguments.join(options, request._handle), self._handle))
            request.wait()
        except BaseException:
            self.leave()
            raise
        if self._handle and self._library.colld_size(self._handle) == 0:
            self.leave()  # nobody waited for a growth
        return bool(self._handle)

    @contextlib.contextmanager
    def handle(self) -> Iterator[ctypes.c_void_p]:
        with self._lock:
            if not self._handle:
                raise InvalidError("the group has been closed")
            yield self._handle

    def submit(self, request: Request[Any], name: str, *arguments: object) -> None:
        with self.handle() as handle:
            if len(self._requests) >= self._prune_at:
                self._prune_at = 2 * len(self._in_flight()) + 16
            self._requests.add(request)  # first, as a signal may come right after the submission
            _library.check(getattr(self._library, name)(handle, *arguments))

    def run(self, request: Request[Any], name: str, *arguments: Any) -> None:
        """Submits a call that the caller then waits for. One thread at a time may run its own."""
        with self.handle():
            alone = not self._blocking
            self._blocking.add(request)
        if not alone:
            self.submit(request, name, *arguments)
            return
        arguments[-1].flags |= _library.WILL_WAIT
        with self._running:
            _library.check(getattr(self._library, name)(self._handle, *arguments))

    def forget(self, request: Request[Any]) -> None:
        with self._lock:
            self._blocking.discard(request)
            self._requests.discard(request)

    def _in_flight(self) -> list[Request[Any]]:
        with self._lock:
            self._requests = {request for request in self._requests if not request.done()}
            blocking = {each for each in self._blocking if not each._handle or not each.done()}
            return list(self._requests | blocking)

    def abort(self, reason: str) -> None:
        encoded = _arguments.text("the reason", reason)
        with self._lock:
            if self._handle:
                self._library.colld_abort(self._handle, encoded)

    def finish(self) -> None:
        """Leaves once the calls in flight have ended."""
        try:
            for request in self._in_flight():
                request._await()
        finally:
            self.leave()

    def leave(self, reason: str = "it left with calls in flight") -> None:
        """Leaves now, which aborts the group if there are calls in flight."""
        with self._lock:
            if self._in_flight():
                self.abort(reason)
            with self._running:
                handle, self._handle = self._handle, ctypes.c_void_p()
                self._library.colld_leave(handle)
            self._in_flight()
