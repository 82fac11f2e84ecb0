"""The grpcio side of grpc.c. Usage: grpc_cases.py CASE"""

import array
import os
import signal
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from collective_pb2 import Collective as C
from collective_pb2 import CollectiveResult as Result
from collective_pb2 import JoinGroup, RankRequest
from grpc import StatusCode as Code
from grpc_rank import Rank, connect, join_from_environment

channel = connect()


def u32(values):
    return array.array("I", values).tobytes()


def group(name, size=2, **options):
    def join(rank):
        return Rank(channel, JoinGroup(name=name, rank=rank, size=size, **options))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(join, range(size)))


def fails(code, words, action):
    try:
        action()
    except grpc.RpcError as error:
        assert error.code() == code and words in error.details(), (words, error)
    else:
        raise AssertionError(f"no error with: {words}")


def ends(rank, status, words):
    result, output = rank.collect()
    assert result.status == status and words in result.error and not output, result


def beside_c():
    """The same calls as hosts_all_reduce()."""
    join = join_from_environment()
    rank, size = Rank(channel, join), join.size
    for count in 3, 3000017:
        call = C(kind=C.ALL_REDUCE, type=C.U32, op=C.SUM, count=count)
        got = rank.call(call, u32(range(join.rank, join.rank + 7 * count, 7)))
        first = size * (size - 1) // 2
        assert got == u32(range(first, first + 7 * size * count, 7 * size))
    rank.leave()


def every_kind():
    ranks = group("kinds")
    two, uneven = {"count": 2}, {"counts": [1, 3]}
    a, b, big_a, big_b = [1, 2], [10, 20], [1, 2, 3, 4], [10, 20, 30, 40]
    for kind, fields, inputs, outputs in [
        (C.ALL_REDUCE, {**two, "op": C.MAX, "algorithm": "ring"}, (a, b), (b, b)),
        (C.REDUCE, {**two, "op": C.PROD, "root": 1}, (a, b), ([], [10, 40])),
        (C.REDUCE_SCATTER, {**two, "op": C.SUM}, (big_a, big_b), ([11, 22], [33, 44])),
        (
            C.REDUCE_SCATTER_V,
            {**uneven, "op": C.SUM},
            (big_a, big_b),
            ([11], [22, 33, 44]),
        ),
        (C.ALL_GATHER, two, (a, b), (a + b, a + b)),
        (C.ALL_GATHER_V, uneven, ([1], [2, 3, 4]), (big_a, big_a)),
        (C.BROADCAST, {**two, "root": 1}, ([], b), (b, [])),
        (C.GATHER, two, (a, b), (a + b, [])),
        (C.SCATTER, two, (big_a, []), (a, [3, 4])),
        (C.ALL_TO_ALL, two, (big_a, big_b), (a + b, [3, 4, 30, 40])),
        (C.ALL_GATHER, {"count": 0}, ([], []), ([], [])),
    ]:
        for rank, values in zip(ranks, inputs, strict=True):
            rank.submit(C(id=kind, kind=kind, type=C.U32, **fields), u32(values))
        for rank, values in zip(ranks, outputs, strict=True):
            result, output = rank.collect()
            assert (result.id, result.status, output) == (
                kind,
                Result.OK,
                u32(values),
            ), result

    zero, one = ranks
    zero.submit(C(kind=C.ALL_TO_ALL_V, type=C.U8, counts=[1, 2], out_counts=[1, 3]), b"abc")
    call = C(kind=C.ALL_TO_ALL_V, type=C.U8, counts=[3, 0], out_counts=[2, 0])
    assert one.call(call, b"xyz") == b"bc" and zero.collect()[1] == b"axyz"

    zero.submit(C(kind=C.RECV, type=C.U8, count=2, root=-1, tag=7))
    one.call(C(kind=C.SEND, type=C.U8, count=2, root=0, tag=7), b"hi")
    result, output = zero.collect()
    assert (result.source, output) == (1, b"hi")

    # Keys match in any order, and a rank that has stopped sending still gets its results.
    for rank, keys in (zero, "pq"), (one, "qp"):
        for key in keys:
            rank.submit(
                C(id=ord(key), kind=C.ALL_GATHER, type=C.U8, count=1, key=key),
                key.encode(),
            )
        rank.requests.put(None)
    for rank in ranks:
        got = {(reply.result.id, reply.result.output) for reply in rank.replies}
        assert got == {(ord("p"), b"pp"), (ord("q"), b"qq")}, got


