"""A group cannot grow with a daemon of the last release, and is told so."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_uint64, c_void_p

import pytest

from builds import BUILDS, Daemon, daemon

ANY_RANK = -1
UNSUPPORTED = 11

library = ctypes.CDLL(str(BUILDS["new"] / "lib/libcolld.so.1"))
library.colld_last_error.restype = c_char_p


class JoinOptions(ctypes.Structure):
    _fields_ = (("coordinator", c_char_p), ("defaults", c_uint64 * 11))


def meeting_at(coordinator: Daemon) -> object:
    return byref(JoinOptions(coordinator.address.encode()))


def connect(host: Daemon) -> c_void_p:
    client = c_void_p()
    assert library.colld_connect(bytes(host.socket), byref(client)) == 0
    return client


def assert_too_old(status: int) -> None:
    error = library.colld_last_error()
    assert status == UNSUPPORTED, error
    assert b"is older than colld_grow" in error


@pytest.mark.parametrize("older", ["a rank's daemon", "the coordinator", "the lobby"])
def test_a_group_that_cannot_grow_goes_on(older: str) -> None:
    def run(rank: int) -> None:
        client = connect(old if rank and older == "a rank's daemon" else new)
        try:
            group, larger = c_void_p(), c_void_p()
            options = meeting_at(old if older == "the coordinator" else new)
            assert library.colld_join(client, b"job", rank, 2, options, byref(group)) == 0
            options = meeting_at(old) if older == "the lobby" else None
            assert_too_old(library.colld_grow(group, 1, options, byref(larger)))
            assert not larger
            assert library.colld_barrier(group, None) == 0
        finally:
            library.colld_disconnect(client)

    with daemon("old") as old, daemon("new") as new, ThreadPoolExecutor(2) as threads:
        list(threads.map(run, range(2)))


@pytest.mark.parametrize(("own", "lobby"), [("old", "new"), ("new", "old")])
def test_a_newcomer_needs_newer_daemons(own: str, lobby: str) -> None:
    with daemon(own) as host, daemon(lobby) as coordinator:
        client, group = connect(host), c_void_p()
        options = meeting_at(coordinator)
        assert_too_old(library.colld_join(client, b"job", ANY_RANK, 0, options, byref(group)))
        library.colld_disconnect(client)
