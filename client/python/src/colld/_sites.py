"""Where in the user's program a call is made."""

import os
import sys
from types import CodeType, FrameType

_CACHED_MAX = 4096
_PACKAGE = os.path.dirname(__file__) + os.sep

# By the code's id and the instruction, since finding a line takes time in proportion to the length
# of its function. An entry keeps its code, so that the id stays taken. This package's have no site.
_cached: dict[tuple[int, int], tuple[bytes | None, CodeType]] = {}


def _learn(frame: FrameType) -> tuple[bytes | None, CodeType]:
    code = frame.f_code
    site = f"{os.path.basename(code.co_filename)}:{frame.f_lineno}".encode(errors="replace")
    if len(_cached) >= _CACHED_MAX:
        _cached.clear()
    entry = (None if code.co_filename.startswith(_PACKAGE) else site, code)
    _cached[id(code), frame.f_lasti] = entry
    return entry


def caller(depth: int) -> bytes | None:
    """b"train.py:212", for the first frame outside this package, `depth` or more above this."""
    try:
        frame: FrameType | None = sys._getframe(depth)
    except ValueError:  # as from atexit
        return None
    while frame:
        site = (_cached.get((id(frame.f_code), frame.f_lasti)) or _learn(frame))[0]
        if site:
            return site
        frame = frame.f_back
    return None
