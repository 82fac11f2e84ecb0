"""COLLD_REPLACE: programs that ask for Gloo or NCCL."""

import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import replace, run_job

from colld import pytorch
from ranks import collctl, signal_between_ranks


def served_by_colld(group):
    backends = {device.type: group._get_backend(device) for device in group._device_types}
    return {
        device for device, each in backends.items() if isinstance(each, pytorch._native.Backend)
    }


@pytest.mark.parametrize(
    ("names", "asked", "devices"),
    [
        ("gloo", "gloo", {"cpu", "cuda"}),
        ("nccl", "nccl", {"cuda"}),
        ("GLOO, nccl", "cpu:gloo,cuda:nccl", {"cpu", "cuda"}),
        ("nccl", "cpu:gloo,cuda:nccl", {"cuda"}),
        ("nccl", "gloo", set()),
    ],
)
def test_groups_keep_their_name_and_their_devices(one_daemon, names, asked, devices):
    def check(rank):
        options = dist.ProcessGroupGloo._Options()
        for group in (dist.group.WORLD, dist.new_group(), dist.new_group(pg_options=options)):
            assert dist.get_backend(group) == asked
            assert served_by_colld(group) == devices
        assert "colld" not in dist.get_backend_config()

    run_job(one_daemon, 2, check, backend=asked, prepare=lambda rank: replace(names))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_calls_that_only_gloo_gets_are_served(two_daemons):
    timed_out = signal_between_ranks()

    def check(rank):
        dist.monitored_barrier()
        other = dist.new_group(backend="gloo")
        if rank == 2:
            timed_out.wait()
        elif rank == 1:
            with pytest.raises(dist.DistBackendError, match=r"rank 2 \(pid"):
                dist.monitored_barrier(other)
        else:
            dist.distributed_c10d._set_pg_timeout(timedelta(milliseconds=50))
            with pytest.raises(dist.DistBackendError, match="TIMEOUT"):
                dist.all_reduce(torch.ones(1))
            with pytest.raises(dist.DistBackendError, match=r"timed out in monitoredBarrier.*2"):
                dist.monitored_barrier(other, timedelta(seconds=2))
            timed_out.set()

    run_job(two_daemons, 3, check, backend="gloo", prepare=lambda rank: replace("gloo"))


def test_an_unknown_name_is_refused(one_daemon):
    def rank_main(rank):
        replace("glue")
        with pytest.raises(ValueError, match=r'gloo, nccl or gloo,nccl, not "glue"'):
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

    one_daemon.run(1, rank_main)


UNCHANGED = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(1 + dist.get_rank())
dist.all_reduce(total)
os.write(1, f"{total} {dist.group.WORLD._get_backend(total.device).name()}\\n".encode())
dist.destroy_process_group()
"""


def test_an_unchanged_program_runs_under_collctl_run(monkeypatch):
    monkeypatch.setenv("COLLD_REPLACE", "gloo")
    result = collctl("run", "-n", 2, "--daemons", 2, "--torch", sys.executable, "-c", UNCHANGED)
    assert (result.returncode, result.stdout) == (0, "3 colld\n" * 2), result.stderr
