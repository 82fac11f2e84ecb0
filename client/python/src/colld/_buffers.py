"""Arrays and other buffers as the contiguous memory that libcolld takes."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from colld import _arguments
from colld._errors import InvalidError

Array = np.ndarray[Any, np.dtype[Any]]

# By name, in the order of colld_type, which also covers the narrow floats of ml_dtypes.
_NAMES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float8_e4m3fn float8_e5m2"
_NAMES += " float16 bfloat16 float32 float64"
_TYPES = {name: code for code, name in enumerate(_NAMES.split(), start=1)}
_PARTS_OF_COMPLEX = {"complex64": "float32", "complex128": "float64"}


def as_array(data: object) -> Array:
    """A view of `data` if it is a buffer, and otherwise whatever NumPy makes of it."""
    return np.asarray(memoryview(data) if isinstance(data, bytes) else data)


def as_output(data: object) -> Array:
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
    return array


class Buffers:
    """The memory of one call. It has to be kept until the call ends.

    A complex number counts as two reals, and an element of a type that colld lacks as its bytes.
    """

    def __init__(self, dtype: np.dtype[Any]) -> None:
        if dtype.hasobject:
            raise TypeError("colld cannot send Python objects; pass an array of numbers or bytes")
        name = dtype.name if dtype.isnative else ""
        self._dtype = dtype
        self._kept: list[Array] = []
        self._copy_back: tuple[Array, Array] | None = None
        self._is_opaque = name not in _TYPES and name not in _PARTS_OF_COMPLEX
        if self._is_opaque:
            self.type, self.parts = _TYPES["uint8"], dtype.itemsize
        elif name in _TYPES:
            self.type, self.parts = _TYPES[name], 1
        else:
            self.type, self.parts = _TYPES[_PARTS_OF_COMPLEX[name]], 2

    def op(self, op: _arguments.Op) -> int:
        code = _arguments.op_code(op)
        if self._is_opaque:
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
        if not (array.flags.c_contiguous and array.flags.aligned):
            self._copy_back = (array, np.empty(array.shape, array.dtype))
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
            np.copyto(*self._copy_back)
