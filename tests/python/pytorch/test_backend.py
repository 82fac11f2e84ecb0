"""What PyTorch's own tests leave out: layouts, types, lifetimes and failures."""

import gc
import os
import threading
import time
import weakref
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from jobs import run_job
from torch.distributed import _functional_collectives as functional
from torch.testing import assert_close

import colld.pytorch
from colld.pytorch import _rendezvous
from ranks import board_bytes_touched, die, seconds_to_interrupt, signal_between_ranks, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


def backend():
    return dist.group.WORLD._get_backend(torch.device("cpu"))


def is_colld_memory(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < end:
            return "memfd:" in line
    return False


@pytest.mark.parametrize("async_op", [False, True])
def test_strided_tensors_are_touched_only_where_they_lie(cluster, async_op):
    def check(rank):
        def call(function, *arguments):
            work = function(*arguments, async_op=async_op)
            assert not async_op or work.wait()

        square = torch.tensor([[1, 2], [3, 4]]) + 10 * rank
        call(dist.broadcast, square[:, 0], 1)
        assert square.tolist() == [[11, 2 + 10 * rank], [13, 4 + 10 * rank]]
        call(dist.all_reduce, square[:, 1])
        assert square.tolist() == [[11, 14], [13, 18]]
        wide = torch.zeros(4, 2, dtype=torch.long)
        call(dist.all_gather_into_tensor, wide[:, 1], square[:, 0] + rank)
        assert wide.tolist() == [[0, 11], [0, 13], [0, 12], [0, 14]]
        call(dist.reduce_scatter_tensor, square[:, 0], wide[:, 1])
        assert square.tolist() == [[22 + 2 * rank, 14], [26 + 2 * rank, 18]]
        if rank == 0:
            dist.send(torch.tensor([[1, 2], [3, 4]]).t(), 1)
        else:
            assert dist.recv(wide[:, 0]) == 0
            assert wide.tolist() == [[1, 11], [3, 13], [2, 12], [4, 14]]

    run_job(cluster, 2, check)


def test_types_and_ops(one_daemon):
    floats = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.double]
    integers = [torch.int8, torch.uint8, torch.int16, torch.uint16, torch.uint32, torch.uint64]

    def reduced(tensor, op=dist.ReduceOp.SUM):
        dist.all_reduce(tensor, op)
        return tensor

    def check(rank):
        for dtype in floats + integers:
            assert reduced(torch.tensor([1, rank + 1]).to(dtype)).double().tolist() == [2, 3]
        assert reduced(torch.tensor([1, rank, 0]).bool()).tolist() == [True, True, False]
        assert reduced(torch.tensor([rank + 1.0]), dist.ReduceOp.AVG) == 1.5
        assert reduced(torch.tensor([rank + 1.0]), dist._make_nccl_premul_sum(0.5)) == 1.5
        assert reduced(torch.ones(1, requires_grad=True)) == 2
        with torch.inference_mode():
            assert reduced(torch.ones(2, 2)[:, 0]).tolist() == [2, 2]
        gathered = torch.empty(2, dtype=torch.cfloat)
        dist.group.WORLD._allgather_base(gathered, torch.tensor([rank + 1j]).conj()).wait()
        assert gathered.tolist() == [-1j, 1 - 1j]
        opaque = torch.tensor([1.0 + rank]).to(torch.float8_e4m3fnuz)
        dist.broadcast(opaque, 1)
        assert opaque.float() == 2
        with pytest.raises(TypeError, match="not reduce"):
            dist.all_reduce(opaque)

    run_job(one_daemon, 2, check)


