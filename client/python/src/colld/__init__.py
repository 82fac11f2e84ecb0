"""Collective communication through this host's colld daemon, on NumPy arrays and other buffers."""

from colld._arguments import CallOptions, JoinOptions, ObjectOptions, Op
from colld._client import Client, empty, join, join_env
from colld._errors import (
    AbortedError,
    DeniedError,
    DeviceError,
    Error,
    InternalError,
    InvalidError,
    LimitError,
    LostError,
    MismatchError,
    TimedOutError,
    UnavailableError,
    UnsupportedError,
)
from colld._group import Group
from colld._request import Request, Stats

__all__ = [
    "AbortedError",
    "CallOptions",
    "Client",
    "DeniedError",
    "DeviceError",
    "Error",
    "Group",
    "InternalError",
    "InvalidError",
    "JoinOptions",
    "LimitError",
    "LostError",
    "MismatchError",
    "ObjectOptions",
    "Op",
    "Request",
    "Stats",
    "TimedOutError",
    "UnavailableError",
    "UnsupportedError",
    "empty",
    "join",
    "join_env",
]
