"""CUDA tensors, on the emulated driver and runtime. `make test-torch-cuda` names this file.

PyTorch's own kernels do nothing there, so data is made and checked on the CPU.
"""

import ctypes
import json
import os
import subprocess
import warnings
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from jobs import run_job

from ranks import signal_between_ranks, wait_until

GPU = torch.device("cuda", 0)
MIB = 1 << 20


def on_gpus(cluster, size, function):
    def run(size, rank_main, killed):
        def on_own_gpu(rank):
            os.environ["CUDA_VISIBLE_DEVICES"] = str(rank + 1)  # 2 and 3 have no peer access
            return rank_main(rank)

        return cluster.run(size, on_own_gpu, killed)

    return run_job(SimpleNamespace(run=run), size, function)


def numbers(rank, count=1003, dtype=torch.float32):
    return (torch.arange(count) % 7 + rank).to(dtype)


def summed(size, count=1003, dtype=torch.float32):
    return sum(numbers(rank, count, dtype) for rank in range(size))


def pooled(count, dtype=torch.float32):
    return dist.group.WORLD._get_backend(GPU).allocate_tensor(count, dtype=dtype, device=GPU)


def daemon_bytes(field):
    """What the daemon has on this rank's GPU."""
    reply = json.loads(subprocess.check_output(["collctl", "devices", "--json"]))
    suffix = f"{int(os.environ['CUDA_VISIBLE_DEVICES']):02}"
    return next(int(gpu[field]) for gpu in reply["devices"] if gpu["uuid"].endswith(suffix))


def expect_idle_daemon():
    wait_until(lambda: daemon_bytes("allocated_bytes") + daemon_bytes("registered_bytes") == 0)


class SlowKernel:
    """Holds up the current stream until it is ended."""

    def __init__(self):
        self.word = torch.zeros(1, dtype=torch.int32, pin_memory=True)
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        wait = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2
        assert wait(stream, ctypes.c_uint64(self.word.data_ptr()), 1, 0) == 0

    def end(self):
        self.word[0] = 1


def test_every_collective_is_exact(cluster):
    size = 3

    def check(rank):
        for stream in torch.cuda.default_stream(), torch.cuda.Stream():
            torch.cuda.set_stream(stream)
            for dtype in torch.float32, torch.bfloat16, torch.int64:
                for count in 1, 70001:
                    x = (
                        pooled(count, dtype)
                        if rank == 1
                        else torch.empty(count, dtype=dtype, device=GPU)
                    )
                    dist.all_reduce(x.copy_(numbers(rank, count, dtype)))
                    assert torch.equal(x.cpu(), summed(size, count, dtype))
            own = numbers(rank).to(GPU)
            every = torch.empty(size * 1003, device=GPU)
            dist.all_gather_into_tensor(every, own, async_op=True).wait()
            assert torch.equal(every.cpu(), torch.cat([numbers(r) for r in range(size)]))
            parts = [torch.empty_like(own) for _ in range(size)]
            dist.all_gather(parts, own)
            assert torch.equal(torch.cat([part.cpu() for part in parts]), every.cpu())
            dist.reduce_scatter_tensor(own, every)
            assert torch.equal(own.cpu(), size * numbers(rank))
            swapped = torch.empty_like(every)
            dist.all_to_all_single(swapped, every)
            assert torch.equal(swapped.cpu(), numbers(rank).repeat(size))
            dist.broadcast(swapped, 1)
            assert torch.equal(swapped.cpu(), numbers(1).repeat(size))
            got = torch.empty_like(own)
            for work in dist.irecv(got, (rank - 1) % size), dist.isend(own, (rank + 1) % size):
                work.wait()
            assert torch.equal(got.cpu(), size * numbers((rank - 1) % size))

    on_gpus(cluster, size, check)


def test_ordinary_tensors_are_shared_until_the_allocator_frees_them(one_daemon):
    def check(rank):
        expect_idle_daemon()
        x = numbers(rank, 3 * MIB).to(GPU)
        work = dist.all_reduce(x[5:], async_op=True)
        wait_until(work.is_completed)
        assert torch.equal(x[5:].cpu(), summed(2, 3 * MIB)[5:])
        assert daemon_bytes("registered_bytes") >= x.nbytes
        assert daemon_bytes("allocated_bytes") == 0, "it was staged"
        del x, work
        wait_until(lambda: torch.cuda.memory_allocated() == 0)
        torch.cuda.empty_cache()  # the emulator aborts if the daemon still has the memory open
        assert daemon_bytes("registered_bytes") == 0

    on_gpus(one_daemon, 2, check)


def test_memory_of_another_allocator_is_staged_with_one_warning(one_daemon, capfd):
    class Foreign:
        def __init__(self, count):
            address = ctypes.c_void_p()
            assert (
                ctypes.CDLL(None).cudaMalloc(ctypes.byref(address), ctypes.c_size_t(4 * count)) == 0
            )
            self.__cuda_array_interface__ = {
                "shape": (count,),
                "typestr": "<f4",
                "data": (address.value, False),
                "version": 2,
            }

    def check(rank):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                x = torch.as_tensor(Foreign(1003), device=GPU).copy_(numbers(rank))
                dist.all_reduce(x)
                assert torch.equal(x.cpu(), summed(1))
        return "".join(str(warning.message) for warning in caught)

    said = on_gpus(one_daemon, 1, check)[0] + capfd.readouterr().err
    assert said.count("colld copies some CUDA tensors in and out") == 1


def test_a_pooled_tensor_is_not_reused_while_a_recorded_stream_may_use_it(one_daemon):
    def check(rank):
        expect_idle_daemon()
        side = torch.cuda.Stream()
        with torch.cuda.stream(side):
            kernel = SlowKernel()
        x = pooled(MIB)
        assert daemon_bytes("allocated_bytes") >= x.nbytes
        address = x.data_ptr()
        x.record_stream(side)
        del x
        assert pooled(MIB).data_ptr() != address
        kernel.end()
        side.synchronize()
        wait_until(lambda: pooled(MIB).data_ptr() == address)
        kept = pooled(1003).copy_(numbers(rank))
        dist.destroy_process_group()
        assert torch.equal(kept.cpu(), numbers(rank))

    on_gpus(one_daemon, 1, check)


def test_a_future_blocks_neither_the_host_nor_the_current_stream(cluster):
    enqueued = signal_between_ranks()

    def check(rank):
        x = numbers(rank).to(GPU)
        if rank == 1:
            assert enqueued.wait(60)
        future = dist.all_reduce(x, async_op=True).get_future()
        assert future.done()
        torch.cuda.current_stream().synchronize()
        result = future.then(lambda done: done.value()[0].clone()).wait()
        enqueued.set()
        assert torch.equal(result.cpu(), summed(2))

    on_gpus(cluster, 2, check)


def test_a_barrier_waits_for_the_current_stream(one_daemon):
    checked = signal_between_ranks()

    def check(rank):
        kernel = SlowKernel() if rank else None
        work = dist.barrier(async_op=True)
        if kernel:
            assert checked.wait(60)
            kernel.end()
        else:
            with pytest.raises(dist.DistBackendError, match="still in flight"):
                work.wait(timedelta(milliseconds=300))
            checked.set()
        work.wait()
        assert torch.cuda.is_initialized() == bool(kernel)

    on_gpus(one_daemon, 2, check)