def test_uneven_lists_and_coalesced_calls(cluster):
    def check(rank):
        parts = [torch.empty(n) for n in range(3)]
        dist.all_gather(parts, torch.full([rank], float(rank)))
        assert [part.tolist() for part in parts] == [[], [1], [2, 2]]
        mine = torch.empty(rank)
        dist.reduce_scatter(mine, parts)
        assert mine.tolist() == [3 * rank] * rank
        tensors = [torch.arange(3.0) + rank, torch.arange(6) * rank]
        world = dist.group.WORLD
        gathered = functional.all_gather_into_tensor_coalesced(tensors, world)
        assert gathered[0].tolist() == [0, 1, 2, 1, 2, 3, 2, 3, 4]
        same(gathered[1] + 0, torch.cat([torch.arange(6) * r for r in range(3)]))
        scattered = functional.reduce_scatter_tensor_coalesced(tensors, "sum", [0, 0], world)
        assert [s.tolist() for s in scattered] == [[3 * rank + 3], [6 * rank, 6 * rank + 3]]

    run_job(cluster, 3, check)


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this PyTorch has no gather_single")
def test_a_gather_into_one_tensor_may_start_from_the_roots_part(cluster):
    def check(rank):
        for in_place in (False, True):
            whole = torch.full([3, 2], -1)
            own = whole[rank] if in_place else torch.empty(2, dtype=torch.long)
            own.copy_(torch.tensor([rank, 10 + rank]))
            dist.gather_single(own, whole if rank == 1 else None, dst=1)
            assert rank != 1 or whole.tolist() == [[0, 10], [1, 11], [2, 12]]

    run_job(cluster, 3, check)


def test_sparse_tensors_with_no_entries_or_other_shapes(cluster):
    def dense(rank):
        return (torch.arange(8.0).view(4, 2) * rank).roll(rank, 0)

    def check(rank):
        tensor = dense(rank).to_sparse(1)
        dist.all_reduce(tensor)
        same(tensor.to_dense(), dense(1) + dense(2))
        with pytest.raises(dist.DistBackendError, match=r"rank 2 .*\[6\]"):
            dist.all_reduce(torch.ones(6 if rank == 2 else 5).to_sparse())

    run_job(cluster, 3, check)


def test_bad_arguments_leave_the_group_intact(one_daemon):
    two, three = torch.ones(2), torch.ones(3)
    refused = {
        "expected 2 elements": lambda: dist.all_gather_into_tensor(three, two),
        "list of 1 tensors": lambda: dist.reduce_scatter(two, [two, two]),
        "invalid tensor type": lambda: dist.reduce_scatter_tensor(two, two.int()),
        "Split sizes": lambda: dist.all_to_all_single(two, two, [3], [2]),
        "not defined on f32": lambda: dist.all_reduce(two, dist.ReduceOp.BAND, async_op=True),
        "only be summed": lambda: dist.all_reduce(torch.eye(2).to_sparse(), dist.ReduceOp.MAX),
    }

    def check(rank):
        for message, call in refused.items():
            with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
                call()
        dist.barrier()

    run_job(one_daemon, 1, check)


MISMATCHES = {
    "count 4": lambda odd: dist.all_reduce(torch.ones(4 if odd else 3)),
    "type i32": lambda odd: dist.all_reduce(torch.ones(3, dtype=torch.int if odd else None)),
    # Newer releases of dist.broadcast() pass 8-bit floats on as plain bytes.
    "type u8 with label": lambda odd: dist.group.WORLD.broadcast(
        torch.ones(3).to(torch.float8_e5m2fnuz if odd else torch.float8_e4m3fnuz), 0
    ).wait(),
    "op MAX": lambda odd: (
        dist.all_reduce(torch.ones(3), [dist.ReduceOp.SUM, dist.ReduceOp.MAX][odd], async_op=True)
        .get_future()
        .wait()
    ),
}


@pytest.mark.parametrize("difference", MISMATCHES)
def test_a_mismatch_names_the_rank_on_every_rank(cluster, difference):
    def check(rank):
        with pytest.raises(
            RuntimeError, match=rf"MISMATCH.*rank 2 \(pid [^)]*\) at \S+ passed {difference}"
        ):
            MISMATCHES[difference](rank == 2)

    run_job(cluster, 3, check)


