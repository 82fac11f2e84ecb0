"""An array is more than its bytes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import colld
from colld import _library

# Each pair has elements that fill 16 bytes.
UNLIKE = [
    ("M8[s]", "M8[ns]"),
    ("M8[s]", "m8[s]"),
    ("S8", "S4"),
    ("<U2", ">U2"),
    (">f4", ">i4"),
    ("V4", "u1"),
    ("c8", "f4"),
    (np.longdouble, "V16"),
    (ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz),
    ([("n", "i4"), ("w", "f4")], [("w", "f4"), ("n", "i4")]),
    ([("x", "f4"), ("y", "f4")], [("y", "f4"), ("x", "f4")]),
    ([("in", [("t", "M8[s]")], 2)], [("in", [("t", "M8[D]")], 2)]),
]
CALLS = [
    lambda group, array: group.broadcast(array, root=0),
    lambda group, array: group.all_gather(array, rows=[len(array)] * 2),
    lambda group, array: group.recv(array, source=0) if group.rank else group.send(array, to=1),
]


def test_types_that_travel_as_bytes_are_compared(cluster):
    def rank_main(rank):
        with colld.join_env() as world:
            for index, pair in enumerate(UNLIKE):
                call = CALLS[index % len(CALLS)]
                own = np.zeros(16, "u1").view(pair[rank])
                with world.split(0) as group:
                    call(group, np.zeros(16, "u1").view(pair[0]))
                    with pytest.raises(
                        colld.MismatchError, match=r"passed type|sends count"
                    ) as seen:
                        call(group, own)
                    assert rank or f"is {own.dtype})" in str(seen.value)

    cluster.run(2, rank_main)


def test_a_rank_that_knows_no_labels_still_takes_part(two_daemons):
    def rank_main(rank):
        if rank == 1:
            _library.TYPE_LABELS = 0
        with colld.join_env() as group:
            own = np.array([1, 2], "f4")
            return group.all_reduce(own if rank else own.view("c8")).tolist()

    assert two_daemons.run(2, rank_main) == [[2 + 4j], [2, 4]]


def test_a_view_of_some_fields_leaves_the_others_alone(one_daemon):
    def rank_main(rank):
        inner = np.dtype({"names": ["low"], "formats": ["u1"], "itemsize": 2})
        with colld.join_env() as group:
            table = np.full(3, rank, [("a", "i4"), ("b", "i4"), ("c", "i2")])
            group.broadcast(table[["c", "a"]], root=1)
            group.all_gather(np.full(1, 7, table[["a"]].dtype), table[["a"]][:2])
            assert table.tolist() == [(7, rank, 1), (7, rank, 1), (1, rank, 1)]
            raw = np.full(4, rank, "u1")
            group.broadcast(raw.view([("pairs", inner, 2)]), root=1)
            assert raw.tolist() == [1, rank, 1, rank]

    one_daemon.run(2, rank_main)


def test_what_cannot_be_carried_or_written_is_refused(one_daemon):
    def rank_main(rank):
        plain, masked = np.ones(4), np.ma.array(np.ones(4), mask=[0, 1, 0, 0])
        with colld.join_env() as group:
            for arguments in [(masked,), (plain, masked), ([[masked]],), ((1.0, np.ma.masked),)]:
                with pytest.raises(TypeError, match="mask"):
                    group.all_reduce(*arguments)
            with pytest.raises(TypeError, match="mask"):
                group.broadcast(masked, root=0)
            for out in [
                as_strided(plain, [4], [0]),
                sliding_window_view(plain[:3], 2, writeable=True),
            ]:
                with pytest.raises(colld.InvalidError, match="share their memory"):
                    group.all_reduce(plain, out)
            records = np.rec.array([(5,)], [("mask", "i4")])
            assert group.all_gather(records).tolist() == [(5,)]
            assert group.all_reduce(np.arange(4.0), plain[::-1]).base.tolist() == [3, 2, 1, 0]

    one_daemon.run(1, rank_main)
