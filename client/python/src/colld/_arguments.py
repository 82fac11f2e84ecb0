"""Python values as C arguments. ctypes would silently wrap or cut what does not fit."""

import ctypes
import math
import operator
from collections.abc import Mapping
from typing import Literal, TypedDict, get_args

from colld import _library
from colld._errors import InvalidError

Op = Literal["sum", "prod", "min", "max", "avg", "band", "bor", "bxor"]

_OPS = {name: code for code, name in enumerate(get_args(Op), start=1)}


class ObjectOptions(TypedDict, total=False):
    """The keyword arguments of the calls on Python objects."""

    key: str | None
    """Match by this name, not by call order."""
    timeout: float | None
    """Seconds; by default the group's. `math.inf` is none."""


class CallOptions(ObjectOptions, total=False):
    """The keyword arguments that every call on arrays takes."""

    algorithm: str | None
    channels: int


class JoinOptions(TypedDict, total=False):
    """The keyword arguments of everything that forms a group."""

    coordinator: str | None
    """The daemon where the ranks meet; by default $COLLD_COORDINATOR, else this host's."""
    timeout: float | None
    """Seconds, for the join and each call; by default 600. `math.inf` is none."""
    weight: int
    """The group's share of a busy daemon, 1 to 100."""
    reproducible: bool
    """Every reduction equals a loop over the ranks, bit for bit, wherever they run."""
    description: str | None
    """What errors and collctl call the group, such as "tp"."""
    global_rank: int | None
    """What they call this rank. In a split, by default what they call it in the parent."""


def integer(
    what: str, value: int, low: int = -_library.INT_MAX, high: int = _library.INT_MAX
) -> int:
    value = operator.index(value)
    if not low <= value <= high:
        raise InvalidError(f"{what} is {value}, and must be {low} to {high}")
    return value


def unsigned(what: str, value: int) -> int:
    return integer(what, value, 0, 2**64 - 1)


def text(what: str, value: str | None) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise InvalidError(f"{what} has a NUL character in it")
    return value.encode(errors="surrogateescape")


def op_code(op: Op) -> int:
    if op not in _OPS:
        raise InvalidError(f"op {op!r} is unknown; there are {', '.join(_OPS)}")
    return _OPS[op]


def _milliseconds(timeout: float | None) -> int:
    if timeout is None:
        return 0
    if not timeout > 0:
        raise InvalidError(f"the timeout is {timeout}, and must be positive; math.inf is none")
    return -1 if timeout * 1000 > _library.INT_MAX else math.ceil(timeout * 1000)


def refuse_unknown(options: Mapping[str, object], known: frozenset[str]) -> None:
    if unknown := options.keys() - known:
        raise TypeError(f"option {min(unknown)!r} is unknown; there are {', '.join(sorted(known))}")


def call(options: CallOptions, request: ctypes.c_void_p, stats: _library.Stats) -> _library.Call:
    made = _library.Call(request=ctypes.pointer(request), stats=ctypes.pointer(stats))
    if options:
        refuse_unknown(options, CallOptions.__optional_keys__)
        made.key = text("the key", options.get("key"))
        made.timeout_ms = _milliseconds(options.get("timeout"))
        made.algorithm = text("the algorithm", options.get("algorithm"))
        made.channels = integer("channels", options.get("channels", 0))
    return made


def join(options: JoinOptions, request: ctypes.c_void_p) -> _library.JoinOptions:
    refuse_unknown(options, JoinOptions.__optional_keys__)
    global_rank = options.get("global_rank")
    return _library.JoinOptions(
        description=text("the description", options.get("description")),
        global_rank=None
        if global_rank is None
        else ctypes.pointer(ctypes.c_int(integer("the global rank", global_rank, 0))),
        coordinator=text("the coordinator", options.get("coordinator")),
        timeout_ms=_milliseconds(options.get("timeout")),
        weight=integer("the weight", options.get("weight", 0)),
        flags=_library.TYPE_LABELS | (_library.REPRODUCIBLE if options.get("reproducible") else 0),
        request=ctypes.pointer(request),
    )