def test_a_rank_killed_during_backward_is_named_by_every_survivor(cluster):
    def check(rank):
        layers = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4)))
        model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.1)
        for _ in range(2):
            model(torch.ones(2, 256)).sum().backward()
        if rank == 1:
            layers[1].weight.register_hook(lambda gradient: die())
        loss = model(torch.ones(2, 256)).sum()
        dist.barrier()
        with pytest.raises(RuntimeError, match=r"COLLD_ERR_LOST.*rank 1 \(pid"):
            loss.backward()

    run_job(cluster, 3, check, killed={1})


def test_timeouts_and_abort(cluster):
    timed_out, late = signal_between_ranks(), signal_between_ranks()

    def check(rank):
        other = dist.new_group()
        if rank == 1:
            timed_out.wait()
            dist.barrier()
            late.wait()
            dist.distributed_c10d._abort_process_group()
            return
        options = dist.BarrierOptions()
        options.timeout = timedelta(milliseconds=50)
        with pytest.raises(dist.DistBackendError, match=r"COLLD_ERR_TIMEOUT.*rank 1"):
            other.barrier(options).wait()
        work = dist.barrier(async_op=True)
        with pytest.raises(dist.DistBackendError, match="still in flight"):
            work.wait(timedelta(milliseconds=10))
        assert not work.is_completed()
        timed_out.set()
        work.wait()
        work = dist.barrier(async_op=True)
        late.set()
        with pytest.raises(dist.DistBackendError, match=r"COLLD_ERR_ABORTED.*rank 1"):
            work.wait()

    run_job(cluster, 2, check)


def test_ctrl_c_ends_a_wait_a_call_and_a_join(one_daemon):
    interrupted = signal_between_ranks()

    def check(rank):
        if rank == 1:
            interrupted.wait()
            with pytest.raises(dist.DistBackendError, match=r"rank 0 .*interrupted"):
                dist.barrier()
            return
        assert seconds_to_interrupt(dist.irecv(torch.ones(1), 1).wait) < 1
        assert seconds_to_interrupt(lambda: dist.all_reduce(torch.ones(1))) < 1
        assert seconds_to_interrupt(dist.new_group) < 1
        interrupted.set()

    run_job(one_daemon, 2, check)


def test_a_dropped_tensor_is_kept_until_its_call_ends(one_daemon):
    dropped = signal_between_ranks()

    def check(rank):
        tensor = torch.ones(1 << 20)
        if rank == 1:
            dropped.wait()
            dist.all_reduce(tensor)
            assert tensor.eq(2).all()
            return
        storage = weakref.ref(tensor.untyped_storage())
        dist.all_reduce(tensor, async_op=True)
        del tensor
        gc.collect()
        assert storage() is not None
        dropped.set()
        wait_until(lambda: storage() is None)

    run_job(one_daemon, 2, check)


def test_a_barrier_and_a_shutdown_wait_for_earlier_collectives(one_daemon):
    def check(rank):
        tensor = torch.ones(1 << 23)
        parts = [torch.zeros(1 << 23), torch.zeros(1 << 23)]
        dist.all_gather(parts, tensor, async_op=True)
        dist.barrier()
        assert parts[1][-1] == 1
        dist.all_reduce(tensor, async_op=True)
        group = dist.group.WORLD
        dist.destroy_process_group()
        assert tensor[-1] == 2
        with pytest.raises(dist.DistBackendError, match="shut down"):
            group.barrier()

    run_job(one_daemon, 2, check)


def test_a_callback_may_wait_for_another_collective(one_daemon):
    attached = signal_between_ranks()

    def again(future):
        tensor = dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]
        return tensor.item(), threading.current_thread() is threading.main_thread()

    def check(rank):
        if rank == 1:
            attached.wait()
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future().then(again)
        attached.set()
        return future.wait()

    assert run_job(one_daemon, 2, check)[0] == (4, False)


