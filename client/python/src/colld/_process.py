"""Getting along with the forks and the exit of somebody else's process."""

import atexit
import os
import threading
import weakref
from collections.abc import Callable


class Locked:
    """Has a lock that is free in a forked child, whichever of the parent's threads held it."""

    def __init__(self) -> None:
        self._make_locks()
        _locked.add(self)

    def _make_locks(self) -> None:
        self._lock = threading.RLock()


class _Ending:
    """Acts when it is dropped, which `atexit` does once all of its handlers have run."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self.actions: list[Callable[[], None]] = []

    def __del__(self, getpid: Callable[[], int] = os.getpid) -> None:
        while self.actions and getpid() == self._process:
            self.actions.pop()()


_locked: weakref.WeakSet[Locked] = weakref.WeakSet()
_ending: weakref.ref[_Ending] | None = None


def at_end(action: Callable[[], None]) -> None:
    """Runs `action` once, after the program's exit handlers, which may still communicate.

    A forked child does not run its parent's.
    """
    global _ending
    ending = _ending() if _ending else None
    if ending is None:
        ending = _Ending()
        _ending = weakref.ref(ending)
        atexit.register(id, ending)
    if action not in ending.actions:
        ending.actions.append(action)


def _start_child() -> None:
    global _ending
    _ending = None
    for owner in _locked:
        owner._make_locks()


os.register_at_fork(after_in_child=_start_child)
