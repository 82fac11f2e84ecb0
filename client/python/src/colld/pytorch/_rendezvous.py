"""Rank 0 invites the others, through PyTorch's store, to a new group name at its daemon.

A store can outlive its ranks, as when torchrun restarts them, so the invitation that a rank reads
may be an old one. Rank 0 never comes to that name; the rank sees the invitation change and follows.

But the invitation also changes when rank 0 has gone on to its next init_process_group, perhaps
before this rank has heard that the last one succeeded. So rank 0 first marks that name as formed.
"""

import dataclasses
import json
import secrets
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any

import torch.distributed as dist

from colld.pytorch import Options, _daemon, _labels

_KEY = "colld/invitation"
_LOOPBACK = ("127.", "[::1]", "localhost:")

# The names that this process has joined, and as which rank: it may read one before it is marked.
_joined: set[tuple[str, int]] = set()


@dataclasses.dataclass(frozen=True)
class Invitation:
    name: str
    address: str
    host: str
    boot: str  # tells machines apart, which the host names of containers do not
    job: _daemon.Job | None = None  # if the job has daemons of its own


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


def decode(text: str | bytes) -> Invitation:
    fields = json.loads(text)
    job = _daemon.Job(**fields.pop("job")) if "job" in fields else None
    return Invitation(**fields, job=job)


def encode(invitation: Invitation) -> str:
    """The first release refuses a field that it does not know."""
    fields = dataclasses.asdict(invitation).items()
    return json.dumps({name: value for name, value in fields if value is not None})


def _read(store: dist.Store) -> Invitation:
    return decode(store.get(_KEY))


def _formed_key(invitation: Invitation) -> str:
    return f"colld/formed/{invitation.name}"


def _open_invitation(store: dist.Store, rank: int) -> Invitation | None:
    """No group can have formed without this rank, so one that has is from an earlier round."""
    if not store.check([_KEY]):
        return None
    invitation = _read(store)
    is_spent = (invitation.name, rank) in _joined or store.check([_formed_key(invitation)])
    return None if is_spent else invitation


def _await_invitation(store: dist.Store, rank: int, timeout: timedelta) -> Invitation:
    """Polls, because a store's own wait is deaf to Ctrl-C."""
    deadline = time.monotonic() + timeout.total_seconds()
    pause = 0.001
    while (invitation := _open_invitation(store, rank)) is None:
        if time.monotonic() > deadline:
            error = dist.DistBackendError(
                f"COLLD_ERR_TIMEOUT: rank 0 has not joined in {timeout.total_seconds():g} s"
            )
            error.culprits = (0,)
            raise error
        time.sleep(pause)
        pause = min(2 * pause, 0.25)
    return invitation


def coordinator_for(invitation: Invitation, own_address: str) -> str:
    """Where this rank has to join; "" is its own daemon."""
    if invitation.boot == _boot_id():
        return "" if invitation.address == own_address else invitation.address
    if not invitation.address or invitation.address.startswith(_LOOPBACK):
        raise dist.DistBackendError(
            f"COLLD_ERR_UNAVAILABLE: rank 0 runs on {invitation.host}, whose colld daemon cannot "
            "be reached from other hosts; for a job on several nodes, run a daemon with a "
            "`listen` address on each"
        )
    return invitation.address


def _connection_for(
    native: ModuleType, store: dist.Store, invitation: Invitation, running: Any
) -> Any:
    """`running` is the connection to a daemon that was there before the job, or None."""
    if (invitation.job is None) == (running is None):
        has, lacks = ("this host", invitation.host) if running else (invitation.host, "this host")
        raise dist.DistBackendError(
            f"COLLD_ERR_UNAVAILABLE: {has} has a colld daemon running, but {lacks} has none; a "
            "job needs one on all of its nodes, or else on none, and then starts its own"
        )
    if invitation.job is None:
        return running
    return _daemon.connect_to_embedded(native, invitation.job, store, _boot_id())


def invite(native: ModuleType, name: str, size: int, store: dist.Store) -> Invitation:
    """To a group of that size, at this rank's daemon."""
    running = _daemon.connect_to_running(native)
    job = None if running else _daemon.own_job(size)
    own = Invitation(name, "", socket.gethostname(), _boot_id(), job)
    return dataclasses.replace(own, address=_connection_for(native, store, own, running).address)


def identity_in(
    native: ModuleType, group: Any, options: Options, name: str = "", coordinator: str = ""
) -> Any:
    return native.Identity(
        name=name,
        coordinator=coordinator,
        rank=group.group_rank,
        size=group.group_size,
        timeout=group.timeout,
        weight=options.weight,
        reproducible=options.reproducible,
    )


def accept(
    native: ModuleType,
    invitation: Invitation,
    group: Any,
    options: Options,
    is_current: Callable[[dist.Store, Invitation], bool],
) -> object:
    """Returns the backend, or None once the invitation is no longer current."""
    running = _daemon.connect_to_running(native)
    connection = _connection_for(native, group.store, invitation, running)
    coordinator = coordinator_for(invitation, connection.address)
    identity = identity_in(native, group, options, invitation.name, coordinator)
    identity.description = _labels.description(group)
    identity.global_rank = _labels.global_rank(group)
    return native.join(connection, identity, lambda: is_current(group.store, invitation))


def join(native: ModuleType, group: Any, options: Options) -> object:
    # A daemon that is down or refuses this user is reported at once, not when rank 0 has come.
    running = _daemon.connect_to_running(native)
    if group.group_rank == 0:
        name = f"torch-{group.group_id[:64]}-{secrets.token_hex(6)}"
        group.store.set(_KEY, encode(invite(native, name, group.group_size, group.store)))

    backend = None
    while backend is None:
        invitation = _await_invitation(group.store, group.group_rank, group.timeout)
        backend = accept(native, invitation, group, options, _is_current)
    del running  # it has kept all of these on one connection
    _joined.add((invitation.name, group.group_rank))
    if group.group_rank == 0:
        group.store.set(_formed_key(invitation), "1")
    return backend


def _is_current(store: dist.Store, invitation: Invitation) -> bool:
    try:
        return _read(store) == invitation or bool(store.check([_formed_key(invitation)]))
    except dist.DistError:
        return True  # the store has gone with rank 0, and the join will tell what became of that
