"""Groups that are split, shrunk and reconfigured, and those that are made without a world."""

import copy
import os
import re
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from jobs import RELEASE, run_job

import colld.pytorch
from ranks import PATIENCE, die, signal_between_ranks

ROOT = Path(__file__).parents[3]
SHRINK_ABORT = 1


def since(major, minor):
    return pytest.mark.skipif((major, minor) > RELEASE, reason=f"needs PyTorch {major}.{minor}")


def gathered(value, group=None):
    parts = [torch.tensor(-1) for _ in range((group or dist.group.WORLD).size())]
    dist.all_gather(parts, torch.tensor(value), group)
    return [int(part) for part in parts]


@since(2, 10)
def test_a_group_splits_without_the_ranks_that_it_leaves_out(cluster):
    def run(rank):
        if rank == 1:
            return gathered(rank)
        part = dist.group.WORLD.split_group([0, 2], timeout=timedelta(seconds=77))
        backend = part._get_backend(torch.device("cpu"))
        assert (backend.reproducible, backend.weight) == (True, 7)
        assert copy.deepcopy(backend.options)._timeout == timedelta(seconds=77)
        assert (part.rank(), gathered(rank, part)) == (rank // 2, [0, 2])
        return gathered(rank)

    options = colld.pytorch.Options(reproducible=True, weight=7)
    assert run_job(cluster, 3, run, pg_options=options) == [[0, 1, 2]] * 3


@since(2, 16)
def test_split_group_and_new_group_on_a_bound_world(two_daemons):
    def run(rank):
        halves = dist.split_group(split_ranks=[[0, 3], [1, 2]])
        again = dist.split_group(split_ranks=[[0, 3], [1, 2]], group_desc="halves")
        pair = dist.new_group([0, 1])
        lone = dist.split_group(halves, [[1]])
        assert isinstance(lone, dist.ProcessGroup) == (rank >= 2)
        assert rank >= 2 or gathered(rank, pair) == [0, 1]
        assert gathered(rank, again) == dist.get_process_group_ranks(halves)
        if rank in (0, 3):
            expected = r"COLLD_ERR_MISMATCH.*halves.*global rank 3"
            with pytest.raises(dist.DistBackendError, match=expected):
                dist.all_reduce(torch.ones(1 + rank), group=again)
        return gathered(rank, halves)

    outcomes = run_job(two_daemons, 4, run, device_id=torch.device("cpu", 0))
    assert outcomes == [[0, 3], [1, 2], [1, 2], [0, 3]]


@since(2, 10)
def test_a_healthy_world_shrinks_after_its_last_call(cluster):
    def run(rank):
        data = torch.ones(1_000_000)
        work = dist.all_reduce(data, async_op=True)
        if rank != 1:
            dist.shrink_group([1])
        work.wait()
        assert data.equal(torch.full_like(data, 3))
        if rank == 1:
            return None
        assert dist.group.WORLD.name() == "custom"  # or DDP would take it for Gloo's class
        outcome = dist.get_rank(), gathered(rank)
        # Errors follow PyTorch's new numbers.
        with pytest.raises(dist.DistBackendError, match=r"MISMATCH(?!.*global rank).*rank 1 \(pid"):
            dist.all_reduce(torch.ones(1 + rank))
        return outcome

    assert run_job(cluster, 3, run) == [(0, [0, 2]), None, (1, [0, 2])]


@since(2, 10)
def test_a_subgroup_shrinks_while_a_call_waits_for_the_excluded_rank(two_daemons):
    called = [signal_between_ranks() for _ in range(2)]

    def run(rank):
        group = dist.new_group([0, 1, 2])
        if rank < 2:
            stuck = dist.barrier(group, async_op=True)
            called[rank].set()
            called[1 - rank].wait()
            group = dist.shrink_group([2], group, SHRINK_ABORT)
            with pytest.raises(dist.DistBackendError, match="COLLD_ERR_ABORTED"):
                stuck.wait()
            assert gathered(rank, group) == [0, 1]
        return gathered(rank)

    assert run_job(two_daemons, 3, run) == [[0, 1, 2]] * 3


@since(2, 10)
def test_the_survivors_find_out_who_is_lost(cluster):
    refused = [signal_between_ranks() for _ in range(4)]

    def run(rank):
        dist.barrier()
        if rank in (0, 4):
            die()
        with pytest.raises(dist.DistBackendError, match="COLLD_ERR_LOST"):
            dist.barrier()
        with pytest.raises(dist.DistBackendError, match=r"COLLD_ERR_LOST.*rank 4 \(pid"):
            dist.shrink_group([0])
        refused[rank].set()
        for other in refused[1:]:
            other.wait()
        assert colld.pytorch.find_lost_ranks() == [0, 4]
        with pytest.raises(ValueError, match=r"without ranks \[0, 4\]"):
            dist.shrink_group([0])
        dist.shrink_group(colld.pytorch.find_lost_ranks())
        return gathered(rank)

    assert run_job(cluster, 5, run, killed={0, 4}) == [None, *[[1, 2, 3]] * 3, None]


def test_a_group_needs_no_world(cluster, tmp_path):
    """As torchft makes them: one after another, on prefixes of a store, with abort in between."""

    def run(rank):
        store = dist.FileStore(str(tmp_path / "store"))
        options = colld.pytorch.Options(weight=3)
        for members in [0, 1, 2], [2, 0]:
            if rank in members:
                group = colld.pytorch.new_process_group(
                    dist.PrefixStore(str(members), store),
                    members.index(rank),
                    len(members),
                    options=options,
                )
                assert gathered(rank, group) == members
                assert group._get_backend(torch.device("cpu")).weight == 3
                group.abort()
        assert not dist.is_initialized()

    cluster.run(3, run)


@since(2, 14)
def test_a_group_is_reconfigured_through_a_loss_and_a_replacement(cluster, tmp_path):
    def reconfigure(round, rank, members, ordered=True):
        exchange = dist.FileStore(str(tmp_path / "handles"))
        exchange.set(f"{round}/{rank}", dist._get_reconfigure_handle())
        handles = [exchange.get(f"{round}/{member}").decode() for member in members]
        dist._reconfigure(round, handles if ordered else set(handles)).wait()
        assert dist.get_world_size() == len(members)
        everyone = gathered(rank)
        assert everyone[dist.get_rank()] == rank
        assert everyone == members if ordered else sorted(everyone) == members

    def run(rank):
        # Each has a store and a world of its own.
        dist.init_process_group(
            "colld", store=dist.HashStore(), rank=0, world_size=3, enable_reconfigure=True
        )
        assert dist._supports_reconfigure()
        with pytest.raises(dist.DistBackendError, match="reconfigure"):
            dist.barrier()
        if rank < 3:
            reconfigure(1, rank, [0, 1, 2])
            if rank == 0:
                die()
            with pytest.raises(dist.DistBackendError, match="COLLD_ERR_LOST"):
                dist.barrier()
            reconfigure(2, rank, [2, 1])
            with pytest.raises(ValueError, match="own handle"):
                dist._reconfigure(9, [])
            with pytest.raises(ValueError, match="not one of colld's"):
                dist._reconfigure(9, ["nonsense", dist._get_reconfigure_handle()])
            assert gathered(rank) == [2, 1]
        reconfigure(3, rank, [1, 2, 3], ordered=False)
        dist.destroy_process_group()

    cluster.run(4, run, killed={0})


@since(2, 10)
def test_the_example_trains_through_a_killed_rank(tmp_path):
    example = [ROOT / "client/python/examples/train_elastic.py", ROOT / "README.md"]
    command = [
        *("collctl", "run", "-n", "3", "--daemons", "2", "--keep-going", "--"),
        *("sh", "-c", '[ "$COLLD_RANK" != 0 ] || echo "pid $$"; exec "$@"', "-", sys.executable),
        *(*example, tmp_path / "store", "--steps", "20"),
    ]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    output = ""
    with subprocess.Popen(["timeout", str(2 * PATIENCE), *command], **options) as job:
        for line in job.stdout:
            output += line
            if line.startswith("step 1:") and "lost ranks" not in output:
                os.kill(int(re.search(r"^pid (\d+)", output, re.MULTILINE)[1]), signal.SIGKILL)
    expected = r"lost ranks \[0\]\n2 ranks go on after step [1-9].*equal on all 2 ranks"
    assert re.search(expected, output, re.DOTALL), output
    assert "exited with status" not in output
    losses = [float(loss) for loss in re.findall(r"^step \d+: loss (.+)", output, re.MULTILINE)]
    assert losses[-1] < 0.8 * losses[0]
