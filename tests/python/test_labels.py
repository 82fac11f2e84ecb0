"""Errors in the user's terms."""

import pickle
import re
import sys

import numpy as np
import pytest

import colld
from colld import _sites
from ranks import signal_between_ranks


def here(lines_below):
    return f"test_labels.py:{sys._getframe(1).f_lineno + lines_below}"


def test_a_mismatch_has_each_ranks_line(cluster):
    def rank_main(rank):
        with colld.join_env() as world, world.split(rank // 2, description="tp") as row:
            sites = here(3), here(5)
            with pytest.raises(colld.MismatchError) as caught:
                if row.rank == 0:
                    row.all_reduce(np.zeros(3))
                else:
                    row.start.all_reduce(np.zeros(4)).wait()
            assert row.global_rank(row.rank) == rank
            return caught.value, sites

    error, (first, second) = cluster.run(4, rank_main)[3]
    assert re.fullmatch(
        rf'group "tp" \(.*\), all_reduce 1: ranks disagree: global rank 2, group rank 0 \(.*\) at '
        rf"{first} passed count 3, but global rank 3, group rank 1 \(.*\) at {second} "
        "passed count 4",
        str(error),
    )
    error = pickle.loads(pickle.dumps(error))
    assert (error.culprits, error.global_culprits) == ((0, 1), (2, 3))


def test_a_timeout_has_the_missing_ranks_last_line(cluster):
    failed = signal_between_ranks()

    def rank_main(rank):
        with colld.join_env(global_rank=10 + rank) as group:
            last, waiting = here(1), here(6)
            group.all_gather_object(rank)
            if rank == 1:
                failed.wait()
                return
            with pytest.raises(colld.TimedOutError) as caught:
                group.barrier(timeout=0.2)
            failed.set()
            assert f"barrier 3 at {waiting}: timed out" in str(caught.value)
            assert f"its last call was all_gather_v 2 at {last}," in str(caught.value)
            assert (caught.value.culprits, caught.value.global_culprits) == ((1,), (11,))

    cluster.run(2, rank_main)


def test_a_join_that_times_out_blames_the_missing_ranks(cluster):
    def rank_main(rank):
        with pytest.raises(colld.TimedOutError, match=r'group "tp" \(alone\)') as caught:
            colld.join("alone", 1, 3, timeout=0.1, description="tp", global_rank=7)
        assert (caught.value.culprits, caught.value.global_culprits) == ((0, 2), (-1, -1))
        with pytest.raises(colld.InvalidError, match="the global rank is -1") as refused:
            colld.join("alone", 0, 1, global_rank=-1)
        assert refused.value.culprits == ()

    cluster.run(1, rank_main)


def test_sites_stay_right_and_few_while_code_comes_and_goes():
    for line in range(1, _sites._CACHED_MAX + 100):
        code = compile("caller(1)", f"/folder/\udcff{line}.py", "eval").replace(co_firstlineno=line)
        assert eval(code, {"caller": _sites.caller}) == f"?{line}.py:{line}".encode()
    assert len(_sites._cached) <= _sites._CACHED_MAX
    assert _sites.caller(10_000) is None
