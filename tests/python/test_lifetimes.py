"""Failures, Ctrl-C, threads, forks, and objects that go at a bad moment."""

import gc
import os
import re
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import colld
from colld import _errors
from ranks import PATIENCE, daemon, die, seconds_to_interrupt, signal_between_ranks, socket_folder

ROOT = Path(__file__).parents[2]


def test_each_status_has_its_exception():
    header = (ROOT / "client/include/colld.h").read_text()
    statuses = re.findall(r"^ +COLLD_ERR_(\w+),", header, re.MULTILINE)
    classes = [_errors.error_for(code).__name__ for code in range(2, 2 + len(statuses))]
    assert len(statuses) == 11
    assert [name.upper().replace("TIMED", "TIME") for name in classes] == [
        f"{status}ERROR" for status in statuses
    ]
    assert set(classes) < set(colld.__all__)


def test_a_mismatch_names_both_ranks_and_breaks_the_group(cluster):
    def rank_main(rank):
        with colld.join_env() as group:
            with pytest.raises(colld.MismatchError, match=r"rank 0 .*count 3.* rank 1 .*count 4"):
                group.all_reduce(np.ones(3 + rank))
            with pytest.raises(colld.MismatchError):
                group.check()

    cluster.run(2, rank_main)


def test_a_killed_rank_is_named_and_the_rest_carry_on(cluster):
    def rank_main(rank):
        with colld.join_env() as group:
            if rank == 1:
                die()
            with pytest.raises(colld.LostError, match=r"rank 1 \(pid"):
                group.barrier()
            with group.shrink(min_size=2) as survivors:
                assert survivors.parent_rank(survivors.rank) == rank
                return survivors.all_gather(rank).tolist()

    assert cluster.run(3, rank_main, killed={1}) == [[0, 2], None, [0, 2]]


def test_a_wait_that_runs_out_is_not_a_call_that_does(one_daemon):
    late, finished = signal_between_ranks(), signal_between_ranks()

    def rank_main(rank):
        with colld.join_env() as group:
            if rank == 1:
                late.wait()
                group.all_reduce(1)
                finished.wait()
                return
            request = group.start.all_reduce(1)
            with pytest.raises(TimeoutError, match="still in flight") as caught:
                request.wait(0.01)
            assert not isinstance(caught.value, colld.Error)
            assert not request.done()
            late.set()
            assert request.wait() == 2
            with pytest.raises(colld.TimedOutError, match="rank 1"):
                group.barrier(timeout=0.05)
            finished.set()

    one_daemon.run(2, rank_main)


def test_ctrl_c_withdraws_a_join(one_daemon):
    def rank_main(rank):
        assert seconds_to_interrupt(lambda: colld.join("lonely", 0, 2)) < 1
        with colld.join("lonely", 0, 1) as group:
            assert group.size == 1

    one_daemon.run(1, rank_main)


@pytest.mark.parametrize("blocked", [colld.Group.barrier, lambda group: group.split(0)])
def test_ctrl_c_leaves_a_request_alone_but_aborts_a_blocking_call(one_daemon, blocked):
    first, second = signal_between_ranks(), signal_between_ranks()

    def rank_main(rank):
        with colld.join_env() as group:
            if rank == 0:
                request = group.start.all_reduce(1)
                assert seconds_to_interrupt(request.wait) < 1
                first.set()
                assert request.wait() == 2
                assert seconds_to_interrupt(lambda: blocked(group)) < 1
                second.set()
            else:
                first.wait()
                group.all_reduce(1)
                second.wait()
                with pytest.raises(colld.AbortedError, match=r"rank 0 .*interrupted"):
                    group.barrier()

    one_daemon.run(2, rank_main)


def test_a_dropped_request_keeps_its_buffers_and_close_waits_for_it(one_daemon):
    dropped = signal_between_ranks()

    def rank_main(rank):
        out = np.zeros((100_000, 2))
        with colld.join_env() as group:
            if rank == 1:
                dropped.wait()
            data = np.ones(100_000)
            alive = weakref.ref(data)
            group.start.all_reduce(data, out[:, 0])
            del data
            gc.collect()
            assert alive() is not None
            dropped.set()
        assert (out == [2, 0]).all()
        assert alive() is None

    one_daemon.run(2, rank_main)


