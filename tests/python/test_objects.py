"""Python objects, and gathers of unequal parts."""

import pickle
import threading

import numpy as np
import pytest

import colld
from test_calls import SIZE, data_of, in_group, same


def value_of(rank):
    """Sizes that take different ways to the daemon: the board, the arena and the window."""
    return {"rank": rank, "text": "é" * [3, 700_000, 40_000][rank], "set": {rank, None}}


def test_objects_arrive_whole(cluster):
    everyone = [value_of(rank) for rank in range(SIZE)]

    def check(group):
        own = value_of(group.rank)
        assert group.all_gather_object(own) == everyone
        for root in range(SIZE):
            received = group.broadcast_object(own, root=root)
            assert received == everyone[root]
            assert (received is own) == (root == group.rank)
            gathered = group.gather_object(own, root=root)
            assert gathered == (everyone if root == group.rank else None)
        assert group.broadcast_object(root=0) is None
        arrays = group.all_gather_object(data_of(group.rank, rows=group.rank))
        for rank, array in enumerate(arrays):
            same(array, data_of(rank, rows=rank))
            assert array.flags.writeable

    in_group(cluster, check)


def test_threads_pass_objects_under_keys(two_daemons):
    def check(group):
        results = {}

        def gather(key):
            results[key] = [group.all_gather_object(key * group.rank, key=key) for _ in range(5)]

        threads = [threading.Thread(target=gather, args=(key,)) for key in "abc"]
        for thread in threads[:: 1 if group.rank % 2 else -1]:
            thread.start()
        for thread in threads:
            thread.join()
        assert results == {key: [["", key, key * 2]] * 5 for key in "abc"}

    in_group(two_daemons, check)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def test_a_bad_object_or_argument_leaves_the_group_as_it_was(one_daemon):
    def check(group):
        with pytest.raises((pickle.PicklingError, AttributeError)):
            group.all_gather_object(lambda: None)
        with pytest.raises(ValueError, match="not a number"):
            group.all_gather_object(Unloadable())
        with pytest.raises(TypeError, match="'algorithm' is unknown"):
            group.gather_object(1, root=0, algorithm="ring")
        for call in group.broadcast_object, group.gather_object:
            with pytest.raises(colld.InvalidError):
                call(1, root=SIZE)
        # Only the root's value is pickled.
        assert group.broadcast_object(7 if group.rank == 0 else lambda: None, root=0) == 7

    in_group(one_daemon, check)


def test_an_array_against_an_object_is_a_mismatch(cluster):
    def check(group):
        call = group.all_gather if group.rank == 1 else group.all_gather_object
        with pytest.raises(colld.MismatchError):
            call(np.zeros(8, np.uint8))

    in_group(cluster, check)


def test_a_rank_that_cannot_take_the_bytes_aborts_the_group(one_daemon):
    def refuse(*arguments):
        raise MemoryError

    def check(group):
        if group.rank == 2:
            np.empty = refuse
        with pytest.raises(MemoryError if group.rank == 2 else colld.AbortedError):
            group.broadcast_object("text", root=0)
        with pytest.raises(colld.AbortedError, match="it raised MemoryError"):
            group.check()

    in_group(one_daemon, check)


@pytest.mark.parametrize("rows", [[4, 0, 2], [0, 0, 0], [1, 50_000, 3]])
def test_a_gather_of_unequal_parts(cluster, rows):
    whole = np.concatenate([data_of(rank, rows[rank]) for rank in range(SIZE)])

    def check(group):
        own = data_of(group.rank, rows[group.rank])
        for root in range(SIZE):
            expected = whole if root == group.rank else None
            same(group.gather(own, root=root, rows=rows), expected)
            same(group.start.gather(own, root=root, rows=rows).wait(), expected)
            out = np.full_like(whole, -1)
            part = out[sum(rows[: group.rank]) :][: rows[group.rank]]
            part[:] = own
            same(group.gather(part, out, root=root, rows=rows), expected)

    in_group(cluster, check)


def test_a_gather_checks_its_rows(cluster):
    def check(group):
        with pytest.raises(colld.InvalidError, match="but the data has 6 rows"):
            group.gather(data_of(0), root=0, rows=[1, 1, 1])
        with pytest.raises(colld.InvalidError, match="the root is 3"):
            group.gather(data_of(0), root=3, rows=[6, 6, 6])
        rows = [6, 6, 5 if group.rank == 2 else 6]
        with pytest.raises(colld.MismatchError):
            group.gather(data_of(0, rows[group.rank]), root=0, rows=rows)

    in_group(cluster, check)