def failures():
    zero, one = group("mismatch")
    zero.submit(C(kind=C.BARRIER))
    one.submit(C(kind=C.ALL_GATHER, type=C.U8, count=1), b"x")
    ends(zero, Result.MISMATCH, "all_gather")
    ends(one, Result.MISMATCH, "barrier")

    zero, one = group("timeout")
    zero.submit(C(kind=C.BARRIER, timeout_ms=20))
    ends(zero, Result.TIMEOUT, f"rank 1 (pid {os.getpid()} ")

    zero, one = group("abort")
    zero.submit(C(kind=C.BARRIER))
    one.requests.put(RankRequest(abort="enough"))
    ends(zero, Result.ABORTED, "enough")

    zero, one = group("cancel")
    one.submit(C(kind=C.RECV, type=C.U8, count=1 << 20))
    one.replies.cancel()
    zero.submit(C(kind=C.BARRIER))
    ends(zero, Result.LOST, "rank 1")

    fails(
        Code.INVALID_ARGUMENT,
        "rank 5",
        lambda: Rank(channel, JoinGroup(name="x", rank=5, size=2)),
    )
    late = JoinGroup(name="late", size=2, timeout_ms=20)
    fails(Code.DEADLINE_EXCEEDED, "late", lambda: Rank(channel, late))


def bad_requests():
    """The daemon runs with user_max_memory = 64M."""

    def call(kind=C.ALL_GATHER, **fields):
        return RankRequest(call=C(kind=kind, type=C.U8, **fields))

    invalid, limit = Code.INVALID_ARGUMENT, Code.RESOURCE_EXHAUSTED
    for number, (code, words, requests) in enumerate(
        [
            (invalid, "kind 258", [call(kind=258)]),
            (invalid, "not a colld_op", [call(kind=C.ALL_REDUCE, op=257)]),
            (invalid, "root 2", [call(kind=C.GATHER, root=2)]),
            (invalid, "takes 2 counts", [call(kind=C.ALL_GATHER_V, counts=[1])]),
            (invalid, "unknown", [call(algorithm="guess")]),
            (invalid, "a key has", [call(key="k" * 256)]),
            (invalid, "take a tag", [call(kind=C.SEND, key="k")]),
            (invalid, "overflows", [call(count=1 << 63)]),
            (invalid, "longer than", [call(count=1, input=b"xy")]),
            (invalid, "after 1 of 2", [call(count=2, input=b"x"), call()]),
            (invalid, "after 0 of 2", [call(count=2), None]),
            (invalid, "no call lacks", [RankRequest(more_input=b"x")]),
            (invalid, "only once", [RankRequest(join=JoinGroup(name="again"))]),
            (Code.UNIMPLEMENTED, "empty", [RankRequest()]),
            (limit, "a piece has", [call(count=2 << 20, input=bytes(2 << 20))]),
            (limit, "512 MiB", [call(count=1 << 28)]),
            (limit, "user_max_memory", [call(count=1 << 25)]),
            (limit, "1024 calls", [call(kind=C.RECV, count=1, root=1)] * 1025),
        ]
    ):
        zero, one = group(f"bad{number}")
        one.submit(C(kind=C.BARRIER, key="waits"))
        for request in requests:
            zero.requests.put(request)
        fails(code, words, zero.collect)
        ends(one, Result.ABORTED, words)
        one.leave()

    raw = channel.stream_stream("/colld.v1.Collectives/Participate")
    fails(invalid, "malformed", lambda: list(raw(iter([b"\xff"]))))
    fails(invalid, "must be a join", lambda: list(raw(iter([]))))

    # Everything has been given back: this takes 60 of the 64 MiB, twice.
    (alone,) = group("whole", 1)
    data = os.urandom(30 << 20)
    for _ in range(2):
        assert alone.call(C(kind=C.ALL_GATHER, type=C.U8, count=len(data)), data) == data


