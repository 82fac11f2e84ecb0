"""A rank on stock grpcio, with no libcolld: it all-reduces a vector and prints the sum.

protoc -I proto --python_out=. collective.proto
PYTHONPATH=. collctl run -n 3 -- python3 client/examples/grpc_rank.py
"""

import array
import os
import queue
from collections.abc import Iterator

import grpc
from collective_pb2 import (
    Collective,
    CollectiveResult,
    JoinGroup,
    RankReply,
    RankRequest,
)


class Rank:
    """One stream, with one call at a time."""

    def __init__(self, channel: grpc.Channel, join: JoinGroup) -> None:
        participate = channel.stream_stream(
            "/colld.v1.Collectives/Participate",
            request_serializer=RankRequest.SerializeToString,
            response_deserializer=RankReply.FromString,
        )
        self.requests: queue.SimpleQueue[RankRequest | None] = queue.SimpleQueue()
        self.replies: Iterator[RankReply] = participate(iter(self.requests.get, None))
        self.requests.put(RankRequest(join=join))
        self.limits = next(self.replies).joined

    def submit(self, call: Collective, data: bytes = b"") -> None:
        piece = self.limits.max_piece_bytes
        call.input = data[:piece]
        self.requests.put(RankRequest(call=call))
        for start in range(piece, len(data), piece):
            self.requests.put(RankRequest(more_input=data[start : start + piece]))

    def collect(self) -> tuple[CollectiveResult, bytes]:
        """The next result, and its whole output."""
        result = next(self.replies).result
        output = bytearray(result.output)
        while len(output) < result.output_bytes:
            output += next(self.replies).more_output
        return result, bytes(output)

    def call(self, call: Collective, data: bytes = b"") -> bytes:
        self.submit(call, data)
        result, output = self.collect()
        if result.status != CollectiveResult.OK:
            raise RuntimeError(result.error)
        return output

    def leave(self) -> None:
        self.requests.put(None)
        for _ in self.replies:
            pass


def connect() -> grpc.Channel:
    return grpc.insecure_channel(f"unix:{os.environ['COLLD_SOCKET']}.grpc")


def join_from_environment() -> JoinGroup:
    return JoinGroup(
        name=os.environ["COLLD_GROUP"],
        rank=int(os.environ["COLLD_RANK"]),
        size=int(os.environ["COLLD_SIZE"]),
        coordinator=os.environ.get("COLLD_COORDINATOR", ""),
    )


def main() -> None:
    join = join_from_environment()
    values = array.array("f", [join.rank, 1, 0.5])
    call = Collective(
        kind=Collective.ALL_REDUCE,
        type=Collective.F32,
        op=Collective.SUM,
        count=len(values),
    )
    with connect() as channel:
        rank = Rank(channel, join)
        total = array.array("f", rank.call(call, values.tobytes()))
        rank.leave()
    print(f"rank {join.rank} of {join.size}: {total.tolist()}")


if __name__ == "__main__":
    main()
