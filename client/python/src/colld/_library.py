"""libcolld, as colld.h declares it. ctypes releases the GIL for each call."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path

from colld._errors import Error, UnavailableError, error_for

OK = 0
PENDING = 1
HOST = -1
ANY_RANK = -1
REPRODUCIBLE = 0x1
WILL_WAIT = 0x20000
TYPE_LABELS = 0x2
LABEL_MAX = 0x7FFFFF
CULPRITS_MAX = 256
INT_MAX = 2**31 - 1

_SONAME = "libcolld.so.1"


class JoinOptions(ctypes.Structure):
    _fields_ = (
        ("coordinator", c_char_p),
        ("timeout_ms", c_int),
        ("weight", c_int),
        ("flags", c_uint),
        ("request", POINTER(c_void_p)),
        ("description", c_char_p),
        ("global_rank", POINTER(c_int)),
        ("reserved", c_uint64 * 6),
    )


class Stats(ctypes.Structure):
    _fields_ = (
        ("algorithm", c_char * 16),
        ("steps", c_uint32),
        ("channels", c_uint32),
        ("net_bytes_sent", c_uint64),
        ("net_bytes_received", c_uint64),
        ("wait_ns", c_uint64),
        ("run_ns", c_uint64),
        ("source", c_int),
        ("reserved", c_uint64 * 8),
    )


class Call(ctypes.Structure):
    _fields_ = (
        ("key", c_char_p),
        ("request", POINTER(c_void_p)),
        ("done", c_void_p),
        ("user", c_void_p),
        ("flags", c_uint),
        ("stream", c_void_p),
        ("timeout_ms", c_int),
        ("algorithm", c_char_p),
        ("channels", c_int),
        ("stats", POINTER(Stats)),
        ("site", c_char_p),
        ("reserved", c_uint64 * 7),
    )


_P = c_void_p
_CALL = POINTER(Call)
_JOIN = (POINTER(JoinOptions), POINTER(c_void_p))

# name: (result, *parameters)
_PROTOTYPES = {
    "last_error": (c_char_p,),
    "last_culprits": (c_int, POINTER(c_int), POINTER(c_int), c_int),
    "version": (c_char_p,),
    "connect": (c_int, c_char_p, POINTER(c_void_p)),
    "disconnect": (None, _P),
    "daemon_address": (c_char_p, _P),
    "alloc": (c_int, _P, c_int, c_size_t, POINTER(c_void_p)),
    "free": (c_int, _P),
    "join": (c_int, _P, c_char_p, c_int, c_int, *_JOIN),
    "join_env": (c_int, _P, *_JOIN),
    "split": (c_int, _P, c_int, c_int, *_JOIN),
    "shrink": (c_int, _P, POINTER(c_int), c_int, c_int, *_JOIN),
    "grow": (c_int, _P, c_int, *_JOIN),
    "abort": (c_int, _P, c_char_p),
    "leave": (c_int, _P),
    "group_status": (c_int, _P),
    "rank": (c_int, _P),
    "size": (c_int, _P),
    "parent_rank": (c_int, _P, c_int),
    "global_rank": (c_int, _P, c_int),
    "wait": (c_int, _P, c_int),
    "release": (None, _P),
    "all_reduce": (c_int, _P, _P, _P, c_size_t, c_int, c_int, _CALL),
    "reduce": (c_int, _P, _P, _P, c_size_t, c_int, c_int, c_int, _CALL),
    "reduce_scatter": (c_int, _P, _P, _P, c_size_t, c_int, c_int, _CALL),
    "reduce_scatter_v": (c_int, _P, _P, _P, _P, c_int, c_int, _CALL),
    "all_gather": (c_int, _P, _P, _P, c_size_t, c_int, _CALL),
    "all_gather_v": (c_int, _P, _P, _P, _P, c_int, _CALL),
    "broadcast": (c_int, _P, _P, c_size_t, c_int, c_int, _CALL),
    "gather": (c_int, _P, _P, _P, c_size_t, c_int, c_int, _CALL),
    "scatter": (c_int, _P, _P, _P, c_size_t, c_int, c_int, _CALL),
    "all_to_all": (c_int, _P, _P, _P, c_size_t, c_int, _CALL),
    "all_to_all_v": (c_int, _P, _P, _P, _P, _P, c_int, _CALL),
    "barrier": (c_int, _P, _CALL),
    "send": (c_int, _P, _P, c_size_t, c_int, c_int, c_uint64, _CALL),
    "recv": (c_int, _P, _P, c_size_t, c_int, c_int, c_uint64, _CALL),
}


def path() -> str:
    """The copy that is installed with the package."""
    return str(Path(__file__).parent / "lib" / _SONAME)


@functools.cache
def load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path())
    except OSError as error:
        raise UnavailableError(
            f"cannot load libcolld: {error}; install the package with pip, from its wheel or "
            "from source on this machine"
        ) from error
    for name, (result, *parameters) in _PROTOTYPES.items():
        function = getattr(library, f"colld_{name}")
        function.restype = result
        function.argtypes = parameters
    return library


def check(status: int, explain: Callable[[str], str] = str) -> None:
    """Raises this thread's last failure."""
    if status != OK:
        raise _last_failure(status, explain)


def _last_failure(status: int, explain: Callable[[str], str]) -> Error:
    ranks, global_ranks = (c_int * CULPRITS_MAX)(), (c_int * CULPRITS_MAX)()
    count = load().colld_last_culprits(ranks, global_ranks, CULPRITS_MAX)
    error = error_for(status)(explain(load().colld_last_error().decode(errors="replace")))
    error.culprits, error.global_culprits = tuple(ranks[:count]), tuple(global_ranks[:count])
    return error
