"""Connections to the daemon."""

import ctypes
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Self, TypeVar, Unpack

import numpy as np
from numpy.typing import DTypeLike

from colld import _arguments, _embedded, _library, _process
from colld._arguments import JoinOptions
from colld._buffers import Array
from colld._errors import InvalidError, UnavailableError
from colld._group import Group
from colld._membership import Membership

T = TypeVar("T")


class _Connection(_process.Locked):
    """What has to outlive a client, to close it when it is collected."""

    def __init__(self, socket: bytes | None) -> None:
        super().__init__()
        self._library = _library.load()
        self._handle = ctypes.c_void_p()
        self._memberships: weakref.WeakSet[Membership] = weakref.WeakSet()
        _library.check(self._library.colld_connect(socket, self._handle))
        self.address: str = self._library.colld_daemon_address(self._handle).decode()
        _open.add(self)
        _process.at_end(_close_all)

    def call(self, name: str, *arguments: object) -> int:
        with self._lock:
            if not self._handle:
                raise InvalidError("the client has been closed")
            return int(getattr(self._library, name)(self._handle, *arguments))

    def adopt(self, membership: Membership) -> None:
        with self._lock:
            self._memberships.add(membership)

    def close(self) -> None:
        with self._lock:
            for membership in list(self._memberships):
                membership.leave("it disconnected with calls in flight")
            handle, self._handle = self._handle, ctypes.c_void_p()
            self._library.colld_disconnect(handle)
            _open.discard(self)


_open: set[_Connection] = set()


def _close_all() -> None:
    for connection in list(_open):
        connection.close()


def _connect_by_default() -> _Connection:
    try:
        return _Connection(None)
    except UnavailableError as failure:
        if not _embedded.is_wanted(failure):
            raise
    # Slurm ends all of a job's processes, so its jobs cannot share a daemon.
    job = re.sub(r"\D", "", os.environ.get("SLURM_JOB_ID", ""), flags=re.ASCII)[:18]
    name = f"slurm-{job}" if job else "default"
    return _embedded.connect(name, lambda socket: _Connection(os.fsencode(socket)))


class Client:
    """A connection of its own, for a daemon other than the one that `colld.join` would find."""

    def __init__(self, socket: str | os.PathLike[str] | None = None) -> None:
        self._library = _library.load()
        path = _arguments.text("the socket", None if socket is None else os.fspath(socket))
        self._connection = _connect_by_default() if path is None else _Connection(path)
        weakref.finalize(self, self._connection.close).atexit = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _adopt(self, membership: Membership) -> None:
        self._connection.adopt(membership)

    def _join(self, options: JoinOptions, name: str, *arguments: object) -> Group:
        membership = Membership()
        self._adopt(membership)
        membership.form(lambda *rest: self._connection.call(name, *arguments, *rest), options)
        return Group(membership, self._adopt)

    @property
    def daemon_address(self) -> str:
        """What ranks on other hosts pass as `coordinator` to meet here; "" if there is no port."""
        return self._connection.address

    def join(
        self,
        name: str,
        rank: int | None = None,
        size: int | None = None,
        **options: Unpack[JoinOptions],
    ) -> Group:
        """Waits for all `size` ranks. With no rank and size, waits for that group to `grow`."""
        if rank is None and size is None:
            numbers = (_library.ANY_RANK, 0)
        elif rank is None or size is None:
            raise TypeError("pass both rank and size, or neither")
        else:
            numbers = (_arguments.integer("the rank", rank), _arguments.integer("the size", size))
        return self._join(options, "colld_join", _arguments.text("the name", name), *numbers)

    def join_env(self, **options: Unpack[JoinOptions]) -> Group:
        """Joins as the rank that collctl run, torchrun, Slurm or mpirun has started."""
        return self._join(options, "colld_join_env")

    def empty(self, shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
        """An array that the daemon works on directly. It lasts as long as any view of it."""
        element = np.dtype(dtype)
        if element.hasobject:
            raise TypeError("an array in colld's memory cannot hold Python objects")
        lengths = shape if isinstance(shape, Sequence) else [shape]
        lengths = [_arguments.unsigned("a dimension", length) for length in lengths]
        size = _arguments.integer("the size", math.prod(lengths) * element.itemsize, 0, 2**63 - 1)
        pointer = ctypes.c_void_p()
        _library.check(self._connection.call("colld_alloc", _library.HOST, size, pointer))
        memory = (ctypes.c_char * size).from_address(pointer.value or 0)
        weakref.finalize(memory, self._library.colld_free, pointer).atexit = False
        return np.ndarray(lengths, element, memoryview(memory))

    def close(self) -> None:
        """Leaves its groups, and aborts those with calls in flight. Arrays stay valid."""
        self._connection.close()


class _SharedClient:
    """The connection behind this module's functions, so that their arrays suit their groups."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._client: Client | None = None

    def _get(self, other_than: Client | None = None) -> Client:
        with self._lock:
            if self._client is None or self._client is other_than:
                self._client = Client()
            return self._client

    def use(self, action: Callable[[Client], T]) -> T:
        client = self._get()
        try:
            return action(client)
        except UnavailableError:
            return action(self._get(other_than=client))  # the daemon may have been restarted


_shared = _SharedClient()


def join(
    name: str, rank: int | None = None, size: int | None = None, **options: Unpack[JoinOptions]
) -> Group:
    """Waits for all `size` ranks. With no rank and size, waits for that group to `grow`."""
    return _shared.use(lambda client: client.join(name, rank, size, **options))


def join_env(**options: Unpack[JoinOptions]) -> Group:
    """Joins as the rank that collctl run, torchrun, Slurm or mpirun has started."""
    return _shared.use(lambda client: client.join_env(**options))


def empty(shape: int | Sequence[int], dtype: DTypeLike = float) -> Array:
    """An array that the daemon works on directly. It lasts as long as any view of it."""
    return _shared.use(lambda client: client.empty(shape, dtype))
