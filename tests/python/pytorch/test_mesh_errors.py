"""Errors and collctl in a PyTorch user's terms."""

import os
import re
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import run_job
from torch.distributed.device_mesh import init_device_mesh

import colld.pytorch
from ranks import signal_between_ranks, wait_until


def here(lines_below):
    return f"test_mesh_errors.py:{sys._getframe(1).f_lineno + lines_below}"


def why(group):
    command = ["collctl", "--socket", os.environ["COLLD_SOCKET"], "why", group]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_a_stuck_rank_in_a_mesh_is_named_with_its_group_and_line(cluster):
    failed = signal_between_ranks()

    def rank_main(rank):
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
        tp, data = mesh.get_group("tp"), torch.ones(4)
        sites = here(1), here(2), here(6), here(11)
        dist.all_reduce(data, group=tp)
        dist.all_reduce(data, group=mesh.get_group("dp"))
        if rank != 2:
            failed.wait()
            return None
        dist.all_reduce(data, group=tp, async_op=True)
        wait_until(lambda: "is missing" in why("mesh_tp"))
        verdicts = why("mesh_tp")
        tp._get_backend(torch.device("cpu"))._set_default_timeout(timedelta(seconds=0.1))
        with pytest.raises(dist.DistBackendError) as caught:
            dist.all_gather([data, data.clone()], data.clone(), group=tp)
        failed.set()
        return verdicts, str(caught.value), caught.value.culprits, sites

    verdicts, error, culprits, sites = run_job(cluster, 4, rank_main)[2]
    last, latest, waiting, failing = sites
    stuck = r"global rank 3, group rank 1 \(pid \d+ on .*?\)"
    assert culprits == (3,)
    assert re.match(
        rf'COLLD_ERR_TIMEOUT: group "mesh_tp" \(.*\), all_gather 3 at {failing}: timed out after '
        rf"100 ms: {stuck} has not called \(its last call was all_reduce 1 at {last}, ",
        error,
    )
    lines = next(each for each in verdicts.split("\n\n") if "is missing" in each).splitlines()
    assert re.fullmatch(r'group "mesh_tp" \(.*\): global rank 3 is missing', lines[0])
    assert f"in all_reduce 2 at {waiting} for global rank 3" in lines[1]
    assert re.match(rf"  {stuck} is .*; its last call was all_reduce 1 at {last}, ", lines[2])
    assert re.search(rf'last called in group "mesh_dp" \(.*\) at {latest}$', lines[2])


def test_an_error_out_of_backward_has_its_line_and_culprits(cluster):
    def rank_main(rank):
        pair = dist.new_group([1, 2], group_desc="dp")
        if rank == 0:
            return
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2), process_group=pair)
        loss = model(torch.ones(2)).sum()
        sites = here(3), here(5)
        with pytest.raises(RuntimeError, match='group "dp"') as caught:
            if rank == 1:
                loss.backward()
            else:
                dist.barrier(pair)
        assert f") at {sites[0]} called all_reduce, but global rank 2" in str(caught.value)
        assert f") at {sites[1]} called barrier" in str(caught.value)
        assert colld.pytorch.culprits(caught.value) == (1, 2)
        assert dist.DistBackendError("another backend's").culprits == ()

    run_job(cluster, 3, rank_main)


@pytest.mark.parametrize("missing", [1, 2])
def test_a_rank_that_misses_new_group_is_named_globally(one_daemon, missing):
    failed = signal_between_ranks()

    def rank_main(rank):
        if rank == 3 - missing:
            with pytest.raises(dist.DistBackendError, match=f"global rank {missing}$") as caught:
                dist.new_group([1, 2], timeout=timedelta(seconds=0.3))
            assert caught.value.culprits == (missing,)
            failed.set()
        failed.wait()

    run_job(one_daemon, 3, rank_main)