def test_an_exception_does_not_wait_for_calls_in_flight(one_daemon):
    left = signal_between_ranks()

    def rank_main(rank):
        group = colld.join_env()
        if rank == 0:
            with pytest.raises(ZeroDivisionError), group:
                group.start.barrier()
                raise ZeroDivisionError
            left.set()
            with pytest.raises(colld.InvalidError, match="closed"):
                group.barrier()
        else:
            left.wait()
            with pytest.raises(colld.AbortedError, match="ZeroDivisionError"):
                group.barrier()

    one_daemon.run(2, rank_main)


def test_threads_share_a_group(cluster):
    def rank_main(rank):
        with colld.join_env() as group, ThreadPoolExecutor(4) as pool:
            gathered = pool.map(lambda n: group.all_gather([rank] * n, key=str(n)), range(1, 200))
            for n, result in enumerate(gathered, start=1):
                assert result.tolist() == [0] * n + [1] * n

    cluster.run(2, rank_main)


def test_a_mapped_array_lasts_as_long_as_its_views(sockets):
    def is_mapped(address):
        return f"\n{address:x}-" in Path("/proc/self/maps").read_text()

    with colld.Client(sockets[0]) as client:
        view = client.empty((3, 5), np.int16)[0]
        assert client.empty(0).shape == (0,)
    with pytest.raises(colld.InvalidError, match="closed"):
        client.empty(1)
    view[:] = 7
    address = view.ctypes.data
    assert is_mapped(address)
    del view
    assert not is_mapped(address)


def test_a_forked_child_leaves_its_parents_group_alone(one_daemon):
    def rank_main(rank):
        def child(_):
            with pytest.raises(colld.InvalidError, match="fork"):
                group.barrier()
            group.close()
            with colld.join_env() as own:
                own.barrier()

        with colld.join_env() as group:
            one_daemon.run(1, child)
            assert group.all_reduce(5) == 5

    one_daemon.run(1, rank_main)


def test_joins_find_a_daemon_that_came_back(one_daemon):
    def rank_main(rank):
        with socket_folder() as folder:
            os.environ["COLLD_SOCKET"] = str(folder / "socket")
            with pytest.raises(colld.UnavailableError, match="collctl run"):
                colld.join("again", 0, 1)
            for _ in range(2):
                with daemon(folder / "socket"):
                    group = colld.join("again", 0, 1, coordinator="")
                with pytest.raises(colld.UnavailableError):
                    group.barrier()
                (folder / "socket").unlink()

    one_daemon.run(1, rank_main)


def test_the_interpreter_exits_with_calls_in_flight():
    program = "import colld; g = colld.join_env(); g.start.recv(colld.empty(9), source=0); print(7)"
    command = ["collctl", "run", "-n", "1", "--daemons", "1", "--", sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stdout, result.stderr) == (0, "7\n", "")


FORKS_AND_EXITS = """
import atexit, os, signal, sys, threading
atexit.register(lambda: os.getpid() == parent and print(group.all_reduce(7)))
import colld
parent, group = os.getpid(), colld.join_env()
held, forked = threading.Event(), threading.Event()

def hold():
    with colld._client._shared._get()._connection._lock, group._membership.handle():
        held.set()
        forked.wait()

threading.Thread(target=hold).start()
held.wait()
for action in (sys.exit, group.close, lambda: colld.join_env().barrier()):
    if os.fork() == 0:
        signal.alarm(60)
        sys.exit(action())
    print(os.wait()[1], flush=True)
forked.set()
"""


def test_children_exit_whatever_locks_were_held_and_exit_handlers_may_communicate(sockets):
    result = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKS_AND_EXITS],
        env={**os.environ, "COLLD_SOCKET": str(sockets[0]), "COLLD_RANK": "0", "COLLD_SIZE": "1"},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "0\n0\n0\n7\n", "")
