"""PyTorch's own NCCL backend, unmodified.

PyTorch's kernels do nothing on the emulator, so data is made and checked on the CPU.
"""

import faulthandler
import os
import re
import resource
import signal
import subprocess
import tempfile
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from ranks import PATIENCE, die, signal_between_ranks, wait_until

GPU = torch.device("cuda", 0)
RANKS = 4
EVERYONE = range(RANKS)
COUNT = 1003


def run_job(cluster, function, killed=(), options=None, **environment):
    def rank_main(rank):
        os.environ.update(environment)
        store = dist.FileStore(f"{folder}/store", RANKS)
        timeout = timedelta(seconds=PATIENCE)
        torch.cuda.set_device(GPU)
        more = options or {"device_id": GPU}
        dist.init_process_group(
            "nccl", store=store, rank=rank, world_size=RANKS, timeout=timeout, **more
        )
        result = function(rank)
        if dist.is_initialized():
            dist.destroy_process_group()
        return result

    with tempfile.TemporaryDirectory() as folder:
        return cluster.run(RANKS, rank_main, killed)


def numbers(rank, count=COUNT, dtype=torch.float32):
    return (torch.arange(count) % 7 + rank).to(dtype)


def summed(ranks=EVERYONE, count=COUNT, dtype=torch.float32):
    return sum(numbers(rank, count, dtype) for rank in ranks)


def blank(count=COUNT):
    return torch.full((count,), -1.0).to(GPU)


def holds(tensors, expected):
    on_cpu = torch.cat([x.cpu() for x in tensors]) if isinstance(tensors, list) else tensors.cpu()
    return torch.equal(on_cpu, expected)


def reductions(rank):
    for dtype in torch.float32, torch.bfloat16, torch.int64:
        x = numbers(rank, 70001, dtype).to(GPU)
        dist.all_reduce(x)
        assert holds(x, summed(EVERYONE, 70001, dtype))
    for op, expected in (dist.ReduceOp.MAX, numbers(3)), (dist.ReduceOp.AVG, summed() / 4):
        x = numbers(rank).to(GPU)
        dist.all_reduce(x, op, async_op=True).wait()
        assert holds(x, expected)
    x = numbers(rank).to(GPU)
    dist.reduce(x, 1)
    assert holds(x, summed() if rank == 1 else numbers(rank))
    dist.reduce_scatter_tensor(x, numbers(rank, RANKS * COUNT).to(GPU))
    assert holds(x, summed(EVERYONE, RANKS * COUNT).chunk(RANKS)[rank])


def premultiplied_sums(rank):
    x = numbers(rank).to(GPU)
    dist.all_reduce(x, dist._make_nccl_premul_sum(0.25))
    assert holds(x, summed() / 4)
    many = numbers(rank, RANKS * COUNT).to(GPU)
    factor = torch.tensor([rank + 1.0]).to(GPU)
    dist.reduce_scatter_tensor(x, many, dist._make_nccl_premul_sum(factor))
    scaled = sum(numbers(r, RANKS * COUNT) * (r + 1) for r in EVERYONE)
    assert holds(x, scaled.chunk(RANKS)[rank]) and holds(many, numbers(rank, RANKS * COUNT))


def copies(rank):
    own, every = numbers(rank).to(GPU), blank(RANKS * COUNT)
    gathered = torch.cat([numbers(r) for r in EVERYONE])
    dist.all_gather_into_tensor(every, own)
    assert holds(every, gathered)
    parts = [blank() for _ in EVERYONE]
    dist.all_gather(parts, own)
    assert holds(parts, gathered)
    parts = [blank() for _ in EVERYONE] if rank == 2 else None
    dist.gather(own, parts, 2)
    assert rank != 2 or holds(parts, gathered)
    x = blank()
    dist.scatter(x, parts, 2)
    assert holds(x, numbers(rank))
    dist.broadcast(x, 3)
    assert holds(x, numbers(3))
    swapped = torch.cat([numbers(r, RANKS * COUNT).chunk(RANKS)[rank] for r in EVERYONE])
    dist.all_to_all_single(every, numbers(rank, RANKS * COUNT).to(GPU))
    assert holds(every, swapped)
    uneven = blank(RANKS * rank)
    dist.all_to_all_single(uneven, numbers(rank, 6).to(GPU), [rank] * RANKS, list(EVERYONE))
    assert holds(uneven, torch.cat([numbers(r, 6).split(list(EVERYONE))[rank] for r in EVERYONE]))
    dist.barrier()


