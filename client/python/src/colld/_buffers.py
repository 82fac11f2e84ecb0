"""Arrays and other buffers as the contiguous memory that libcolld takes."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from colld import _arguments
from colld._elements import elements_of
from colld._errors import InvalidError

Array = np.ndarray[Any, np.dtype[Any]]


def _has_mask(data: object) -> bool:
    if isinstance(data, list | tuple):
        may_have = any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, data)))
        return may_have and any(map(_has_mask, data))
    # Other libraries have masked arrays too. A record array may have a field of that name.
    return isinstance(data, np.ndarray) and hasattr(type(data), "mask")


def _refuse_masks(data: object) -> None:
    if type(data) is not np.ndarray and _has_mask(data):
        raise TypeError(
            "colld cannot carry a masked array's mask; pass `array.filled(value)`, or `array.data` "
            "and the mask in a call each"
        )


def _overlaps_itself(array: Array) -> bool:
    """Whether its strides leave too little room for its elements, as a broadcast's do."""
    room = needed = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        room += stride * (length - 1)
        needed *= length
        if room < needed:
            return True
    return False


def _copy_fields(target: Array, source: Array) -> None:
    if target.dtype.names is None:
        np.copyto(target, source)
    for name in target.dtype.names or ():
        _copy_fields(target[name], source[name])


def as_array(data: object) -> Array:
    """A view of `data` if it is a buffer, and otherwise whatever NumPy makes of it."""
    _refuse_masks(data)
    return np.asarray(memoryview(data) if isinstance(data, bytes) else data)


def as_output(data: object) -> Array:
    _refuse_masks(data)
    if isinstance(data, np.ndarray):
        array = data
    else:
        try:
            array = np.asarray(memoryview(data))  # type: ignore[arg-type]
        except TypeError:
            raise TypeError(
                f"an output must be an array or another buffer, not {type(data).__name__}"
            ) from None
    if not array.flags.writeable:
        raise InvalidError("the output is read-only")
    if not array.flags.c_contiguous and _overlaps_itself(array):
        raise InvalidError("some of the output's elements share their memory")
    return array


class Buffers:
    """The memory of one call. It has to be kept until the call ends."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._elements = elements_of(dtype)
        self.type, self.parts = self._elements.type, self._elements.parts
        self._dtype = dtype
        self._kept: list[Array] = []
        self._copy_back: tuple[Array, Array] | None = None

    def explain(self, error: str) -> str:
        """Says what this rank's label stands for, where libcolld's sentence has it."""
        label = f"label {self._elements.label}"
        return f"{error} ({label} is {self._dtype})" if label in error else error

    def op(self, op: _arguments.Op) -> int:
        code = _arguments.op_code(op)
        if self._elements.is_opaque:
            raise TypeError(f"colld can copy arrays of {self._dtype}, but not reduce them")
        if self.parts == 2 and op not in ("sum", "avg"):
            raise InvalidError("complex numbers can only be summed or averaged")
        return code

    def sized(self, array: Array) -> tuple[object, int]:
        """The `count` and `type` arguments."""
        return array.size * self.parts, self.type

    def counts(self, rows: Sequence[int], row_size: int) -> "ctypes.Array[ctypes.c_size_t]":
        return (ctypes.c_size_t * len(rows))(*(n * row_size * self.parts for n in rows))

    def read(self, array: Array) -> int:
        if not (array.flags.c_contiguous and array.flags.aligned):
            array = array.copy()
        self._kept.append(array)
        return array.ctypes.data

    def write(self, array: Array) -> int:
        if self._elements.has_gaps or not (array.flags.c_contiguous and array.flags.aligned):
            self._copy_back = (np.asarray(array), np.empty(array.shape, array.dtype))
            array = self._copy_back[1]
        return self.read(array)

    def between(self, source: Array | None, target: Array | None) -> tuple[int, int]:
        """The `in` and `out` arguments."""
        return (
            0 if source is None else self.read(source),
            0 if target is None else self.write(target),
        )

    def output(self, out: object | None, shape: tuple[int, ...]) -> Array:
        """A new array, or the caller's if it has that type and as many elements."""
        if out is None:
            return np.empty(shape, self._dtype)
        array = as_output(out)
        if array.dtype != self._dtype or array.size != math.prod(shape):
            raise InvalidError(
                f"the output has shape {array.shape} and type {array.dtype}, but the result has "
                f"shape {shape} and type {self._dtype}"
            )
        return array

    def deliver(self) -> None:
        if self._copy_back:
            _copy_fields(*self._copy_back)
