"""What the package adds to libcolld's calls: shapes, types, layouts and checks."""

import array
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import colld
from ranks import board_bytes_touched

SIZE = 3


def in_group(cluster, function, size=SIZE):
    def member(rank):
        with colld.join_env() as group:
            assert (group.rank, group.size) == (rank, size)
            return function(group)

    return cluster.run(size, member)


def data_of(rank, rows=6):
    return (np.arange(rows * 2).reshape(rows, 2) + 100 * rank).astype(np.int32)


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_every_collective(cluster, asynchronous):
    everyone = [data_of(rank) for rank in range(SIZE)]
    total = sum(everyone)

    def check(group):
        def call(name, *arguments, **options):
            if asynchronous:
                return getattr(group.start, name)(*arguments, **options).wait()
            return getattr(group, name)(*arguments, **options)

        rank, own = group.rank, data_of(group.rank)
        mine = slice(2 * rank, 2 * rank + 2)
        same(call("all_reduce", own), total)
        same(call("reduce", own, root=1), total if rank == 1 else None)
        same(call("reduce_scatter", own), total[mine])
        same(call("all_gather", own), np.concatenate(everyone))
        same(call("all_gather", np.int8(rank)), np.arange(SIZE, dtype=np.int8))
        same(call("gather", own, root=2), np.concatenate(everyone) if rank == 2 else None)
        same(call("scatter", own, np.empty((2, 2), np.int32), root=1), everyone[1][mine])
        same(call("all_to_all", own), np.concatenate([other[mine] for other in everyone]))
        same(call("broadcast", own.copy(), root=2), everyone[2])
        assert call("barrier") is None
        same(own, everyone[rank])

    in_group(cluster, check)


def test_uneven_collectives_count_rows(cluster):
    rows = [4, 0, 2]
    parts = [slice(0, 4), slice(4, 4), slice(4, 6)]
    everyone = [data_of(rank) for rank in range(SIZE)]

    def check(group):
        rank, own = group.rank, data_of(group.rank)
        same(group.reduce_scatter(own, rows=rows), sum(everyone)[parts[rank]])
        gathered = group.all_gather(own[parts[rank]], rows=rows)
        same(gathered, np.concatenate([everyone[r][parts[r]] for r in range(SIZE)]))
        received = group.all_to_all(own, send_rows=rows, receive_rows=[rows[rank]] * SIZE)
        same(received, np.concatenate([other[parts[rank]] for other in everyone]))

    in_group(cluster, check)


def test_every_op_and_type(one_daemon):
    ops = {"sum": 14, "prod": 90, "min": 3, "max": 6, "avg": 4, "band": 0, "bor": 7, "bxor": 0}
    narrow = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]

    def check(group):
        for op, expected in ops.items():
            assert group.all_reduce([3, 5, 6][group.rank], op=op) == expected
        for dtype in [*"bBhHiIqQefdFD", *narrow]:
            same(group.all_reduce(np.array([1, group.rank], dtype)), np.array([3, 3], dtype))
        for dtype in "bhiq":
            assert group.all_reduce(np.array(group.rank - 1, dtype), op="min") == -1
            assert (
                group.all_reduce(np.array(group.rank - 1, dtype).view(dtype.upper()), op="min") == 0
            )
        same(group.all_reduce([group.rank == 0, False]), np.array([True, False]))
        same(group.all_reduce([1 + 1j * group.rank], op="avg"), np.array([1 + 1j]))

    in_group(one_daemon, check)


def test_any_buffer_will_do(one_daemon):
    record = np.dtype([("id", ">u2"), ("name", "S3")])

    def check(group):
        assert group.all_gather(b"ab").tobytes() == b"ababab"
        text = b"hello" if group.rank == 0 else bytearray(5)
        group.broadcast(text, root=0)
        assert text == b"hello"
        numbers = array.array("d", [1, group.rank])
        group.all_reduce(numbers, numbers)
        assert list(numbers) == [3, 3]
        records = group.all_gather(np.array([(group.rank, b"abc")], record))
        assert records.tolist() == [(0, b"abc"), (1, b"abc"), (2, b"abc")]
        assert group.all_reduce(np.empty((0, 4))).shape == (0, 4)

    in_group(one_daemon, check)


def test_strided_arrays_are_touched_only_where_they_lie(one_daemon):
    def check(group):
        square = np.array([[1, 2], [3, 4]]) + 10 * group.rank
        group.broadcast(square[:, 0], root=1)
        assert square.tolist() == [[11, 2 + 10 * group.rank], [13, 4 + 10 * group.rank]]
        transposed = data_of(group.rank).T
        assert group.all_reduce(transposed, transposed) is transposed
        same(transposed, sum(data_of(rank) for rank in range(SIZE)).T)

    in_group(one_daemon, check)


