"""Collectives on Python objects. Each is two calls: the pickles' lengths, then their bytes."""

import abc
import contextlib
import itertools
import pickle
from collections.abc import Iterator
from typing import Any, TypeVar, Unpack

import numpy as np

from colld import _arguments
from colld._arguments import ObjectOptions
from colld._buffers import Array
from colld._calls import Calls
from colld._errors import Error

T = TypeVar("T")

# A type of its own, so that a rank that passes an array instead gets a mismatch.
_LENGTH = np.dtype([("pickled_bytes", "<u8")])


def _pack(value: object, options: ObjectOptions) -> tuple[Array, Array]:
    """The length and the bytes. Whatever can be refused is refused here, before the first call."""
    _arguments.refuse_unknown(options, ObjectOptions.__optional_keys__)
    data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    return np.array([(len(data),)], _LENGTH), np.frombuffer(data, np.uint8)


def _rows(lengths: Array) -> list[int]:
    return [int(length) for length in lengths["pickled_bytes"]]


def _unpack(data: Array, rows: list[int]) -> list[Any]:
    bounds = itertools.pairwise(itertools.accumulate(rows, initial=0))
    return [pickle.loads(data.data[start:end]) for start, end in bounds]


class ObjectCalls(Calls[Array, Array | None, None]):
    """They block, and take whatever `pickle` does."""

    @abc.abstractmethod
    def abort(self, reason: str = "") -> None: ...

    @contextlib.contextmanager
    def _as_one_call(self) -> Iterator[None]:
        """A rank that stopped between the two calls would be out of step with the others."""
        try:
            yield
        except (Error, TypeError):
            raise
        except BaseException as error:
            self.abort(f"it raised {type(error).__name__}")
            raise

    def broadcast_object(
        self, value: object = None, *, root: int, **options: Unpack[ObjectOptions]
    ) -> Any:
        """Returns the root's value, which is a copy on the other ranks. Theirs is ignored."""
        is_root = _arguments.integer("the root", root) == self._rank
        length, data = _pack(value if is_root else None, options)
        with self._as_one_call():
            rows = _rows(self.broadcast(length, root=root, **options))
            data = data if is_root else np.empty(rows[0], np.uint8)
            self.broadcast(data, root=root, **options)
        return value if is_root else _unpack(data, rows)[0]

    def all_gather_object(self, value: T, **options: Unpack[ObjectOptions]) -> list[T]:
        """Returns copies of all ranks' values, in the order of the ranks."""
        length, data = _pack(value, options)
        with self._as_one_call():
            rows = _rows(self.all_gather(length, **options))
            data = self.all_gather(data, rows=rows, **options)
        return _unpack(data, rows)

    def gather_object(
        self, value: T, *, root: int, **options: Unpack[ObjectOptions]
    ) -> list[T] | None:
        """Like `all_gather_object`, but only `root` gets the result, and the others None."""
        length, data = _pack(value, options)
        with self._as_one_call():
            lengths = self.gather(length, root=root, **options)
            # Away from the root, a gather reads only this rank's entry.
            rows = self._one_entry(self._rank, len(data)) if lengths is None else _rows(lengths)
            gathered = self.gather(data, root=root, rows=rows, **options)
        return None if gathered is None else _unpack(gathered, rows)
