"""Runs a function on forked ranks that have called init_process_group."""

import os
import re
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist

from colld.pytorch import _replace
from ranks import PATIENCE

RELEASE = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))

# Gloo aborts if the last reference to a group goes on one of its own threads, as a hook's may.
gloo_groups = []


def replace(names):
    """What `import torch` does if the variable is set."""
    os.environ["COLLD_REPLACE"] = names
    _replace.install()


def run_job(cluster, size, function, backend="colld", killed=(), prepare=None, **options):
    def rank_main(rank):
        if prepare:
            prepare(rank)
        store = dist.FileStore(f"{folder}/store", size)
        timeout = timedelta(seconds=PATIENCE)
        dist.init_process_group(
            backend, store=store, rank=rank, world_size=size, timeout=timeout, **options
        )
        if backend == "gloo":
            gloo_groups.append(dist.group.WORLD)
        result = function(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
        return result

    with tempfile.TemporaryDirectory() as folder:
        return cluster.run(size, rank_main, killed)
