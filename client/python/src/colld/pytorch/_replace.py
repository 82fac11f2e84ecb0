"""COLLD_REPLACE: a program that asks for Gloo or NCCL gets colld, under the name that it asked for.

Before 2.14, PyTorch cannot be told to make those two differently. So this wraps the one function
through which every release makes its groups.
"""

import functools
import inspect
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

_REPLACEABLE = {"gloo", "nccl"}


def names() -> set[str]:
    words = os.environ.get("COLLD_REPLACE", "").lower().replace(",", " ").split()
    if not _REPLACEABLE.issuperset(words):
        raise ValueError(
            f'COLLD_REPLACE takes gloo, nccl or gloo,nccl, not "{os.environ["COLLD_REPLACE"]}"'
        )
    return set(words)


def _replacing(make_group: Callable[..., Any]) -> Callable[..., Any]:
    from torch.distributed import distributed_c10d as c10d

    @functools.wraps(make_group)
    def make(*arguments: Any, **options: Any) -> Any:
        call = inspect.signature(make_group).bind(*arguments, **options)
        asked = call.arguments["backend"]
        config = c10d.BackendConfig(asked)
        backends = config.get_device_backend_map()
        ours = {device: "colld" for device, name in backends.items() if name in names()}
        if not ours:
            return make_group(*arguments, **options)
        given = ",".join(f"{device}:{name}" for device, name in (backends | ours).items())
        call.arguments["backend"] = given
        # PyTorch takes a group that is bound to a GPU for NCCL's, and splits it as only NCCL can.
        if "cuda" in ours:
            call.arguments["device_id"] = None
        group, store = make_group(*call.args, **call.kwargs)
        if c10d._world.pg_map.get(group) == (given, store):
            # Programs, and PyTorch itself, choose what to call by these names.
            c10d._world.pg_map[group] = (asked, store)
            c10d._world.pg_backend_config[group] = str(config)
            if "cuda" in ours or len(ours) == len(backends):
                group._set_default_backend(c10d.ProcessGroup.BackendType.CUSTOM)
        return group, store

    return make


def _setting_ours_too(set_timeout: Callable[..., None]) -> Callable[..., None]:
    from torch.distributed import distributed_c10d as c10d

    from colld.pytorch import _backends_of

    @functools.wraps(set_timeout)
    def set_all(timeout: timedelta, group: Any = None) -> None:
        group = c10d._get_default_group() if group is None else group
        ours = [] if c10d._rank_not_in_group(group) else _backends_of(group)
        for backend in ours:
            backend._set_default_timeout(timeout)
        if not ours or len(ours) < len(group._device_types):
            set_timeout(timeout, group)

    return set_all


def install() -> None:
    from torch.distributed import distributed_c10d as c10d

    c10d._new_process_group_helper = _replacing(c10d._new_process_group_helper)
    # Before 2.14, it passes over all but PyTorch's own classes.
    if hasattr(c10d, "_set_pg_timeout"):
        c10d._set_pg_timeout = _setting_ours_too(c10d._set_pg_timeout)
