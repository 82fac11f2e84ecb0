"""Finds this rank's daemon. Where none runs, the job gets one of its own on each node.

Those daemons trust each other through a certificate that rank 0 makes for the job, and passes on in
its invitation. The daemons read its key from memory.
"""

import contextlib
import dataclasses
import hashlib
import ipaddress
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch.distributed as dist

from colld import Client, UnavailableError, _embedded


@dataclasses.dataclass(frozen=True)
class Job:
    """What the embedded daemons of one job share."""

    tls: dict[str, str]  # for each of the daemon's flags, the contents of its file
    is_local: bool


@dataclasses.dataclass(frozen=True)
class _Hold:
    """Keeps the job's daemon running between process groups."""

    job: Job
    socket: str
    client: Client


_hold: _Hold | None = None


@contextlib.contextmanager
def _as_backend_error() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        raise dist.DistBackendError(f"COLLD_ERR_UNAVAILABLE: {error}") from None


def connect_to_running(native: ModuleType) -> Any | None:
    """Returns None if the job is to have its own daemon."""
    if _hold and not os.environ.get("COLLD_SOCKET"):
        return None
    try:
        return native.connect("")
    except dist.DistBackendError as error:
        if str(error).startswith("COLLD_ERR_UNAVAILABLE") and _embedded.is_wanted(error):
            return None
        raise


def _is_local(size: int) -> bool:
    """Whether the launcher says that the job has one node."""
    ranks = os.environ.get("WORLD_SIZE", "")
    return os.environ.get("LOCAL_WORLD_SIZE") == ranks and ranks.isdigit() and size <= int(ranks)


def own_job(size: int) -> Job:
    """For the rank that invites the others to a group of that size."""
    is_local = _is_local(size)
    if _hold and (is_local or not _hold.job.is_local):
        return _hold.job
    with _as_backend_error(), tempfile.TemporaryDirectory(prefix="colld-") as folder:
        _embedded.collctl("certs", folder, "job")
        files = {"--tls-ca": "ca.pem", "--tls-cert": "job.pem", "--tls-key": "job.key"}
        return Job({flag: Path(folder, name).read_text() for flag, name in files.items()}, is_local)


def _address_towards(store: Any) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """This host's address on the network that the job's store is on. Nothing is sent."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    with contextlib.suppress(OSError):
        if isinstance(store, dist.TCPStore):
            routes = socket.getaddrinfo(store.host, store.port, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = routes[0]
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return ipaddress.ip_address(probe.getsockname()[0])
    return None


def _network_flags(job: Job, store: dist.Store) -> list[str]:
    if job.is_local:
        return ["--listen", "127.0.0.1:0"]
    own = _address_towards(store)
    if own is None or own.is_loopback or own.is_link_local:
        return ["--listen", "0.0.0.0:0"]
    return ["--listen", f"[{own}]:0" if own.version == 6 else f"{own}:0"]


def _start(job: Job, store: dist.Store, boot: str) -> _Hold:
    # Containers may share the folder of the sockets.
    place = [job.tls["--tls-cert"], boot, os.stat("/proc/self/ns/net").st_ino]
    name = f"torch-{hashlib.sha256(repr(place).encode()).hexdigest()[:12]}"
    flags, descriptors = _network_flags(job, store), []
    with _as_backend_error(), contextlib.ExitStack() as stack:
        for flag, contents in job.tls.items():
            descriptors.append(os.memfd_create("colld-tls"))
            stack.callback(os.close, descriptors[-1])
            os.write(descriptors[-1], contents.encode())
            flags += [flag, f"/proc/self/fd/{descriptors[-1]}"]
        return _embedded.connect(
            name, lambda path: _Hold(job, path, Client(path)), flags, descriptors
        )


def connect_to_embedded(native: ModuleType, job: Job, store: dist.Store, boot: str) -> Any:
    global _hold
    if _hold and _hold.job == job:
        with contextlib.suppress(dist.DistBackendError):  # somebody has stopped it
            return native.connect(_hold.socket)
    _hold = _start(job, store, boot)
    return native.connect(_hold.socket)