def test_in_place_in_mapped_and_in_staged_memory(cluster):
    count = 300_001

    def check(group):
        for empty in (colld.empty, np.empty):
            whole = empty((SIZE, count), np.float32)
            whole[:] = np.nan
            whole[group.rank] = np.arange(count) + group.rank
            group.all_gather(whole[group.rank], whole)
            group.all_reduce(whole, whole)
            assert_array_equal(whole, SIZE * (np.arange(count) + np.arange(SIZE)[:, None]))

    in_group(cluster, check)


def test_tags_keys_and_stats(cluster):
    def check(group):
        if group.rank == 0:
            for request in [group.start.send([tag], to=1, tag=tag) for tag in (1, 2**40)]:
                request.wait()
        else:
            assert group.recv(np.empty(1, int), source=0, tag=2**40) == 2**40
            request = group.start.recv(np.empty(1, int), source=None, tag=1)
            assert (request.wait(), request.stats.source) == (1, 0)
        keys = range(50) if group.rank else reversed(range(50))
        requests = {key: group.start.all_reduce(key, key=f"k{key}") for key in keys}
        assert all(request.wait() == 2 * key for key, request in requests.items())
        stats = group.start.all_reduce(np.ones(1000), algorithm="ring", timeout=math.inf).stats
        assert stats.algorithm == "ring"
        assert (stats.net_bytes_sent > 0) == (len(cluster.sockets) > 1)

    in_group(cluster, check, size=2)


def test_split(cluster):
    def check(group):
        part = group.split(None if group.rank == 1 else 7, order=-group.rank)
        if part is None:
            return None
        with part:
            assert [part.parent_rank(0), group.parent_rank(0)] == [2, None]
            return part.all_gather(group.rank).tolist()

    assert in_group(cluster, check) == [[2, 0], None, [2, 0]]


ONES = np.ones(2)
REFUSED = {
    "op 'mean' is unknown": lambda g: g.all_reduce(ONES, op="mean"),
    "not defined on f64": lambda g: g.all_reduce(ONES, op="band"),
    "only be summed": lambda g: g.all_reduce([1j], op="max"),
    "but not reduce": lambda g: g.all_reduce(ONES.astype(">f8")),
    "Python objects": lambda g: g.all_gather([{}]),
    "output has shape": lambda g: g.all_gather(ONES, np.empty(1)),
    "and type float32": lambda g: g.all_reduce(ONES, np.empty(2, np.float32)),
    "read-only": lambda g: g.all_gather(b"a", b"b"),
    "not list": lambda g: g.all_reduce(ONES, [0.0, 0.0]),
    "root 1 is not in": lambda g: g.broadcast(ONES, root=1),
    "root is 4294967296": lambda g: g.broadcast(ONES, root=2**32),
    "scalar lacks": lambda g: g.reduce_scatter(1.0),
    "add up to 3": lambda g: g.reduce_scatter(ONES, rows=[3]),
    "2 entries for 1 ranks": lambda g: g.all_gather(ONES, rows=[2, 2]),
    "data has 2 rows": lambda g: g.all_gather(ONES, rows=[3]),
    "or neither": lambda g: g.all_to_all(ONES, send_rows=[2]),
    "outputs take 3": lambda g: g.scatter(ONES, np.empty(3), root=0),
    "tag is -1": lambda g: g.send(ONES, to=0, tag=-1),
    "NUL": lambda g: g.barrier(key="a\0b"),
    "must be positive": lambda g: g.barrier(timeout=0),
    "'timout' is unknown": lambda g: g.barrier(timout=1),
    "color is -1": lambda g: g.split(-1),
}


def test_a_refused_call_changes_nothing(one_daemon):
    def check(group):
        for message, call in REFUSED.items():
            with pytest.raises((colld.InvalidError, TypeError), match=message):
                call(group)
        same(group.all_reduce(ONES), ONES)

    in_group(one_daemon, check, size=1)


def test_blocking_calls_run_in_the_ranks(one_daemon):
    def check(group):
        data = np.ones(1 << 20, np.float32)
        same(group.start.all_reduce(data).wait(), SIZE * data)
        assert board_bytes_touched() < 1 << 16
        same(group.all_reduce(data), SIZE * data)
        assert board_bytes_touched() >= 1 << 16

    in_group(one_daemon, check)
