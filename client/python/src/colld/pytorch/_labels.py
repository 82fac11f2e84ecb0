"""Groups, ranks and calls in the user's terms, and the `culprits` of PyTorch's exception."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

import torch
import torch.distributed as dist

import colld
from colld.pytorch import culprits

# A call's site is the innermost frame that is in none of these. The last two are generated code.
_NOT_THE_USERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(colld.__file__) + os.sep,
    contextlib.__file__,
    "<eval_with_key>",
    "/torchinductor_",
)


@functools.cache
def install(native: ModuleType) -> None:
    native.skip_sites_in([os.fsencode(part) for part in _NOT_THE_USERS])

    # PyTorch makes the exception anew from its message, so the culprits are looked up by that.
    attribute = functools.cached_property(culprits)
    attribute.__set_name__(dist.DistBackendError, "culprits")
    dist.DistBackendError.culprits = attribute


def description(group: Any) -> str:
    """The `group_desc` of the group that this thread is making. A backend is told it too late."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    found = frame.f_locals.get("group_desc") if frame else getattr(group, "group_desc", None)
    if not isinstance(found, str) or found == "undefined":
        return ""
    return found.encode(errors="replace").decode()


def global_rank(group: Any) -> int:
    """-1 in the world, whose ranks are the global ones."""
    ranks = group.global_ranks_in_group
    return int(ranks[group.group_rank]) if ranks else -1


@contextlib.contextmanager
def joining(global_ranks: Sequence[int]) -> Iterator[None]:
    """The daemon learns a global rank from the rank itself, so it has none for a missing one."""
    try:
        yield
    except dist.DistBackendError as error:
        if global_ranks and error.culprits:
            error.culprits = tuple(global_ranks[rank] for rank in error.culprits)
            listed = ", ".join(map(str, error.culprits))
            plural = "s" if len(error.culprits) > 1 else ""
            error.args = (f"{error}; missing from the new group: global rank{plural} {listed}",)
        raise
