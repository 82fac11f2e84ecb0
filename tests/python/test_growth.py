"""Groups that take in newcomers."""

import os

import pytest

import colld
from ranks import die, seconds_to_interrupt, signal_between_ranks


def test_a_newcomer_replaces_a_lost_rank(cluster):
    asked_in_vain = signal_between_ranks()

    def survivor(rank):
        group = colld.join(os.environ["COLLD_GROUP"], rank, 3)
        assert group.grow() is None
        group.barrier()
        if rank == 1:
            die()
        with pytest.raises(colld.LostError):
            group.barrier()
        group = group.shrink(min_size=2)
        assert group.grow(1) is None
        asked_in_vain.set()
        while (larger := group.grow(1)) is None:
            pass
        assert group.all_reduce(1) == 2
        return larger

    def run(rank):
        if rank == 3:
            asked_in_vain.wait()
        with colld.join(os.environ["COLLD_GROUP"]) if rank == 3 else survivor(rank) as group:
            assert [group.parent_rank(each) for each in range(group.size)] == [0, 1, None]
            return group.rank, group.all_gather_object(rank)

    outcomes = cluster.run(4, run, killed={1})
    assert outcomes == [(0, [0, 2, 3]), None, (1, [0, 2, 3]), (2, [0, 2, 3])]


def test_a_newcomer_can_give_up(one_daemon):
    def run(rank):
        name = os.environ["COLLD_GROUP"]
        with pytest.raises(TypeError, match="both rank and size"):
            colld.join(name, 0)
        with pytest.raises(colld.TimedOutError, match="timed out waiting"):
            colld.join(name, timeout=0.05)
        seconds_to_interrupt(lambda: colld.join(name))
        with colld.join(name, 0, 1) as group:
            with pytest.raises(colld.InvalidError):
                group.grow(-1)
            assert group.grow() is None

    one_daemon.run(1, run)
