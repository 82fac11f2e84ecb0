"""The torch.distributed backend "colld". `import torch` registers it through an entry point.

Nothing here may fail or be slow on import, since that happens within everyone's `import torch`.
"""

import dataclasses
import os
import sys
import time
from datetime import timedelta
from types import ModuleType
from typing import Any

from colld import _process
from colld.pytorch import _replace

__all__ = ["Options", "culprits", "find_lost_ranks", "new_process_group", "register"]

_native: ModuleType | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The `pg_options` of `init_process_group` and `new_group`.

    What a subgroup leaves as None it has from the world, whose defaults are False and 10.
    """

    reproducible: bool | None = None
    """Every reduction equals a loop over the ranks, bit for bit, wherever they run."""
    weight: int | None = None
    """The group's share of a busy daemon, 1 to 100."""


def register() -> None:
    """Makes the backend known. Only needed with TORCH_DEVICE_BACKEND_AUTOLOAD=0."""
    import torch.distributed as dist

    if dist.is_available() and "colld" not in dist.Backend.backend_list:
        dist.Backend.register_backend("colld", _create, extended_api=True, devices=["cpu", "cuda"])
        if os.environ.get("COLLD_REPLACE"):
            _replace.install()


def new_process_group(
    store: Any,
    rank: int,
    size: int,
    *,
    timeout: timedelta = timedelta(minutes=30),
    options: Options | None = None,
) -> Any:
    """Makes a `ProcessGroup` of the ranks that share `store`, for libraries such as torchft.

    It needs no `init_process_group`, and is not one of the world's subgroups.
    """
    from colld.pytorch import _elastic

    register()
    return _elastic.new_process_group(store, rank, size, timeout, options)


def find_lost_ranks(group: Any = None, *, min_size: int | None = None) -> list[int]:
    """Returns the group's ranks that have not survived a failure, for `dist.shrink_group`.

    All survivors call it, and all get the same list. It breaks the group, and raises if fewer than
    `min_size` ranks are left: by default a majority, so that a split network leaves only one job.
    """
    import torch.distributed as dist

    group = dist.distributed_c10d._get_default_group() if group is None else group
    backends = _backends_of(group)
    if not backends:
        raise ValueError("find_lost_ranks needs a process group whose backend is colld")
    return list(
        backends[0].find_lost_ranks(group.size() // 2 + 1 if min_size is None else min_size)
    )


def _backends_of(group: Any) -> list[Any]:
    """colld's, for each device type on which it serves the group."""
    backends = (group._get_backend(device) for device in group._device_types)
    # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps them.
    unwrapped = (getattr(backend, "wrapped_pg", backend) for backend in backends)
    return [backend for backend in unwrapped if _native and isinstance(backend, _native.Backend)]


def _completed(options: Options) -> Options:
    import torch.distributed as dist

    of_world = _backends_of(dist.group.WORLD) if dist.is_initialized() else []
    inherited: Any = of_world[0] if of_world else Options(reproducible=False, weight=10)
    given = {name: value for name, value in vars(options).items() if value is not None}
    return Options(**{"reproducible": inherited.reproducible, "weight": inherited.weight} | given)


def _create(group: Any, options: object) -> object:
    import torch

    from colld.pytorch import _build, _elastic, _labels, _rendezvous

    global _native
    # Under COLLD_REPLACE, others are meant for the backend that the program asked for.
    if options is None or (_replace.names() and not isinstance(options, Options)):
        options = Options()
    if not isinstance(options, Options):
        raise TypeError(f"pg_options must be a colld.pytorch.Options, not {type(options).__name__}")
    if _native is None:
        _native = _build.load()
    _labels.install(_native)
    _elastic.mark_shrunk_groups()
    _process.at_end(_close_all)
    # ShardedTensor communicates on a GPU if the backend lists one. Counting does not start CUDA.
    if not torch.cuda.device_count():
        torch.distributed.Backend.backend_capability["colld"] = ["cpu"]
    # DDP asks a backend for its buckets only if this is set.
    os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
    if getattr(group, "enable_reconfigure", False):
        return _native.await_reconfigure(
            _rendezvous.identity_in(_native, group, _completed(options))
        )
    with _labels.joining(group.global_ranks_in_group):
        return _rendezvous.join(_native, group, _completed(options))


def culprits(error: BaseException) -> tuple[int, ...]:
    """The global ranks that colld blames, also where PyTorch has made the error a RuntimeError."""
    if "culprits" in vars(error):
        return tuple(vars(error)["culprits"])
    return tuple(_native.culprits_of(str(error).encode(errors="replace"))) if _native else ()


def _close_all() -> None:
    if _native is not None and _native.close_all():
        _let_woken_threads_return()


def _let_woken_threads_return() -> None:
    """A daemon thread that came back from C++ into a finalising interpreter would abort it."""
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline and any(
        frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d"
        for frame in sys._current_frames().values()
    ):
        time.sleep(0.001)
