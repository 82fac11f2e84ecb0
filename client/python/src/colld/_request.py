"""A call in flight."""

import ctypes
import dataclasses
import math
import threading
import time
from typing import Generic, TypeVar

from colld import _library
from colld._buffers import Buffers
from colld._errors import InvalidError

T = TypeVar("T")

# Signal handlers run only between calls into the library, so it waits in slices.
_SLICE_MS = 100


@dataclasses.dataclass(frozen=True)
class Stats:
    """What a call cost."""

    algorithm: str
    steps: int
    channels: int
    net_bytes_sent: int
    net_bytes_received: int
    wait_ns: int
    """Until the last rank arrived."""
    run_ns: int
    source: int
    """For a receive, the sender."""


class Request(Generic[T]):
    """A call that progresses by itself. Its buffers must be left alone until it has ended."""

    def __init__(self, result: T, buffers: Buffers | None = None) -> None:
        self._library = _library.load()
        self._handle = ctypes.c_void_p()
        self._stats = _library.Stats()
        self._result = result
        self._buffers = buffers
        self._delivering = threading.RLock()  # a signal handler may wait too
        self._group: object = None  # a group with a call in flight is not garbage

    def __del__(self) -> None:
        self._library.colld_release(self._handle)

    def _poll(self, timeout_ms: int) -> int:
        status: int = self._library.colld_wait(self._handle, timeout_ms)
        if status == _library.OK and self._buffers:
            with self._delivering:
                if self._buffers:
                    self._buffers.deliver()
                    self._buffers = None
        return status

    def _await(self, timeout: float = math.inf) -> int:
        deadline = time.monotonic() + timeout
        while True:
            left_ms = (deadline - time.monotonic()) * 1000
            status = self._poll(math.ceil(max(0, min(left_ms, _SLICE_MS))))
            if status != _library.PENDING or left_ms <= _SLICE_MS:
                return status

    def done(self) -> bool:
        """Whether the call has ended, well or badly."""
        return self._poll(0) != _library.PENDING

    def wait(self, timeout: float | None = None) -> T:
        """Returns the call's result, or raises its failure. It may be repeated.

        After `timeout` seconds it raises a plain TimeoutError. Neither that nor Ctrl-C ends the
        call.
        """
        if timeout is not None and not timeout >= 0:
            raise InvalidError(f"the timeout is {timeout}, and must be at least 0")
        status = self._await(math.inf if timeout is None else timeout)
        if status == _library.PENDING:
            raise TimeoutError(f"the call is still in flight after {timeout} s")
        _library.check(status, self._buffers.explain if self._buffers else str)
        return self._result

    @property
    def stats(self) -> Stats:
        """Waits for the call."""
        self.wait()
        values = {f.name: getattr(self._stats, f.name) for f in dataclasses.fields(Stats)}
        return Stats(**values | {"algorithm": self._stats.algorithm.decode()})