def sends(rank):
    own, x = numbers(rank).to(GPU), blank()
    for sending in rank % 2, not rank % 2:
        dist.send(own, rank ^ 1) if sending else dist.recv(x, rank ^ 1)
    assert holds(x, numbers(rank ^ 1))
    left, right = (rank - 1) % RANKS, (rank + 1) % RANKS
    ring = [dist.P2POp(dist.isend, own, right), dist.P2POp(dist.irecv, x, left)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert holds(x, numbers(left))


def subgroups(rank):
    three = dist.new_group([0, 2, 3])
    halves = dist.split_group(split_ranks=[[0, 1], [2, 3]])
    for group in [halves] + [three] * (rank != 1):
        x = numbers(rank).to(GPU)
        dist.all_reduce(x, group=group)
        assert holds(x, summed(dist.get_process_group_ranks(group)))


def test_collectives_sends_subgroups_and_premultiplied_sums(gpus):
    def check(rank):
        for part in reductions, premultiplied_sums, copies, sends, subgroups:
            part(rank)
        with torch.cuda.stream(torch.cuda.Stream()):
            reductions(rank)
        assert "default_pg" in subprocess.check_output(["collctl", "groups"], text=True)
        dist.barrier()

    run_job(gpus, check)


def test_communicators_that_do_not_block(two_daemons):
    def check(rank):
        for part in reductions, sends, subgroups:
            part(rank)

    run_job(two_daemons, check, TORCH_NCCL_USE_COMM_NONBLOCKING="1")


CULPRIT = 2
NAMED = r"rank 2 \(pid \d+"
SURVIVORS = [0, 1, 3]
# Or PyTorch waits 15 s for its flight recorder.
NO_DUMP = {"TORCH_FR_DUMP_ON_TIMEOUT": "0"}


class Fault:
    """The culprit waits until the others have queued an all-reduce, and a flag's copy after it."""

    def __init__(self, kind):
        self.killed = [CULPRIT] if kind == "kill" else []
        self.queued = {rank: signal_between_ranks() for rank in SURVIVORS}

    def strike(self, rank):
        x = numbers(rank, COUNT - (rank == CULPRIT)).to(GPU)
        one, flag = torch.ones(1).to(GPU), torch.zeros(1, pin_memory=True)
        reductions(rank)
        if rank == CULPRIT:
            assert all(event.wait(PATIENCE) for event in self.queued.values())
            if self.killed:
                die()
            dist.all_reduce(x, async_op=True)
            return None
        dist.all_reduce(x)
        flag.copy_(one, non_blocking=True)
        self.queued[rank].set()
        return flag


def await_error():
    backend = dist.group.WORLD._get_backend(GPU)
    wait_until(lambda: backend.get_error() != torch._C._distributed_c10d.ErrorType.SUCCESS)


@pytest.mark.parametrize("kind", ["mismatch", "kill"])
def test_a_failure_names_the_rank_and_holds_later_work_until_the_end(cluster, kind):
    fault = Fault(kind)

    def check(rank):
        flag = fault.strike(rank)
        await_error()
        with pytest.raises(RuntimeError, match=NAMED):
            dist.barrier()
        time.sleep(0.2)  # a stream that had been released would need far less
        assert flag is None or flag.item() == 0
        if rank == 1:
            dist.destroy_process_group()
        else:
            dist.distributed_c10d._abort_process_group()
        wait_until(lambda: flag is None or flag.item() == 1)

    run_job(cluster, check, fault.killed, TORCH_NCCL_ASYNC_ERROR_HANDLING="0", **NO_DUMP)


def test_a_shrink_leaves_out_a_rank_that_hangs(two_daemons):
    done = signal_between_ranks()

    def check(rank):
        reductions(rank)
        if rank == CULPRIT:
            assert done.wait(PATIENCE)
            return
        group = dist.shrink_group([CULPRIT], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
        x = numbers(rank).to(GPU)
        dist.all_reduce(x, group=group)
        assert holds(x, summed(SURVIVORS))
        done.set()

    run_job(two_daemons, check)


def test_the_survivors_reconfigure_after_a_death_in_a_call(two_daemons):
    fault = Fault("kill")

    def reconfigure(store, number, rank, ranks):
        store.set(f"handle/{number}/{rank}", dist._get_reconfigure_handle())
        handles = [store.get(f"handle/{number}/{r}").decode() for r in ranks]
        dist._reconfigure(uuid=number, handles=handles).wait()

    def check(rank):
        store = dist.distributed_c10d._get_default_store()
        reconfigure(store, 1, rank, EVERYONE)
        flag = fault.strike(rank)
        await_error()
        reconfigure(store, 2, rank, SURVIVORS)
        x = numbers(rank).to(GPU)
        dist.all_reduce(x)
        assert holds(x, summed(SURVIVORS)) and flag.item() == 1

    run_job(two_daemons, check, fault.killed, {"enable_reconfigure": True}, **NO_DUMP)


def test_by_default_pytorch_ends_every_rank_before_it_sees_the_output(two_daemons, capfd):
    fault = Fault("mismatch")
    went_on = signal_between_ranks()

    def check(rank):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        flag = fault.strike(rank)
        wait_until(lambda: flag is not None and flag.item() == 1)
        went_on.set()

    with pytest.raises(AssertionError) as ended:
        run_job(two_daemons, check, **NO_DUMP)
    assert str(ended.value).count(f"exited with {-signal.SIGABRT}") == RANKS
    assert not went_on.is_set()
    assert len(re.findall(f"^colld: .*{NAMED}", capfd.readouterr().err, re.MULTILINE)) == RANKS