def test_the_pool_reuses_memory_stays_bounded_and_outlives_the_group(one_daemon):
    def allocate(count):
        return backend().allocate_tensor(count, dtype=torch.float32, device=torch.device("cpu"))

    def check(rank):
        before = Path("/proc/self/maps").read_text().count("memfd:")
        for count in range(100_000, 1_000_000, 10_000):
            allocate(count)
        assert Path("/proc/self/maps").read_text().count("memfd:") - before < 8
        address = allocate(1000).data_ptr()
        first, second = allocate(1000), allocate(1000)
        assert first.data_ptr() == address != second.data_ptr()
        assert is_colld_memory(first)
        assert not is_colld_memory(torch.ones(1000))
        assert second.fill_(3).resize_(1 << 20)[999] == 3
        pairs = backend().allocate_tensor(5, dtype=torch.cfloat, device=torch.device("cpu"))
        assert (pairs.shape, pairs.dtype) == ((5,), torch.cfloat)
        dist.destroy_process_group()
        assert first.fill_(1).sum() == 1000

    run_job(one_daemon, 1, check)


def test_ddp_and_fsdp_communicate_in_colld_memory(one_daemon):
    from torch.distributed.fsdp import fully_shard
    from torch.utils._python_dispatch import TorchDispatchMode

    seen = {}

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            if function.namespace == "c10d":
                seen[function._opname] = [is_colld_memory(tensor) for tensor in arguments[:2]]
            return function(*arguments, **(options or {}))

    def check(rank):
        layer = torch.nn.Linear(8, 8)
        model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
        model(torch.ones(8)).sum().backward()
        assert is_colld_memory(layer.weight.grad)
        mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
        sharded = fully_shard(torch.nn.Linear(8, 8), mesh=mesh)
        sharded.set_allocate_memory_from_process_group_for_comm(True)
        with Spy():
            sharded(torch.ones(8)).sum().backward()
        assert seen == {"_allgather_base_": [True, True], "_reduce_scatter_base_": [True, True]}

    run_job(one_daemon, 2, check)


def test_reproducible_groups_and_their_subgroups_sum_in_rank_order(two_daemons):
    Options = colld.pytorch.Options

    def check(rank):
        sums = []
        choices = [None, Options(weight=5), Options(reproducible=False)]
        for group in [dist.group.WORLD, *(dist.new_group(pg_options=o) for o in choices)]:
            tensor = torch.full([1000], [1e8, 1.0, -1e8, 1.0][rank])
            dist.all_reduce(tensor, group=group)
            sums.append((tensor.eq(1).all().item(), group._get_backend(tensor.device).weight))
        return sums

    expected = [(True, 20), (True, 20), (True, 5), (False, 20)]
    options = Options(reproducible=True, weight=20)
    assert run_job(two_daemons, 4, check, pg_options=options) == [expected] * 4


def test_a_rank_that_reads_an_old_invitation_follows_the_new_one(two_daemons):
    read_old = signal_between_ranks()

    def check(rank):
        store = dist.distributed_c10d._get_default_store()
        dist.destroy_process_group()
        is_current = _rendezvous._is_current
        if rank == 0:
            read_old.wait()
        else:
            _rendezvous._joined.clear()  # as after a restart, with rank 0 dead before its mark
            _rendezvous._formed_key = lambda invitation: "never set"
            _rendezvous._is_current = lambda *arguments: read_old.set() or is_current(*arguments)
        dist.init_process_group("colld", store=store.underlying_store, rank=rank, world_size=2)
        tensor = torch.ones(1)
        dist.all_reduce(tensor)
        return tensor.item()

    assert run_job(two_daemons, 2, check) == [2, 2]