def endless_request():
    """A request that never ends, written as bare HTTP/2, must not grow the daemon with it."""

    def frame(kind, flags, stream, body=b""):
        return struct.pack(">IBI", len(body) << 8 | kind, flags, stream) + body

    headers = b"".join(
        bytes([0, len(name)]) + name + bytes([len(value)]) + value
        for name, value in [
            (b":method", b"POST"),
            (b":scheme", b"http"),
            (b":authority", b"x"),
            (b":path", b"/colld.v1.Collectives/Participate"),
            (b"content-type", b"application/grpc"),
            (b"te", b"trailers"),
        ]
    )
    peer = socket.socket(socket.AF_UNIX)
    peer.connect(os.environ["COLLD_SOCKET"] + ".grpc")
    peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, 0) + frame(1, 4, 1, headers))
    peer.sendall(frame(0, 0, 1, struct.pack(">BI", 0, 1 << 30)))
    windows, incoming, sent = [65530, 65530], peer.makefile("rb"), 0
    initial = 65535
    while sent < 512 << 20:
        try:
            while min(windows) > 0 and sent < 512 << 20:
                size = min(*windows, 16384)
                peer.sendall(frame(0, 0, 1, bytes(size)))
                windows, sent = [window - size for window in windows], sent + size
            header = incoming.read(9) if sent < 512 << 20 else None
        except ConnectionError:
            return
        if header is None:
            break
        if not header or header[3] in (1, 3, 7):  # a status, a reset or a goodbye
            return
        body = incoming.read(int.from_bytes(header[:3], "big"))
        if header[3] == 8:
            windows[header[8]] += int.from_bytes(body, "big")
        elif header[3] in (4, 6) and not header[4]:
            for key, value in struct.iter_unpack(">HI", body if header[3] == 4 else b""):
                if key == 4:
                    windows[1], initial = windows[1] + value - initial, value
            peer.sendall(frame(header[3], 1, 0, body if header[3] == 6 else b""))
    raise AssertionError("the daemon took 512 MiB of one request")


def draining():
    serving, not_serving, unknown = b"\x08\x01", b"\x08\x02", b"\x08\x03"
    check = channel.unary_unary("/grpc.health.v1.Health/Check")
    watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
    assert check(b"") == check(b"\n\x10colld.v1.Control") == serving
    fails(Code.NOT_FOUND, "", lambda: check(b"\n\x05colld"))
    assert next(watch(b"\n\x01x")) == unknown
    states = watch(b"")
    assert next(states) == serving

    zero, one = group("drains")
    count = 8 << 20
    zero.submit(C(kind=C.RECV, type=C.U8, count=count, root=1))
    zero.submit(C(kind=C.BARRIER))
    one.call(C(kind=C.BARRIER))
    zero.collect()  # so the receive is in flight
    os.kill(int(os.environ["DAEMON_PID"]), signal.SIGTERM)
    assert next(states) == check(b"") == not_serving
    fails(Code.UNAVAILABLE, "", lambda: group("new", 1))
    data = os.urandom(count)
    one.call(C(kind=C.SEND, type=C.U8, count=count, root=0), data)
    threading.Event().wait(0.2)  # a slow reader still gets its whole result
    assert zero.collect()[1] == data
    fails(Code.UNAVAILABLE, "", zero.collect)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    channel.close()
    print("passed", flush=True)
    os._exit(0)  # grpcio's threads still wait on the request queues of ranks that never left
