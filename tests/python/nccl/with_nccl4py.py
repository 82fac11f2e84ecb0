"""NVIDIA's Python binding, unmodified."""

import multiprocessing
import os

import nccl.core as nccl
import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core import Device
from nccl.bindings.nccl import NCCLError

os.environ["EMULATOR_ALL_CALLS"] = "1"

RANKS = 4
COUNT = 1003


class Array:
    """float32 in memory from ncclMemAlloc."""

    def __init__(self, values):
        values = np.ascontiguousarray(values, np.float32)
        self.buffer = nccl.mem_alloc(values.nbytes)
        self.size, self.address = values.size, int(self.buffer.handle)
        assert not driver.cuMemcpyHtoD(self.address, values, values.nbytes)[0]
        Device().sync()
        self.__cuda_array_interface__ = {
            "shape": (self.size,),
            "typestr": "<f4",
            "data": (self.address, False),
            "version": 3,
        }

    def holds(self, expected):
        values = np.empty(self.size, np.float32)
        Device().sync()
        assert not driver.cuMemcpyDtoH(values, self.address, values.nbytes)[0]
        return np.array_equal(values, expected)


def numbers(rank, blocks=1):
    return np.arange(blocks * COUNT) % 11 + rank


class Mailbox:
    def __init__(self):
        self.queue = multiprocessing.get_context("fork").SimpleQueue()

    def post(self, unique_id, copies):
        for _ in range(copies):
            self.queue.put(bytes(unique_id))

    def take(self):
        return nccl.UniqueId.from_bytes(self.queue.get())


def join(mailbox, rank, size):
    if rank == 0:
        mailbox.post(nccl.get_unique_id(), size)
    return nccl.Communicator.init(size, rank, mailbox.take())


def sums_on(comm, members):
    x = Array(numbers(members[comm.rank]))
    comm.allreduce(x, x, nccl.SUM)
    return comm.nranks == len(members) and x.holds(sum(map(numbers, members)))


def test_collectives_sends_and_splits(gpus):
    mailbox = Mailbox()

    def check(rank):
        Device().set_current()
        comm = join(mailbox, rank, RANKS)
        everyone = range(RANKS)
        own, got = Array(numbers(rank)), Array(np.zeros(COUNT))
        many, gathered = Array(numbers(rank, RANKS)), Array(np.zeros(RANKS * COUNT))
        block = slice(rank * COUNT, (rank + 1) * COUNT)
        comm.register_buffer(many)
        comm.register_window(gathered)
        assert sums_on(comm, everyone)
        comm.allreduce(own, got, comm.create_pre_mul_sum(0.5, nccl.FLOAT32))
        assert got.holds(sum(map(numbers, everyone)) / 2)
        comm.reduce(own, got, nccl.MAX, root=1)
        assert rank != 1 or got.holds(numbers(RANKS - 1))
        comm.broadcast(own, got, 2)
        assert got.holds(numbers(2))
        comm.reduce_scatter(many, got, nccl.SUM)
        assert got.holds(sum(numbers(r, RANKS) for r in everyone)[block])
        comm.scatter(many, got, 3)
        assert got.holds(numbers(3, RANKS)[block])
        comm.alltoall(many, gathered)
        assert gathered.holds(np.concatenate([numbers(r, RANKS)[block] for r in everyone]))
        comm.allgather(own, gathered)
        assert gathered.holds(np.concatenate([numbers(r) for r in everyone]))
        with nccl.group():
            comm.send(own, (rank + 1) % RANKS)
            comm.recv(got, (rank - 1) % RANKS)
        assert got.holds(numbers((rank - 1) % RANKS))

        half = comm.split(rank % 2)
        assert sums_on(half, everyone[rank % 2 :: 2])
        half.destroy()
        assert comm.properties.rank == rank and not comm.device_api_support
        with pytest.raises(NCCLError):
            comm.suspend()
        assert "ncclCommSuspend is not supported" in comm.get_last_error()
        comm.finalize()
        comm.destroy()

    gpus.run(RANKS, check)


def test_a_communicator_grows_and_shrinks(gpus):
    first, second = Mailbox(), Mailbox()

    def check(rank):
        Device().set_current()
        if rank < 2:
            small = join(first, rank, 2)
            if rank == 1:
                second.post(small.get_unique_id(), 2)
            large = small.grow(RANKS)
            assert sums_on(small, [0, 1])
            small.destroy()
        else:
            large = nccl.Communicator().grow(RANKS, second.take(), rank)
        assert sums_on(large, range(RANKS))
        if rank != 1:
            rest = large.shrink([1])
            assert sums_on(rest, [0, 2, 3])
            rest.destroy()
        large.destroy()

    gpus.run(RANKS, check)
