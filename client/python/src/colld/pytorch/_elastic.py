"""The rendezvous of groups that PyTorch does not make through `init_process_group` or `new_group`.

native/elastic.cpp calls `split`, `handle` and `reconfigure`.
"""

import dataclasses
import functools
import hashlib
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from colld import pytorch
from colld.pytorch import Options, _rendezvous


@dataclasses.dataclass(frozen=True)
class _Group:
    """As PyTorch describes a group to a backend."""

    store: dist.Store
    group_rank: int
    group_size: int
    timeout: timedelta
    group_id: str
    group_desc: str = ""
    global_ranks_in_group: Sequence[int] = ()


def new_process_group(
    store: dist.Store, rank: int, size: int, timeout: timedelta, options: Options | None
) -> Any:
    if not 0 <= rank < size:
        raise ValueError(f"rank {rank} is not in a group of size {size}")
    backend = pytorch._create(_Group(store, rank, size, timeout, "own"), options)
    group = dist.ProcessGroup(store, rank, size)
    kind = dist.ProcessGroup.BackendType.CUSTOM
    group._set_default_backend(kind)
    for device in dist.Backend.backend_capability["colld"]:
        group._register_backend(torch.device(device), kind, backend)
    return group


def split(
    store: dist.Store,
    rank: int,
    global_ranks: list[int],
    name: str,
    description: str,
    timeout: timedelta,
    reproducible: bool,
    weight: int,
) -> object:
    store = dist.PrefixStore(str(global_ranks[0]), store)  # the parts may share a name
    group = _Group(store, rank, len(global_ranks), timeout, name, description, global_ranks)
    return pytorch._create(group, Options(reproducible=reproducible, weight=weight))


def _native() -> ModuleType:
    assert pytorch._native, "only a backend calls this, so one has been loaded"
    return pytorch._native


@functools.cache
def _name_of(pid: int, backend: int) -> str:
    """Tells this backend's handles from all others."""
    return secrets.token_hex(8)


def handle(backend: int) -> str:
    """An invitation to this rank's daemon, for the case that it becomes rank 0."""
    name = _name_of(os.getpid(), backend)
    # Any number of ranks may come, from any host.
    return _rendezvous.encode(_rendezvous.invite(_native(), name, sys.maxsize, dist.HashStore()))


def _decode(handle: str) -> _rendezvous.Invitation:
    try:
        return _rendezvous.decode(handle)
    except (ValueError, TypeError, AttributeError):
        raise ValueError(f"the handle {handle[:40]!r} is not one of colld's") from None


def reconfigure(
    backend: int,
    uuid: int,
    handles: list[str] | set[str],
    timeout: timedelta,
    reproducible: bool,
    weight: int,
    leave: Callable[[], None],
) -> object:
    """Returns a backend in the new group. `leave` gives up the old one."""
    invitations = [
        _decode(each) for each in (sorted(handles) if isinstance(handles, set) else handles)
    ]
    names = [invitation.name for invitation in invitations]
    own = _name_of(os.getpid(), backend)
    if own not in names or len(set(names)) < len(names):
        raise ValueError("the handles must include this rank's own handle, and none twice")
    leave()
    name = f"torch-{uuid}-{hashlib.sha256(repr(names).encode()).hexdigest()[:12]}"
    group = _Group(dist.HashStore(), names.index(own), len(names), timeout, str(uuid))
    options = Options(reproducible=reproducible, weight=weight)
    invitation = dataclasses.replace(invitations[0], name=name)
    return _rendezvous.accept(_native(), invitation, group, options, lambda *_: True)


@functools.cache
def mark_shrunk_groups() -> None:
    """PyTorch files any shrunk backend as Gloo's or NCCL's, and DDP then casts it to that class."""
    c10d = dist.distributed_c10d
    create = getattr(c10d, "_create_shrunk_process_group", None)
    if create is None:
        return

    @functools.wraps(create)
    def create_as_custom(*arguments: Any, **options: Any) -> Any:
        group = create(*arguments, **options)
        custom = dist.ProcessGroup.BackendType.CUSTOM
        for device, backend in zip(group._device_types, pytorch._backends_of(group), strict=False):
            group._register_backend(device, custom, backend)
            group._set_default_backend(custom)
        return group

    c10d._create_shrunk_process_group = create_as_custom
