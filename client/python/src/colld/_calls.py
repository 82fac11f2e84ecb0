"""The calls, written once for both `group.all_reduce` and `group.start.all_reduce`."""

import abc
import math
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, Unpack

import numpy as np

from colld import _arguments, _library, _sites
from colld._arguments import CallOptions, Op
from colld._buffers import Array, Buffers, as_array, as_output
from colld._errors import InvalidError
from colld._membership import Membership
from colld._request import Request

# What a call returns whose result is an array, an array at the root only, or nothing.
Result = TypeVar("Result")
AtRoot = TypeVar("AtRoot")
Nothing = TypeVar("Nothing")


def _row_shape(array: Array) -> tuple[int, ...]:
    if not array.ndim:
        raise InvalidError("this call works along the first axis, which a scalar lacks")
    return tuple(array.shape[1:])


class Calls(abc.ABC, Generic[Result, AtRoot, Nothing]):
    """`data` is anything that NumPy can view or convert, and `out` any writable buffer.

    Without `out` the result is a new array. `out` may be `data`, or for a gather or scatter, the
    smaller may be this rank's part of the larger.
    """

    def __init__(self, membership: Membership, rank: int, size: int) -> None:
        self._membership = membership
        self._rank = rank
        self._size = size

    @abc.abstractmethod
    def _run(self, request: Request[Any], name: str, *arguments: object) -> Any: ...

    def _call(
        self,
        name: str,
        buffers: Buffers | None,
        result: Array | None,
        options: CallOptions,
        *arguments: object,
    ) -> Any:
        request = Request(result, buffers)
        call = _arguments.call(options, request._handle, request._stats)
        call.site = _sites.caller(3)
        return self._run(request, f"colld_{name}", *arguments, call)

    def _rows(self, what: str, rows: Sequence[int], total: int | None = None) -> list[int]:
        checked = [_arguments.integer(f"one of {what}", n, 0, 2**63 - 1) for n in rows]
        if len(checked) != self._size:
            raise InvalidError(f"{what} has {len(checked)} entries for {self._size} ranks")
        if total is not None and sum(checked) != total:
            raise InvalidError(f"{what} add up to {sum(checked)}, but the data has {total} rows")
        return checked

    def _gathered_rows(self, array: Array, rows: Sequence[int]) -> list[int]:
        checked = self._rows("rows", rows)
        if checked[self._rank] != len(array):
            raise InvalidError(
                f"rows[{self._rank}] is {checked[self._rank]}, but the data has {len(array)} rows"
            )
        return checked

    def _one_entry(self, rank: int, rows: int) -> list[int]:
        return [rows if each == rank else 0 for each in range(self._size)]

    def _block_shape(self, array: Array) -> tuple[int, ...]:
        row = _row_shape(array)
        if len(array) % self._size:
            raise InvalidError(f"{len(array)} rows do not divide among {self._size} ranks")
        return (len(array) // self._size, *row)

    def _gathered_shape(self, array: Array) -> tuple[int, ...]:
        return (self._size * len(array), *array.shape[1:]) if array.ndim else (self._size,)

    def all_reduce(
        self, data: object, out: object = None, *, op: Op = "sum", **options: Unpack[CallOptions]
    ) -> Result:
        """Combines all ranks' data, element by element."""
        array = as_array(data)
        buffers = Buffers(array.dtype)
        result = buffers.output(out, array.shape)
        arguments = (*buffers.between(array, result), *buffers.sized(array), buffers.op(op))
        return self._call("all_reduce", buffers, result, options, *arguments)

    def reduce(
        self,
        data: object,
        out: object = None,
        *,
        root: int,
        op: Op = "sum",
        **options: Unpack[CallOptions],
    ) -> AtRoot:
        """Like `all_reduce`, but only `root` gets the result, and the others None."""
        array = as_array(data)
        buffers = Buffers(array.dtype)
        root = _arguments.integer("the root", root)
        result = buffers.output(out, array.shape) if root == self._rank else None
        arguments = (*buffers.between(array, result), *buffers.sized(array), buffers.op(op), root)
        return self._call("reduce", buffers, result, options, *arguments)

    def reduce_scatter(
        self,
        data: object,
        out: object = None,
        *,
        op: Op = "sum",
        rows: Sequence[int] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Combines all ranks' data. Rank r gets the r-th part: an equal one, or `rows[r]` rows."""
        array = as_array(data)
        buffers = Buffers(array.dtype)
        if rows is None:
            result = buffers.output(out, self._block_shape(array))
            name, sizes = "reduce_scatter", buffers.sized(result)
        else:
            row = _row_shape(array)
            rows = self._rows("rows", rows, len(array))
            result = buffers.output(out, (rows[self._rank], *row))
            name, sizes = "reduce_scatter_v", (buffers.counts(rows, math.prod(row)), buffers.type)
        arguments = (*buffers.between(array, result), *sizes, buffers.op(op))
        return self._call(name, buffers, result, options, *arguments)

    def all_gather(
        self,
        data: object,
        out: object = None,
        *,
        rows: Sequence[int] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Concatenates all ranks' data. Where their lengths differ, `rows` lists them."""
        array = as_array(data)
        buffers = Buffers(array.dtype)
        if rows is None:
            result = buffers.output(out, self._gathered_shape(array))
            name, sizes = "all_gather", buffers.sized(array)
        else:
            row = _row_shape(array)
            rows = self._gathered_rows(array, rows)
            result = buffers.output(out, (sum(rows), *row))
            name, sizes = "all_gather_v", (buffers.counts(rows, math.prod(row)), buffers.type)
        arguments = (*buffers.between(array, result), *sizes)
        return self._call(name, buffers, result, options, *arguments)

    def broadcast(self, buffer: object, *, root: int, **options: Unpack[CallOptions]) -> Result:
        """Overwrites `buffer` with the root's."""
        root = _arguments.integer("the root", root)
        array = as_array(buffer) if root == self._rank else as_output(buffer)
        buffers = Buffers(array.dtype)
        address = buffers.read(array) if root == self._rank else buffers.write(array)
        arguments = (address, *buffers.sized(array), root)
        return self._call("broadcast", buffers, array, options, *arguments)

    def gather(
        self,
        data: object,
        out: object = None,
        *,
        root: int,
        rows: Sequence[int] | None = None,
        **options: Unpack[CallOptions],
    ) -> AtRoot:
        """Like `all_gather`, but only `root` gets the result, and the others None."""
        array = as_array(data)
        if rows is not None:
            return self._gather_rows(array, out, root, rows, options)
        buffers = Buffers(array.dtype)
        root = _arguments.integer("the root", root)
        result = buffers.output(out, self._gathered_shape(array)) if root == self._rank else None
        arguments = (*buffers.between(array, result), *buffers.sized(array), root)
        return self._call("gather", buffers, result, options, *arguments)

    def _gather_rows(
        self, array: Array, out: object, root: int, rows: Sequence[int], options: CallOptions
    ) -> Any:
        """An uneven all-to-all in which only the root receives."""
        buffers = Buffers(array.dtype)
        row = _row_shape(array)
        rows = self._gathered_rows(array, rows)
        root = _arguments.integer("the root", root, 0, self._size - 1)
        result = buffers.output(out, (sum(rows), *row)) if root == self._rank else None
        if result is not None and np.may_share_memory(array, result):
            array = array.copy()  # that call's buffers overlap only where its counts are equal
        sent = buffers.counts(self._one_entry(root, len(array)), math.prod(row))
        received = buffers.counts([0] * self._size if result is None else rows, math.prod(row))
        source, target = buffers.between(array, result)
        arguments = (source, sent, target, received, buffers.type)
        return self._call("all_to_all_v", buffers, result, options, *arguments)

    def scatter(
        self, data: object, out: object, *, root: int, **options: Unpack[CallOptions]
    ) -> Result:
        """Fills each rank's `out` with its part of the root's data. The others' is ignored."""
        result = as_output(out)
        buffers = Buffers(result.dtype)
        root = _arguments.integer("the root", root)
        array = as_array(data) if root == self._rank else None
        needed = result.size * self._size
        if array is not None and (array.dtype != result.dtype or array.size != needed):
            raise InvalidError(
                f"the data has {array.size} elements of {array.dtype}, but {self._size} outputs "
                f"take {needed} of {result.dtype}"
            )
        arguments = (*buffers.between(array, result), *buffers.sized(result), root)
        return self._call("scatter", buffers, result, options, *arguments)

    def all_to_all(
        self,
        data: object,
        out: object = None,
        *,
        send_rows: Sequence[int] | None = None,
        receive_rows: Sequence[int] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Sends the r-th part of the data to rank r, and concatenates what arrives."""
        array = as_array(data)
        buffers = Buffers(array.dtype)
        row = _row_shape(array)
        arguments: tuple[object, ...]
        if send_rows is None and receive_rows is None:
            count = math.prod(self._block_shape(array)) * buffers.parts
            result = buffers.output(out, array.shape)
            name, arguments = "all_to_all", (*buffers.between(array, result), count)
        elif send_rows is None or receive_rows is None:
            raise TypeError("pass both send_rows and receive_rows, or neither")
        else:
            sent = buffers.counts(self._rows("send_rows", send_rows, len(array)), math.prod(row))
            receive_rows = self._rows("receive_rows", receive_rows)
            result = buffers.output(out, (sum(receive_rows), *row))
            received = buffers.counts(receive_rows, math.prod(row))
            source, target = buffers.between(array, result)
            name, arguments = "all_to_all_v", (source, sent, target, received)
        return self._call(name, buffers, result, options, *arguments, buffers.type)

    def barrier(self, **options: Unpack[CallOptions]) -> Nothing:
        """Ends once every rank has called it."""
        return self._call("barrier", None, None, options)

    def send(
        self, data: object, *, to: int, tag: int = 0, **options: Unpack[CallOptions]
    ) -> Nothing:
        """May wait for its receive, whatever its size."""
        array = as_array(data)
        buffers = Buffers(array.dtype)
        address = (_arguments.integer("the receiver", to), _arguments.unsigned("the tag", tag))
        arguments = (buffers.read(array), *buffers.sized(array), *address)
        return self._call("send", buffers, None, options, *arguments)

    def recv(
        self, out: object, *, source: int | None, tag: int = 0, **options: Unpack[CallOptions]
    ) -> Result:
        """Fills `out`. A `source` of None is any rank; the request's `stats.source` tells which."""
        result = as_output(out)
        buffers = Buffers(result.dtype)
        sender = (
            _library.ANY_RANK if source is None else _arguments.integer("the source", source, 0)
        )
        address = (sender, _arguments.unsigned("the tag", tag))
        arguments = (buffers.write(result), *buffers.sized(result), *address)
        return self._call("recv", buffers, result, options, *arguments)