def test_a_rank_that_looks_late_keeps_the_group_that_has_formed(cluster):
    looking, moved_on = signal_between_ranks(), signal_between_ranks()
    is_current = _rendezvous._is_current

    def look_late(*arguments):
        looking.set()
        moved_on.wait()
        return is_current(*arguments)

    def check(rank):
        store = dist.FileStore(f"{cluster.sockets[0]}.{os.environ['COLLD_GROUP']}", 3)
        if rank == 1:
            _rendezvous._is_current = look_late
        if rank == 2:
            looking.wait()
        sums = []
        for turn in range(12):
            dist.init_process_group("colld", store=store, rank=rank, world_size=3)
            if turn == 0 and rank == 0:
                _rendezvous._is_current = lambda *rest: moved_on.set() or is_current(*rest)
            if turn % 2:
                sums.append(torch.tensor(turn))
                dist.all_reduce(sums[-1])
            dist.destroy_process_group()
        return [total.item() for total in sums]

    assert cluster.run(3, check) == [[3, 9, 15, 21, 27, 33]] * 3


def test_a_receive_times_out_only_while_it_is_waited_for(cluster):
    outlasted, timed_out = signal_between_ranks(), signal_between_ranks()

    def check(rank):
        # PyTorch 2.8 has only the second.
        set_timeout = getattr(dist.group.WORLD, "set_timeout", backend()._set_default_timeout)
        set_timeout(timedelta(milliseconds=50))
        if rank == 0:
            outlasted.wait()
            dist.isend(torch.ones(1), 1).wait(timedelta(seconds=60))
            timed_out.wait()
            return
        tensor = torch.zeros(1)
        work = dist.irecv(tensor, 0)
        with pytest.raises(dist.DistBackendError, match="still in flight"):
            work.wait(timedelta(seconds=0.8))
        outlasted.set()
        work.wait(timedelta(seconds=60))
        assert tensor == 1
        with pytest.raises(dist.DistBackendError, match=r"TIMEOUT.*rank 0 \(pid.*no matching call"):
            dist.recv(tensor, 0)
        timed_out.set()

    run_job(cluster, 2, check)


def test_a_queued_collective_has_its_whole_timeout_once_its_turn_comes(two_daemons):
    timed_out = signal_between_ranks()

    def check(rank):
        if rank == 1:
            for _ in range(20):
                time.sleep(0.2)
                dist.all_reduce(torch.ones(1))
            timed_out.wait()
            return
        backend()._set_default_timeout(timedelta(seconds=2))
        assert backend().options._timeout == timedelta(seconds=2)
        *answered, last = [dist.all_reduce(torch.ones(1), async_op=True) for _ in range(21)]
        assert [work.get_future().wait()[0] for work in answered] == [2] * 20
        with pytest.raises(
            RuntimeError, match=r"all_reduce 21 at \S+: timed out after 2.*rank 1 \(pid"
        ):
            last.get_future().wait()
        timed_out.set()

    run_job(two_daemons, 2, check)


@pytest.mark.parametrize("address", ["", "127.0.0.1:7470", "[::1]:7470"])
def test_a_daemon_that_other_hosts_cannot_reach_is_reported_at_once(address):
    invitation = _rendezvous.Invitation("name", address, "node0", boot="another machine")
    with pytest.raises(dist.DistBackendError, match=r"node0.*`listen`"):
        _rendezvous.coordinator_for(invitation, own_address=address)


def test_a_missing_daemon_or_compiler_says_what_to_do(one_daemon, tmp_path):
    def initialise():
        dist.init_process_group("colld", store=dist.HashStore(), rank=0, world_size=1)

    def check(rank):
        os.environ["COLLD_SOCKET"] = str(tmp_path / "none")
        with pytest.raises(dist.DistBackendError, match="collctl run"):
            initialise()
        os.environ.update(CXX=str(tmp_path / "c++"), XDG_CACHE_HOME=str(tmp_path))
        colld.pytorch._native = None
        with pytest.raises(RuntimeError, match=r"install g\+\+"):
            initialise()

    one_daemon.run(1, check)


def test_synchronous_calls_run_in_the_ranks(one_daemon):
    def check(rank):
        tensor = torch.ones(1 << 20)
        dist.all_reduce(tensor, async_op=True).wait()
        assert board_bytes_touched() < 1 << 16
        dist.all_reduce(tensor)
        assert board_bytes_touched() >= 1 << 16
        same(tensor, torch.full_like(tensor, 4))

    run_job(one_daemon, 2, check)
